package durable

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"slices"

	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stages/window/internal/storage"
)

// The queues. Their values are stored.
const (
	queueNone storage.Queue = iota // not in the store
	// queueOpen is ordered by event time. Due is at most the window's end: it is not updated when a session grows,
	// which would cost an index entry for each write.
	queueOpen
	// queueDue is ordered by the store's clock. Due is when the record's lease or backoff ends.
	queueDue
	// queueDone is ordered by the store's clock. Due is when the record's retention began. It also has the records of shared leases.
	queueDone
	// queueTimer is ordered by the store's clock. Due is when a window's early result becomes due.
	queueTimer
	// queueTypes has the one record that describes the stored types.
	queueTypes
)

func isPending(queue storage.Queue) bool { return queue == queueOpen || queue == queueDue }

type recordFlags uint64

// The flags. Their values are stored.
const (
	flagPartial    recordFlags = 1 << iota
	flagClaimed                // a result with these bounds may have reached the sink, so replacing it needs a retraction
	flagRetraction             // the record is a retraction
	flagTransient              // the record is a retraction or a pair, and is deleted when it is done
	flagPurging                // some of the record's members may have been deleted
	flagLeft                   // values[0] is set
	flagRight                  // values[1] is set
	flagPart                   // the data has a part number; a partial record of version 1 has none, and is part 1
	flagLate                   // the members of this partial sliding window are the entries of the late log since its creation
	flagTracked                // an accumulator may be cached, so new members are also written to the delta log
	flagCached                 // an accumulator has been cached
	flagTimer                  // a timer for an early result is pending
	flagEarly                  // the revision is an early result, after which the window is open again
)

// record is a window, an input of a join, a pair or a retraction.
type record struct {
	id           storage.RecordID // as stored: if span.Start changes, the record is stored under a new ID
	queue        storage.Queue
	due          int64
	span         eventtime.Span
	flags        recordFlags
	revision     int64
	leaseToken   int64 // 0 if the record is not leased
	attemptCount int64
	part         int64 // 0 unless flagPartial is set
	key          []byte
	// A join's records hold their values, so that a pair that is due does not depend on inputs that can be purged.
	values [2][]byte
	target []byte // the member ID of a join's input, or the series of a timer's window

	storedQueue storage.Queue
	locator     uint64
	isModified  bool
	// sharedToken is the record's token in a shared lease when it was loaded, or 0. isStoredAsDone says that it joins one now.
	sharedToken    int64
	isStoredAsDone bool
}

func (r *record) hasFlag(flag recordFlags) bool { return r.flags&flag != 0 }

// markPartial makes r a part of its window that no earlier result overlaps.
func (r *record) markPartial(part int64) {
	if !r.hasFlag(flagPartial) {
		r.flags, r.part = r.flags|flagPartial|flagPart, part
	}
}

// encode writes eight integers as varints, then the part if flagPart is set, and then four byte strings. The last three of
// the eight are the lengths of the first three strings.
func (r *record) encode() storage.Record {
	data := make([]byte, 0, 32+len(r.key)+len(r.values[0])+len(r.values[1])+len(r.target))
	for _, number := range [...]int64{
		int64(r.flags), r.span.End - r.span.Start, r.revision, r.leaseToken, r.attemptCount,
		int64(len(r.key)), int64(len(r.values[0])), int64(len(r.values[1])),
	} {
		data = binary.AppendVarint(data, number)
	}
	if r.hasFlag(flagPart) {
		data = binary.AppendVarint(data, r.part)
	}
	data = append(append(append(append(data, r.key...), r.values[0]...), r.values[1]...), r.target...)
	id := storage.RecordID{Series: r.id.Series, Start: r.span.Start, Serial: r.id.Serial}
	if r.isStoredAsDone {
		return storage.Record{RecordID: id, Queue: queueDone, Due: max(r.due, r.span.End), Data: data, Locator: r.locator}
	}
	return storage.Record{RecordID: id, Queue: r.queue, Due: r.due, Data: data, Locator: r.locator}
}

var errMalformedRecord = errors.New("a record's data is malformed")

func decodeRecord(stored storage.Record) (*record, error) {
	data := stored.Data
	numbers := [9]int64{8: 1}
	for i := range numbers {
		if i == 8 && recordFlags(numbers[0])&flagPart == 0 {
			break
		}
		number, size := binary.Varint(data)
		if size <= 0 {
			return nil, errMalformedRecord
		}
		numbers[i], data = number, data[size:]
	}
	r := &record{
		id: stored.RecordID, queue: stored.Queue, storedQueue: stored.Queue, due: stored.Due,
		flags: recordFlags(numbers[0]), span: eventtime.Span{Start: stored.Start, End: stored.Start + numbers[1]},
		revision: numbers[2], leaseToken: numbers[3], attemptCount: numbers[4], locator: stored.Locator,
	}
	if r.hasFlag(flagPartial) {
		r.part = numbers[8]
	}
	for i, field := range [...]*[]byte{&r.key, &r.values[0], &r.values[1]} {
		size := numbers[5+i]
		if size < 0 || size > int64(len(data)) {
			return nil, errMalformedRecord
		}
		*field, data = data[:size:size], data[size:]
	}
	r.target = data
	return r, nil
}

// seriesSpan is a span of event time in one series.
type seriesSpan struct {
	series storage.Digest
	eventtime.Span
}

// coalesceSpans sorts spans and merges those that overlap or touch, so that no row is read twice. It reuses spans.
func coalesceSpans(spans []seriesSpan) []seriesSpan {
	slices.SortFunc(spans, func(a, b seriesSpan) int {
		if a.series != b.series {
			return compareDigests(&a.series, &b.series)
		}
		return cmp.Compare(a.Start, b.Start)
	})
	merged := spans[:0]
	for _, span := range spans {
		if last := len(merged) - 1; last >= 0 && merged[last].series == span.series && span.Start <= merged[last].End {
			merged[last].End = max(merged[last].End, span.End)
		} else {
			merged = append(merged, span)
		}
	}
	return merged
}

// buildRange selects the last limit records that start in the span.
func (s seriesSpan) buildRange(limit int) storage.RecordRange {
	return storage.RecordRange{Series: s.series, MinStart: s.Start, MaxStart: s.End - 1, MaxSerial: math.MaxInt64, Limit: limit}
}

// buildIDRange selects the record with id. If there is none, it may select another.
func buildIDRange(id storage.RecordID) storage.RecordRange {
	return storage.RecordRange{Series: id.Series, MinStart: id.Start, MaxStart: id.Start, MaxSerial: id.Serial, Limit: 1}
}

// buildCoverRange selects the last record that starts by eventTime. [timelines.findCover] finds it again.
func buildCoverRange(series storage.Digest, eventTime int64) storage.RecordRange {
	return seriesSpan{series, eventtime.Span{Start: math.MinInt64, End: eventTime + 1}}.buildRange(1)
}

func (s seriesSpan) buildMemberRange() storage.MemberRange {
	return storage.MemberRange{Series: s.series, MinTime: s.Start, MaxTime: s.End - 1}
}

func compareDigests(a, b *storage.Digest) int { return bytes.Compare(a[:], b[:]) }

// timelines holds the records that a transaction has loaded or created, by series.
type timelines map[storage.Digest]*eventtime.Timeline[*record]

func buildTimelines(records []*record) timelines {
	t := make(timelines, len(records))
	for _, r := range records {
		t.addRecord(r)
	}
	return t
}

func (t timelines) getTimeline(series storage.Digest) *eventtime.Timeline[*record] {
	if t[series] == nil {
		t[series] = &eventtime.Timeline[*record]{}
	}
	return t[series]
}

func (t timelines) addRecord(r *record) {
	*t.getTimeline(r.id.Series).Add(r.span, uint64(r.id.Serial)).GetState() = r
}

// findCover returns the window that has span, or the session that has grown from it, or nil.
func (t timelines) findCover(span seriesSpan) *record {
	if w := t.getTimeline(span.series).FindBefore(span.Start + 1); w != nil && w.GetSpan().Contains(span.Span) {
		return *w.GetState()
	}
	return nil
}
