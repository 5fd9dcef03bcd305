package kafka

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/flowtest"
)

// Each consumer starts at its predecessor's commit, fetches a part of the log, and completes any of its records. Between two
// consumers, compaction removes some records.
func TestNoCheckpointSkipsARecordThatIsNotDone(t *testing.T) {
	flowtest.Seed(t)
	rapid.Check(t, func(t *rapid.T) {
		id := partitionID{"orders", 0}
		keys := rapid.SliceOfN(rapid.SampledFrom([][]byte{nil, {}, []byte("a"), []byte("b"), []byte("c")}), 1, 60).Draw(t, "keys")
		isDone, committed := make([]bool, len(keys)), newStartCommit(topicIdentity{}, 0)
		isCompacted := make([]bool, len(keys))
		for range 5 {
			tracker := newTracker(usage{1000, 1 << 20}, idleSource{})
			tracker.startPartition(id, topicIdentity{}, committed)
			fetchEnd, fetched := rapid.IntRange(0, len(keys)).Draw(t, "fetchEnd"), []*kgo.Record{}
			for offset := int(committed.Offset); offset < fetchEnd; offset++ {
				if !isCompacted[offset] {
					fetched = append(fetched, &kgo.Record{Key: keys[offset], Offset: int64(offset)})
				}
			}
			if len(fetched) > 0 {
				tracker.stageRecords(id, fetched, 0, 0)
			}
			for _, message := range tracker.admitRecords(nil, 0) {
				if rapid.IntRange(0, 3).Draw(t, "outcome") > 0 {
					isDone[message.Value.Offset] = true
					tracker.settle(message.Acknowledger.(*record), true)
				}
			}
			committed = tracker.partitions[id].buildCommit(rapid.SampledFrom([]int{0, 12, 3000}).Draw(t, "maxBytes"))
			for offset, key := range keys {
				isSkipped := int64(offset) < committed.Offset || parseCheckpoint(committed).isDone(&kgo.Record{Key: key, Offset: int64(offset)})
				if isSkipped && !isDone[offset] && !isCompacted[offset] {
					t.Fatalf("the commit %+v skips offset %d", committed, offset)
				}
			}
			isCompacted[rapid.IntRange(0, len(keys)-1).Draw(t, "compacted")] = true
		}
	})
}

func TestACheckpointIsIgnoredUnlessItIsWholeAndForItsOffset(t *testing.T) {
	const stored = "sluice1:sr6mogyCy93MDioBAcP83sUODA" // at offset 42, one key is unfinished, and the end is 48
	buildCommit := func(offset int64, metadata string) commit { return commit{kgo.EpochOffset{Offset: offset}, metadata} }
	if c := parseCheckpoint(buildCommit(42, stored)); c == nil || c.end.Offset != 48 || len(c.entries) != 1 {
		t.Fatalf("parsed %+v", c)
	}
	for _, invalid := range []commit{buildCommit(41, stored), buildCommit(42, stored[:len(stored)-2]), buildCommit(42, stored[8:]), buildCommit(42, ""), buildCommit(0, "sluice1:"), buildCommit(42, "sluice1:!")} {
		if c := parseCheckpoint(invalid); c != nil {
			t.Errorf("parsed %+v from %+v", c, invalid)
		}
	}
}

func TestACheckpointSkipsNoRecordOfALaterLeader(t *testing.T) {
	id, tracker := partitionID{"orders", 0}, newTracker(usage{1000, 1 << 20}, idleSource{})
	tracker.startPartition(id, topicIdentity{}, commit{metadata: finishCheckpoint(encodeCheckpointHeader(topicIdentity{}, 0, 3), 10)})
	tracker.stageRecords(id, []*kgo.Record{{Offset: 0, LeaderEpoch: 3}, {Offset: 1, LeaderEpoch: 4}}, 0, 2)
	if messages := tracker.admitRecords(nil, 0); len(messages) != 1 || messages[0].Value.Offset != 1 {
		t.Fatalf("delivered %d records", len(messages))
	}
}
