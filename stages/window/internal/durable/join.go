package durable

import "errors"

// MaxPairBytes bounds the values that one transaction copies into a join's pairs.
const MaxPairBytes = 256 << 20

// ErrTooManyPartners is returned by [Stage.Write], which has then stored nothing, if a join's inputs have more than
// [MaxRecords] partners or [MaxPairBytes] in their pairs. Fewer inputs at a time may succeed.
var ErrTooManyPartners = errors.New("too many partners")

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
		r.flags, r.values[input.side], r.target = flagLeft<<input.side, input.value, input.id[:]
		if tx.Spec.MayLackMembers(span, tx.state.Purged) {
			r.markPartial(r.id.Serial)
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
