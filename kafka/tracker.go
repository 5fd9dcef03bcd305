package kafka

import (
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/stream/broker"
)

const (
	// maxSharedBytes is how much may be fetched after the oldest unfinished record before new records are copied. A record
	// keeps its whole response in memory, so a blocked key would otherwise keep one response for each of its records.
	maxSharedBytes = 32 << 20
	// recordOverhead is the approximate memory of a record apart from its key, value and headers.
	recordOverhead = 512
)

// usage is an amount of records.
type usage struct{ count, bytes int }

func (u *usage) add(count, bytes int) { u.count, u.bytes = u.count+count, u.bytes+bytes }

// demandSource is the part of a [broker.Source] that the tracker uses.
type demandSource interface {
	GetDemand() broker.Demand
	Notify()
}

// tracker holds the position and the unfinished records of each assigned partition. From them it derives the offsets to commit,
// and what may be fetched and delivered. It makes no requests.
type tracker struct {
	limit   usage
	runtime demandSource

	mu              sync.Mutex
	partitions      map[partitionID]*partition
	assignmentCount uint64
	inFlight        usage // includes the unsettled records of revoked partitions
	fetchedBytes    int64
	mustCopy        bool // applies to the records of the next poll; see maxSharedBytes
	// notifiesOnSettle says that the pipeline has no record to start, and that only a limit keeps the source from supplying one.
	notifiesOnSettle bool

	deliveredCount int64
	lostCount      int64 // of offsets that left the log before they were fetched
	listedAt       time.Time

	revokingCount int           // unsettled records of the partitions that are being revoked
	revoked       chan struct{} // closed when revokingCount reaches zero
}

func newTracker(limit usage, runtime demandSource) *tracker {
	return &tracker{limit: limit, runtime: runtime, partitions: map[partitionID]*partition{}}
}

func (t *tracker) addPartitions(partitions map[string][]int32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id := range listPartitionIDs(partitions) {
		t.getPartition(id)
	}
}

// getPartition returns the current assignment of a partition, which it creates if needed. The caller holds the lock.
func (t *tracker) getPartition(id partitionID) *partition {
	if t.partitions[id] == nil {
		t.assignmentCount++
		t.partitions[id] = newPartition(t, id, t.assignmentCount)
	}
	return t.partitions[id]
}

// startPartition records the commit at which the client starts to fetch a partition. Its offset is -1 if it starts elsewhere.
func (t *tracker) startPartition(id partitionID, topic topicIdentity, start commit) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.getPartition(id)
	p.rewind(start.EpochOffset)
	p.topic, p.committed, p.isDeleted = topic, start, false
	if inherited := parseCheckpoint(start); inherited != nil && inherited.topic == topic {
		p.inherited = inherited
	}
}

// rewindPartition applies a truncation that the client has detected.
func (t *tracker) rewindPartition(id partitionID, position kgo.EpochOffset) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.partitions[id]; p != nil && position.Offset < p.position.Offset {
		p.rewind(position)
	}
}

// stageRecords moves a partition's position over the polled records, and stages those that must be processed. It returns the
// number of offsets that were deleted from the log between the last position and these records.
func (t *tracker) stageRecords(id partitionID, fetched []*kgo.Record, logStart, logEnd int64) (lostCount int64) {
	first, last := fetched[0], fetched[len(fetched)-1]
	t.mu.Lock()
	p := t.getPartition(id)
	if first.Offset < p.position.Offset {
		p.rewind(kgo.EpochOffset{Epoch: first.LeaderEpoch, Offset: first.Offset})
	} else if p.position.Offset >= 0 && p.position.Offset < logStart { // compaction leaves gaps, but keeps the log's start
		lostCount = first.Offset - p.position.Offset
	}
	inherited, mustCopy := p.inherited, t.mustCopy
	t.mu.Unlock()

	position := kgo.EpochOffset{Epoch: last.LeaderEpoch, Offset: last.Offset + 1}
	var lastSkipped *kgo.Record
	values := slices.DeleteFunc(fetched, func(value *kgo.Record) bool {
		if inherited != nil && value.LeaderEpoch > inherited.end.Epoch {
			inherited = nil // the record was written after the checkpoint
		}
		if inherited != nil && inherited.isDone(value) {
			lastSkipped = value
			return true
		}
		return value.Attrs.IsControl()
	})
	var groups [][]record
	if mustCopy {
		for _, value := range values {
			groups = append(groups, p.buildRecords([]*kgo.Record{cloneRecord(value)}))
		}
	} else {
		groups = append(groups, p.buildRecords(values))
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	for _, records := range groups {
		for i := range records {
			r := &records[i]
			r.fetchedBytes = t.fetchedBytes
			t.fetchedBytes += int64(r.Size + recordOverhead)
			p.link(r)
			p.staged.add(1, r.Size+recordOverhead)
		}
	}
	if lastSkipped != nil {
		p.markDone(kgo.EpochOffset{Epoch: lastSkipped.LeaderEpoch, Offset: lastSkipped.Offset})
	}
	if p.inherited = inherited; inherited != nil && position.Offset >= inherited.end.Offset {
		p.inherited = nil
	}
	p.position, p.logEnd = position, max(p.logEnd, logEnd)
	t.lostCount += lostCount
	return lostCount
}

// settle records an outcome. A record that is not done stays in its partition's list, so that no commit passes it.
func (t *tracker) settle(r *record, isDone bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := r.partition
	if r.isSettled = true; isDone {
		if p.unlink(r); !r.isTruncated {
			p.markDone(r.position)
		}
	}
	p.inFlight.add(-1, -r.Size)
	t.inFlight.add(-1, -r.Size)
	if p.isRevoking {
		if t.revokingCount--; t.revokingCount == 0 {
			close(t.revoked)
		}
	}
	// If the next record of r's key has just become ready, the pipeline is not idle, and a dispatch would only delay that record.
	needsRefill := t.notifiesOnSettle && (p.firstStaged == nil || t.runtime.GetDemand().Waiting == 0)
	if needsRefill || p.inFlight.count == 0 && (p.firstStaged != nil || !p.fullSince.IsZero()) {
		t.notifiesOnSettle = false
		t.runtime.Notify()
	}
}

// startRevocation returns the records of the partitions that are in flight, in order, and a channel that is closed when the
// last of them is settled. removePartitions ends the revocation.
func (t *tracker) startRevocation(partitions map[string][]int32) (records []*record, settled <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id := range listPartitionIDs(partitions) {
		p := t.getPartition(id)
		p.isRevoking, records = true, p.appendInFlight(records)
	}
	t.revokingCount, t.revoked = len(records), make(chan struct{})
	return records, t.revoked
}

func (t *tracker) isRevoking() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.revokingCount > 0
}

// removePartitions ends the assignment of the partitions, and returns their records that are in flight, in order.
func (t *tracker) removePartitions(partitions map[string][]int32) (records []*record) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id := range listPartitionIDs(partitions) {
		p := t.getPartition(id)
		p.isRevoking, records = false, p.appendInFlight(records)
		delete(t.partitions, id)
	}
	t.revokingCount = 0
	return records
}

// markDeleted stops the commits of a topic whose name now belongs to another one.
func (t *tracker) markDeleted(name string, current topicIdentity) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, p := range t.partitions {
		p.isDeleted = p.isDeleted || id.topic == name && p.topic != current
	}
}
