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
// one, so that a late completion from the old assignment has no effect. The ledger's lock guards it.
type partition struct {
	id     partitionID
	ledger *ledger
	// idPrefix starts the id of each record. keyPrefix starts its ordering key, and is unique to the assignment.
	idPrefix, keyPrefix string

	// The records that are not done form a list, in the order of delivery. Offsets can have gaps, so none is ever computed.
	first, last *record
	used        usage           // of the records that are not settled
	next        kgo.EpochOffset // follows the last delivered record; its offset is -1 until there is one
	startOffset int64           // where the group had committed, or -1
	endOffset   int64           // -1 until it is known

	highestDoneOffset int64
	delayOffset       int64 // of the record that has delayed the commit since delayedSince, or -1
	delayedSince      time.Time

	fullSince            time.Time
	isPaused, isRevoking bool
}

func newPartition(l *ledger, id partitionID, serial uint64) *partition {
	return &partition{
		id: id, ledger: l, idPrefix: id.String() + "/", keyPrefix: string(binary.AppendUvarint(nil, serial)),
		next: kgo.EpochOffset{Offset: -1}, startOffset: -1, endOffset: -1, highestDoneOffset: -1, delayOffset: -1,
	}
}

// getCommitOffset returns where the next consumer must start, and reports false if no record has been delivered.
func (p *partition) getCommitOffset() (kgo.EpochOffset, bool) {
	if p.first != nil {
		return p.first.position, true
	}
	return p.next, p.next.Offset >= 0
}

// updateDelay notes whether the first record is being retried, or later ones are done. One that only waits for a worker delays nothing.
func (p *partition) updateDelay(now time.Time) {
	switch first := p.first; {
	case first == nil || first.CountLocalRetries() == 0 && p.highestDoneOffset < first.position.Offset:
		p.delayOffset = -1
	case first.position.Offset != p.delayOffset:
		p.delayOffset, p.delayedSince = first.position.Offset, now
	}
}

func (p *partition) link(r *record) {
	if r.previous = p.last; p.last == nil {
		p.first = r
	} else {
		p.last.next = r
	}
	p.last, p.next = r, kgo.EpochOffset{Epoch: r.position.Epoch, Offset: r.position.Offset + 1}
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
	p.highestDoneOffset = max(p.highestDoneOffset, r.position.Offset)
}

func (p *partition) appendUnsettled(records []*record) []*record {
	for r := p.first; r != nil; r = r.next {
		if !r.isSettled {
			records = append(records, r)
		}
	}
	return records
}

// record is one delivery. It has its own copy of what the ledger needs, since user code can reach the kgo.Record.
type record struct {
	broker.Message[*kgo.Record]
	partition      *partition
	previous, next *record
	position       kgo.EpochOffset
	timestamp      time.Time
	deliveredBytes int64 // the ledger's total before this record
	isSettled      bool
}

// Settle implements [broker.Acknowledger].
func (r *record) Settle(outcome stream.Outcome) {
	r.partition.ledger.settle(r, outcome.Status == stream.Done)
}

// buildRecords makes a few allocations for all of fetched, so any one of the results keeps them all in memory.
func (p *partition) buildRecords(fetched []*kgo.Record) []record {
	const maxOffsetDigits = 19
	var (
		text   strings.Builder
		digits [maxOffsetDigits + 1]byte
	)
	textSize := len(fetched) * (len(p.idPrefix) + maxOffsetDigits + len(p.keyPrefix))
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
		r.ID, r.Size = buildText(p.idPrefix, strconv.AppendInt(digits[:0], value.Offset, 10)), len(value.Key)+len(value.Value)
		if value.Key != nil { // the partitioner hashes an empty key too
			r.Key = buildText(p.keyPrefix, value.Key)
		}
		for _, header := range value.Headers {
			r.Size += len(header.Key) + len(header.Value)
		}
	}
	return records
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
