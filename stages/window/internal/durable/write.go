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

// Input is an encoded input. Create it with [Stage.NewInput].
type Input struct {
	id, formerID, series, partnerSeries storage.Digest
	side                                int
	eventTime                           int64
	key, value                          []byte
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

// SetFormerIdentity also makes input a duplicate of a member that version 1 has stored under identity, with the same time.
func (s *Stage) SetFormerIdentity(input *Input, identity func() string) {
	if !s.isOpen.Load() || s.checksFormerIDs.Load() {
		input.formerID = s.computeDigest(input.side, input.key, []byte(identity()))
	}
}

// GetSeries returns the same digest for all inputs with one side and key.
func (i *Input) GetSeries() storage.Digest { return i.series }

// GetEventTime returns the input's time.
func (i *Input) GetEventTime() int64 { return i.eventTime }

// GetSizes returns the lengths of the encoded key and value.
func (i *Input) GetSizes() (keySize, valueSize int) { return len(i.key), len(i.value) }

// Write stores inputs and updates their windows, in one transaction. It is idempotent, so it can be retried after
// any error. It is safe for concurrent use.
func (s *Stage) Write(ctx context.Context, inputs []*Input) (duplicateCount int, err error) {
	unique := slices.Clone(inputs)
	slices.SortStableFunc(unique, func(a, b *Input) int { return compareDigests(&a.id, &b.id) })
	unique = slices.CompactFunc(unique, func(a, b *Input) bool { return a.id == b.id })
	if err := s.Open(ctx); err != nil {
		return 0, err
	}
	for request := s.buildWriteRequest(unique); ; {
		var purging []*record
		_, err = s.runTransaction(ctx, request, func(tx *transaction) error {
			duplicateCount = len(inputs) - len(tx.snapshot.Inserted)
			err := tx.addInputs(selectInserted(unique, tx.snapshot.Inserted))
			if purging = tx.purging; len(purging) > 0 {
				return errRollback
			}
			return err
		})
		if !errors.Is(err, errRollback) {
			return duplicateCount, err
		}
		// A partial result must not repeat members of the whole one, so their purge is finished first.
		if _, _, err := s.purgeRecords(ctx, purging); err != nil {
			return 0, err
		}
	}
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
		if s.checksFormerIDs.Load() {
			members[i].FormerID = input.formerID
		}
		if spans[i] = s.getStarts(input); s.Spec.Kind == eventtime.Join {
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

// getStarts returns a span that contains the starts of the windows that are assigned to input, and of no others.
func (s *Stage) getStarts(input *Input) seriesSpan {
	span, windowCount := s.Spec.Assign(input.eventTime)
	if s.Spec.Kind == eventtime.Fixed {
		span.End = span.Start + int64(windowCount)*s.Spec.Slide
	}
	return seriesSpan{input.series, span}
}

func (tx *transaction) addInputs(inputs []*Input) error {
	tx.storeWatermark()
	if len(inputs) == 0 {
		return nil
	}
	tx.state.WriteCount++
	timelines := buildTimelines(tx.loaded)
	switch {
	case tx.Spec.Kind == eventtime.Join:
		return tx.joinInputs(timelines, inputs)
	case tx.Spec.GetMaxOverlap() > 1:
		tx.addToSlidingWindows(timelines, inputs)
	default:
		for _, input := range inputs {
			span, _ := tx.Spec.Assign(input.eventTime)
			tx.logInput(input, tx.addToWindow(timelines, input, span))
		}
	}
	for _, r := range tx.modified {
		if isPending(r.queue) && !r.hasFlag(flagTransient) {
			r.revision, r.attemptCount = tx.incrementCounter(), 0
		}
	}
	return nil
}

// addToSlidingWindows visits each window once, however many of the inputs it has.
func (tx *transaction) addToSlidingWindows(timelines timelines, inputs []*Input) {
	spans, inputBySeries, flagsBySeries := make([]seriesSpan, len(inputs)), map[storage.Digest]*Input{}, map[storage.Digest]recordFlags{}
	for i, input := range inputs {
		spans[i], inputBySeries[input.series] = tx.getStarts(input), input
	}
	for _, span := range coalesceSpans(spans) {
		input, flags := inputBySeries[span.series], flagsBySeries[span.series]
		for start := span.Start; start < span.End; start += tx.Spec.Slide {
			flags |= tx.addToWindow(timelines, input, eventtime.Span{Start: start, End: start + tx.Spec.Size})
		}
		flagsBySeries[span.series] = flags
	}
	for _, input := range inputs {
		tx.logInput(input, flagsBySeries[input.series])
	}
}

// createOpenRecord returns a new record for input in the open queue.
func (tx *transaction) createOpenRecord(input *Input, span eventtime.Span) *record {
	serial := tx.incrementCounter()
	r := &record{id: storage.RecordID{Series: input.series, Serial: serial}, span: span, revision: serial, key: input.key}
	tx.moveRecord(r, queueOpen, span.End)
	return r
}

// createDetachedRecord returns a new record with the key and the span of from. Its series is unique, and includes its serial
// number so that consecutive ones are adjacent in the store's index.
func (tx *transaction) createDetachedRecord(from *record, queue storage.Queue, due int64) *record {
	serial := tx.incrementCounter()
	r := &record{id: storage.RecordID{Series: tx.computeDigest(0), Serial: serial}, span: from.span, revision: serial, key: from.key}
	binary.BigEndian.PutUint64(r.id.Series[8:], uint64(serial))
	tx.moveRecord(r, queue, due)
	return r
}

// createTransientRecord returns a new pair or retraction, which is due immediately.
func (tx *transaction) createTransientRecord(from *record, flags recordFlags) *record {
	r := tx.createDetachedRecord(from, queueDue, tx.snapshot.Now)
	r.flags, r.values = flags|flagTransient|from.flags&(flagLeft|flagRight), from.values
	return r
}

// retractResult creates a retraction for r, unless no sink can have seen r.
func (tx *transaction) retractResult(r *record) {
	if r.hasFlag(flagClaimed) {
		r.flags &^= flagClaimed
		if retraction := tx.createTransientRecord(r, flagRetraction); r.hasFlag(flagPartial) {
			retraction.markPartial(r.part)
		}
	}
}

// addToWindow updates the window that takes input for the assigned span, and returns its flags.
func (tx *transaction) addToWindow(timelines timelines, input *Input, assigned eventtime.Span) recordFlags {
	var r *record
	w, absorbed, isExtended := timelines.getTimeline(input.series).Merge(&tx.Spec, assigned)
	if w == nil {
		r = tx.createOpenRecord(input, assigned)
		timelines.addRecord(r)
	} else {
		r = *w.GetState()
	}
	tx.noteIfPurging(r)
	lacksMembers := (w == nil || isExtended) && tx.Spec.MayLackMembers(assigned, tx.state.Purged)
	if isExtended {
		tx.retractResult(r)
		r.span = w.GetSpan()
	}
	if absorbed != nil {
		other := *absorbed.GetState()
		tx.noteIfPurging(other)
		tx.retractResult(other)
		tx.moveRecord(other, queueNone, 0)
		r.flags, lacksMembers = r.flags|other.flags&(flagTracked|flagCached), lacksMembers || other.hasFlag(flagPartial)
	}
	if lacksMembers {
		if r.markPartial(tx.incrementCounter()); tx.Spec.GetMaxOverlap() > 1 {
			r.flags |= flagLate
		}
	}
	tx.startTimer(r)

	switch {
	case r.queue == queueOpen && !isExtended:
		// The current revision has not been claimed, and its claim will read the new member: nothing is written.
	case r.queue == queueOpen, r.queue == queueDue && !isExtended:
		tx.markModified(r) // a lease stays, so that one window is never delivered twice at a time
	default:
		tx.moveRecord(r, queueOpen, r.span.End)
	}
	return r.flags
}

// noteIfPurging appends a copy of r to tx.purging, since the write goes on to change r.
func (tx *transaction) noteIfPurging(r *record) {
	if r.hasFlag(flagPurging) && r.queue == queueDone {
		tx.purging = append(tx.purging, new(*r))
	}
}
