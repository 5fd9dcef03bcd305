package durable

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"slices"

	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stages/window/internal/storage"
)

// MaxPairBytes bounds the values that one transaction copies into a join's pairs.
const MaxPairBytes = 256 << 20

// ErrTooManyPartners is returned by [Stage.Write], which has then stored nothing, if a join's inputs have more than
// [MaxRecords] partners or [MaxPairBytes] in their pairs. Fewer inputs at a time may succeed.
var ErrTooManyPartners = errors.New("too many partners")

// Input is an encoded input. Create it with [Stage.NewInput].
type Input struct {
	id, series, partnerSeries storage.Digest
	side                      int
	eventTime                 int64
	key, value                []byte
}

// NewInput returns an input that is a duplicate of any other with the same side, key and identity. side is 1 for a
// join's right input, and otherwise 0.
func (s *Stage) NewInput(side int, key, identity []byte, eventTime int64, value []byte) *Input {
	input := &Input{
		id: s.computeDigest(side, key, identity), series: s.computeDigest(side, key),
		side: side, eventTime: eventTime, key: key, value: value,
	}
	if s.Spec.Kind == eventtime.Join {
		input.partnerSeries = s.computeDigest(1-side, key)
	}
	return input
}

// Write stores inputs and updates their windows, in one transaction. It is idempotent, so it can be retried after
// any error. It is safe for concurrent use.
func (s *Stage) Write(ctx context.Context, inputs []*Input) (duplicateCount int, err error) {
	unique := slices.Clone(inputs)
	slices.SortStableFunc(unique, func(a, b *Input) int { return compareDigests(&a.id, &b.id) })
	unique = slices.CompactFunc(unique, func(a, b *Input) bool { return a.id == b.id })
	_, err = s.transact(ctx, s.buildWriteRequest(unique), func(tx *transaction) error {
		duplicateCount = len(inputs) - len(tx.snapshot.Inserted)
		return tx.addInputs(selectInserted(unique, tx.snapshot.Inserted))
	})
	return duplicateCount, err
}

// selectInserted returns the inputs whose IDs are in inserted. inputs must be sorted by ID.
func selectInserted(inputs []*Input, inserted []storage.Digest) []*Input {
	if len(inserted) == len(inputs) {
		return inputs
	}
	selected := make([]*Input, len(inserted))
	for i := range inserted {
		index, _ := slices.BinarySearchFunc(inputs, &inserted[i], func(input *Input, id *storage.Digest) int {
			return compareDigests(&input.id, id)
		})
		selected[i] = inputs[index]
	}
	return selected
}

// buildWriteRequest inserts the inputs, and reads only the records that they can affect.
func (s *Stage) buildWriteRequest(inputs []*Input) storage.Request {
	members, spans := make([]storage.Member, len(inputs)), make([]seriesSpan, len(inputs))
	for i, input := range inputs {
		members[i] = storage.Member{ID: input.id, Series: input.series, Time: input.eventTime, Value: input.value}
		first, windowCount := s.Spec.Assign(input.eventTime)
		switch s.Spec.Kind {
		case eventtime.Fixed:
			spans[i] = seriesSpan{input.series, eventtime.Span{Start: first.Start, End: first.Start + int64(windowCount)*s.Spec.Slide}}
		case eventtime.Session:
			spans[i] = seriesSpan{input.series, first}
		case eventtime.Join:
			// The member only deduplicates. In a series of its own, it can be purged apart from others of the same time.
			members[i].Series, members[i].Value = input.id, nil
			spans[i] = seriesSpan{input.partnerSeries, s.Spec.GetPartnerSpan(input.eventTime)}
		}
	}
	request := storage.Request{Members: members}
	for _, span := range coalesceSpans(spans) {
		limit := MaxRecords + 1
		switch s.Spec.Kind {
		case eventtime.Fixed:
			limit = int((span.End - span.Start) / s.Spec.Slide)
		case eventtime.Session:
			// Sessions are disjoint and at least Size long, which bounds how many start in the span. One more may
			// start at any earlier time and reach into it.
			limit, span.Start = int((span.End-span.Start-1)/s.Spec.Size)+2, math.MinInt64
		}
		request.Ranges = append(request.Ranges, span.buildRange(limit))
	}
	return request
}

func (tx *transaction) addInputs(inputs []*Input) error {
	if len(inputs) == 0 {
		return nil
	}
	tx.state.WriteCount++
	for _, input := range inputs {
		tx.state.Watermark.Observe(1<<input.side, input.eventTime, tx.snapshot.Now, 1)
	}
	timelines := buildTimelines(tx.loaded)
	if tx.Spec.Kind == eventtime.Join {
		return tx.joinInputs(timelines, inputs)
	}
	for _, input := range inputs {
		span, windowCount := tx.Spec.Assign(input.eventTime)
		for range windowCount {
			tx.addToWindow(timelines, input, span)
			span = span.Shift(tx.Spec.Slide)
		}
	}
	// Windows get their revisions last, so that each is higher than those of the retractions that it replaces.
	for _, r := range tx.modified {
		if !r.hasFlag(flagTransient) {
			r.revision, r.attemptCount = tx.incrementCounter(), 0
		}
	}
	return nil
}

// createOpenRecord returns a new record for input in the open queue.
func (tx *transaction) createOpenRecord(input *Input, span eventtime.Span) *record {
	serial := tx.incrementCounter()
	r := &record{id: storage.RecordID{Series: input.series, Serial: serial}, span: span, revision: serial, key: input.key}
	tx.moveRecord(r, queueOpen, span.End)
	return r
}

// createTransientRecord returns a new pair or retraction, which is due immediately. Its series is unique, and begins
// with its serial number so that consecutive ones are adjacent in the store's index.
func (tx *transaction) createTransientRecord(from *record, flags recordFlags) *record {
	serial := tx.incrementCounter()
	r := &record{id: storage.RecordID{Series: tx.computeDigest(0), Serial: serial}, span: from.span, revision: serial, key: from.key}
	binary.BigEndian.PutUint64(r.id.Series[8:], uint64(serial))
	r.flags, r.values = flags|flagTransient|from.flags&(flagPartial|flagLeft|flagRight), from.values
	tx.moveRecord(r, queueDue, tx.snapshot.Now)
	return r
}

// retractResult creates a retraction for r, unless no sink can have seen r.
func (tx *transaction) retractResult(r *record) {
	if r.hasFlag(flagClaimed) {
		r.flags &^= flagClaimed
		tx.createTransientRecord(r, flagRetraction)
	}
}

func (tx *transaction) addToWindow(timelines timelines, input *Input, assigned eventtime.Span) {
	var r *record
	w, absorbed, isExtended := timelines.getTimeline(input.series).Merge(&tx.Spec, assigned)
	if w == nil {
		r = tx.createOpenRecord(input, assigned)
		timelines.addRecord(r)
	} else {
		r = *w.GetState()
	}
	if isExtended {
		tx.retractResult(r)
		r.span = w.GetSpan()
	}
	if absorbed != nil {
		other := *absorbed.GetState()
		tx.retractResult(other)
		tx.moveRecord(other, queueNone, 0)
		r.flags |= other.flags & flagPartial
	}
	if (w == nil || isExtended) && tx.Spec.MayLackMembers(assigned, tx.state.Purged) {
		r.flags |= flagPartial
	}
	r.flags &^= flagPurging

	switch {
	case r.queue == queueOpen && !isExtended:
		// The current revision has not been claimed, and its claim will read the new member: nothing is written.
	case r.queue == queueOpen, r.queue == queueDue && !isExtended:
		tx.markModified(r) // a lease stays, so that one window is never delivered twice at a time
	default:
		tx.moveRecord(r, queueOpen, r.span.End)
	}
}

// joinInputs creates a record for each input, and one for each pair. An input's record stays open, to be emitted as
// unmatched, only until it has a partner.
func (tx *transaction) joinInputs(timelines timelines, inputs []*Input) error {
	if len(tx.loaded) > MaxRecords {
		return ErrTooManyPartners
	}
	var pairCount, pairBytes int
	for _, input := range inputs {
		span, _ := tx.Spec.Assign(input.eventTime)
		partnerSpan := tx.Spec.GetPartnerSpan(input.eventTime)
		r := tx.createOpenRecord(input, span)
		r.flags, r.values[input.side], r.memberID = flagLeft<<input.side, input.value, input.id[:]
		if tx.Spec.MayLackMembers(span, tx.state.Purged) {
			r.flags |= flagPartial
		}
		timelines.addRecord(r)
		for w := range timelines.getTimeline(input.partnerSeries).ListStartingIn(partnerSpan) {
			partner := *w.GetState()
			if partner.hasFlag(flagPurging) {
				continue
			}
			pairCount, pairBytes = pairCount+1, pairBytes+len(input.key)+len(input.value)+len(partner.values[1-input.side])
			if pairCount > MaxRecords || pairBytes > MaxPairBytes {
				return ErrTooManyPartners
			}
			tx.markMatched(partner)
			tx.markMatched(r)
			pair := tx.createTransientRecord(r, flagLeft|flagRight)
			pair.flags &^= flagPartial
			pair.values[1-input.side] = partner.values[1-input.side]
			if partner.span.Start < span.Start {
				pair.span = partner.span
			}
		}
	}
	return nil
}

func (tx *transaction) markMatched(r *record) {
	if r.queue != queueDone || r.hasFlag(flagClaimed) {
		tx.retractResult(r)
		tx.markDone(r)
	}
}
