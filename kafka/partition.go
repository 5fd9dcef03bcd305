package kafka

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

type partitionID struct {
	topic  string
	number int32
}

func (id partitionID) String() string { return fmt.Sprintf("%s/%d", id.topic, id.number) }

func listPartitionIDs(partitions map[string][]int32) iter.Seq[partitionID] {
	return func(yield func(partitionID) bool) {
		for topic, numbers := range partitions {
			for _, number := range numbers {
				if !yield(partitionID{topic, number}) {
					return
				}
			}
		}
	}
}

// partition is one assignment of a partition to this consumer. If the partition is revoked and assigned again, it gets a new
// one, so that a late completion from the old assignment has no effect. The tracker's lock guards it.
type partition struct {
	id      partitionID
	tracker *tracker
	// idPrefix starts the id of each record. keyPrefix starts its ordering key, and is unique to the assignment.
	idPrefix, keyPrefix string
	topic               topicIdentity

	// The records that are not done form a list, in the order of their fetch. Those from firstStaged on are staged: they have
	// not been delivered to the pipeline yet.
	first, firstStaged, last *record
	inFlight, staged         usage // inFlight is delivered and not settled

	position  kgo.EpochOffset // of the next fetch; its offset is -1 until it is known
	doneEnd   kgo.EpochOffset // follows the highest record that is done
	inherited *checkpoint     // of the commit at which the assignment started, until the position has passed it
	committed commit          // the last one that the brokers have confirmed

	fetchErr error // of the last fetch that the client has reported

	logStart, logEnd int64 // logEnd is -1 while it is unknown
	// expiredPosition is the position at the last check of the log, if it was below logStart then, or else -1.
	expiredPosition int64

	delayOffset  int64 // of the record that has delayed the commit since delayedSince, or -1
	delayedSince time.Time

	fullSince                                time.Time
	isAtLimit                                bool // at the last admission, the partition had staged records and could deliver none
	isPaused, isRevoking, isStuck, isDeleted bool
}

func newPartition(t *tracker, id partitionID, serial uint64) *partition {
	unknown := kgo.EpochOffset{Epoch: -1, Offset: -1}
	return &partition{
		id: id, tracker: t, idPrefix: id.String() + "/", keyPrefix: string(binary.AppendUvarint(nil, serial)),
		position: unknown, doneEnd: unknown, logEnd: -1, expiredPosition: -1, delayOffset: -1,
	}
}

// listPending yields the records that are not done and are still in the log, by increasing offset.
func (p *partition) listPending(yield func(*record) bool) {
	for r := p.first; r != nil && (r.isTruncated || yield(r)); r = r.next {
	}
}

// getCommitOffset returns where the next consumer must start. Its offset is -1 if that is unknown.
func (p *partition) getCommitOffset() kgo.EpochOffset {
	for r := range p.listPending {
		return r.position
	}
	return p.position
}

// rewind moves the position back, because the log was truncated. The records from there on still run, since they may be the
// only copies, but their offsets now belong to other records and must not affect a commit.
func (p *partition) rewind(position kgo.EpochOffset) {
	for r := range p.listPending {
		r.isTruncated = r.position.Offset >= position.Offset
	}
	p.position, p.inherited = position, nil
	p.doneEnd.Offset = min(p.doneEnd.Offset, position.Offset)
}

func (p *partition) markDone(position kgo.EpochOffset) {
	if position.Offset >= p.doneEnd.Offset {
		p.doneEnd = kgo.EpochOffset{Epoch: position.Epoch, Offset: position.Offset + 1}
	}
}

// hasBacklog reports whether the brokers may have records that have not been fetched.
func (p *partition) hasBacklog() bool {
	return p.logEnd < 0 || max(p.position.Offset, p.logStart) < p.logEnd
}

func (p *partition) link(r *record) {
	if r.previous = p.last; p.last == nil {
		p.first = r
	} else {
		p.last.next = r
	}
	if p.last = r; p.firstStaged == nil {
		p.firstStaged = r
	}
}

func (p *partition) unlink(r *record) {
	if r.previous == nil {
		p.first = r.next
	} else {
		r.previous.next = r.next
	}
	if r.next == nil {
		p.last = r.previous
	} else {
		r.next.previous = r.previous
	}
	r.previous, r.next = nil, nil
}

func (p *partition) appendInFlight(records []*record) []*record {
	for r := p.first; r != p.firstStaged; r = r.next {
		if !r.isSettled {
			records = append(records, r)
		}
	}
	return records
}

// record is one delivery. It has its own copy of what the tracker needs, since user code can reach the kgo.Record.
type record struct {
	broker.Message[*kgo.Record]
	partition              *partition
	previous, next         *record
	position               kgo.EpochOffset
	timestamp              time.Time
	fetchedBytes           int64 // the tracker's total before this record
	isSettled, isTruncated bool
}

// Settle implements [broker.Acknowledger].
func (r *record) Settle(outcome stream.Outcome) {
	r.partition.tracker.settle(r, outcome.Status == stream.Done)
}

func (r *record) isFailing() bool { return r.CountLocalRetries() > 0 || r.IsSuspended() }

// buildRecords makes a few allocations for all of fetched, so any one of the results keeps them all in memory.
func (p *partition) buildRecords(fetched []*kgo.Record) []record {
	const maxSuffixLength = 40 // two 64-bit integers and a separator
	var (
		text   strings.Builder
		digits [maxSuffixLength]byte
	)
	textSize := len(fetched) * (len(p.idPrefix) + maxSuffixLength + len(p.keyPrefix))
	for _, value := range fetched {
		textSize += len(value.Key)
	}
	text.Grow(textSize)
	buildText := func(prefix string, suffix []byte) string {
		start := text.Len()
		text.WriteString(prefix)
		text.Write(suffix)
		return text.String()[start:]
	}
	records := make([]record, len(fetched))
	for i, value := range fetched {
		r := &records[i]
		r.Value, r.Acknowledger, r.partition = value, r, p
		r.position, r.timestamp = kgo.EpochOffset{Epoch: value.LeaderEpoch, Offset: value.Offset}, value.Timestamp
		// An offset is reused after a truncation and in a recreated topic, so the id includes the timestamp.
		suffix := strconv.AppendInt(append(strconv.AppendInt(digits[:0], value.Offset, 10), '@'), value.Timestamp.UnixMilli(), 10)
		r.ID, r.Size = buildText(p.idPrefix, suffix), getRecordSize(value)
		if value.Key != nil { // the partitioner hashes an empty key too
			r.Key = buildText(p.keyPrefix, value.Key)
		}
	}
	return records
}

func getRecordSize(value *kgo.Record) int {
	size := len(value.Key) + len(value.Value)
	for _, header := range value.Headers {
		size += len(header.Key) + len(header.Value)
	}
	return size
}

// cloneRecord returns a record that shares no memory with the response that it came in.
func cloneRecord(value *kgo.Record) *kgo.Record {
	clone := *value
	clone.Key, clone.Value, clone.Headers = bytes.Clone(value.Key), bytes.Clone(value.Value), slices.Clone(value.Headers)
	for i, header := range clone.Headers {
		clone.Headers[i] = kgo.RecordHeader{Key: strings.Clone(header.Key), Value: bytes.Clone(header.Value)}
	}
	return &clone
}
