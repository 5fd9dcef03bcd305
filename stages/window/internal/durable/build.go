package durable

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sluice/sluice/internal/failure"
	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stages/window/internal/storage"
)

// maxPanes bounds the accumulators of sliding windows that are in memory at once, beyond those of one key.
const maxPanes = 20_000

// errNotEncodable says that windows cannot share the accumulator of a pane.
var errNotEncodable = errors.New("the accumulator cannot be encoded")

// Accumulator is a pointer to a value that only an [Aggregator] interprets. It is no type parameter, so that this package is compiled
// once, and not for each stage of a program.
type Accumulator any

// Aggregator computes accumulators. Its functions may panic.
type Aggregator struct {
	// New returns an empty accumulator.
	New func() Accumulator
	Add func(accumulator Accumulator, eventTime int64, value []byte) error
	// Merge is nil if accumulators are not cached. It may modify both arguments, and is never given an empty one.
	Merge  func(accumulator, other Accumulator)
	Encode func(Accumulator) ([]byte, error)
	Decode func([]byte) (Accumulator, error)
	// GetVersion identifies the other functions. An accumulator that another version has cached is rebuilt.
	GetVersion func() uint64
}

// Built is the accumulator of a claim, or the reason why it has none.
type Built struct {
	Accumulator Accumulator // nil without members
	Err         error
}

// unit is a span whose members are folded into one accumulator: a claimed window, or a pane that sliding windows share.
type unit struct {
	Built
	span     eventtime.Span
	covers   []cover  // the cached accumulators that it includes
	addCount int      // the calls of Add
	suffixes []uint64 // of the members that were read outside the covers
	encoded  []byte   // of Accumulator, or nil
}

// group is the units of consecutive claims of one key.
type group struct {
	seriesSpan
	claims   []*Claim
	paneSize int64   // 0 if the group has one claim, which is its only unit
	units    []*unit // by start, once all members are read
	panes    map[int64]*unit
	minStamp int64 // if positive, the series is a late log, whose entries count from this stamp
	deltas   []storage.Member
	// mayBeCached says that the cache log must be read.
	mayBeCached bool
}

func (g *group) getUnit(eventTime int64) *unit {
	if g.paneSize == 0 {
		return g.units[0]
	}
	start := eventtime.AlignDown(eventTime, g.paneSize)
	if g.panes[start] == nil {
		g.panes[start] = &unit{span: eventtime.Span{Start: start, End: start + g.paneSize}}
		g.units = append(g.units, g.panes[start])
	}
	return g.panes[start]
}

// builder is one call of [Stage.Build].
type builder struct {
	*Stage
	*Aggregator
	retry   RetryFunc
	stamp   int64
	results map[*Claim]Built
}

// Build folds the members of claims, which one exchange has returned. The result for a claim without members is missing.
//
// Members are read outside that exchange, so an accumulator can include one that was written later. That write has made a
// higher revision due.
func (s *Stage) Build(ctx context.Context, aggregator *Aggregator, claims []*Claim, retry RetryFunc) (map[*Claim]Built, error) {
	b := &builder{Stage: s, Aggregator: aggregator, retry: retry, results: make(map[*Claim]Built, len(claims))}
	var sharing, separate []*Claim
	for _, claim := range claims {
		if b.stamp = claim.stamp; b.Merge != nil && b.Spec.GetMaxOverlap() > 1 && claim.flags&flagLate == 0 {
			sharing = append(sharing, claim)
		} else if claim.hasMembers() {
			separate = append(separate, claim)
		}
	}
	for groups := b.groupByPanes(sharing); len(groups) > 0; {
		var count, paneCount int
		for ; count < len(groups) && paneCount < maxPanes; count++ {
			paneCount += int(min((groups[count].End-groups[count].Start)/groups[count].paneSize, maxPanes))
		}
		if err := b.foldGroups(ctx, groups[:count], true); err != nil {
			return nil, err
		}
		for _, g := range groups[:count] {
			separate = append(separate, b.mergePanes(g)...)
		}
		clear(groups[:count])
		groups = groups[count:]
	}
	return b.results, b.buildSeparately(ctx, separate)
}

func (b *builder) buildSeparately(ctx context.Context, claims []*Claim) error {
	groups, usesCache := make([]*group, len(claims)), b.Merge != nil && b.Spec.GetMaxOverlap() == 1
	for i, claim := range claims {
		g := &group{seriesSpan: claim.getMemberSpan(), claims: claims[i : i+1], units: []*unit{{span: claim.Span}}}
		if groups[i], g.mayBeCached = g, claim.flags&flagCached != 0; claim.flags&flagLate != 0 {
			g.seriesSpan, g.minStamp = g.selectLog(lateLog), claim.id.Serial
		}
	}
	err := b.foldGroups(ctx, groups, usesCache)
	for i, claim := range claims {
		b.results[claim] = groups[i].units[0].Built
	}
	return err
}

func (b *builder) groupByPanes(claims []*Claim) (groups []*group) {
	slices.SortFunc(claims, func(a, b *Claim) int {
		return cmp.Or(compareDigests(&a.id.Series, &b.id.Series), cmp.Compare(a.Span.Start, b.Span.Start))
	})
	var g *group
	for _, claim := range claims {
		if g == nil || g.series != claim.id.Series || g.End < claim.Span.Start {
			g = &group{seriesSpan: claim.getMemberSpan(), paneSize: b.Spec.GetPaneSize(), panes: map[int64]*unit{}, mayBeCached: true}
			groups = append(groups, g)
		}
		g.claims, g.End = append(g.claims, claim), claim.Span.End
	}
	return groups
}

// foldGroups computes the accumulator of each unit that has members.
func (b *builder) foldGroups(ctx context.Context, groups []*group, usesCache bool) error {
	if usesCache {
		if err := b.loadAccumulators(ctx, groups); err != nil {
			return err
		}
	}
	var spans []seriesSpan
	var owners []*group
	for _, g := range groups {
		for spans = g.appendUncovered(spans); len(owners) < len(spans); {
			owners = append(owners, g)
		}
	}
	err := b.readSpans(ctx, spans, b.retry, func(spanIndex int, member storage.Member) {
		if g := owners[spanIndex]; g.minStamp == 0 || getStamp(member.ID) >= g.minStamp {
			u := g.getUnit(member.Time)
			if b.addMember(u, member); usesCache {
				u.suffixes = append(u.suffixes, getSuffix(member.ID))
			}
		}
	})
	if err != nil || !usesCache {
		return err
	}
	return b.saveAccumulators(ctx, groups)
}

// appendUncovered appends the parts of the group's span that no cached accumulator covers.
func (g *group) appendUncovered(spans []seriesSpan) []seriesSpan {
	var covered []seriesSpan
	for _, u := range g.units {
		for _, c := range u.covers {
			if c.isUsed {
				covered = append(covered, seriesSpan{g.series, c.span})
			}
		}
	}
	rest := g.seriesSpan
	for _, span := range coalesceSpans(covered) {
		if rest.Start < span.Start {
			spans = append(spans, seriesSpan{g.series, eventtime.Span{Start: rest.Start, End: span.Start}})
		}
		rest.Start = span.End
	}
	if rest.IsEmpty() {
		return spans
	}
	return append(spans, rest)
}

func (b *builder) addMember(u *unit, member storage.Member) {
	if u.Accumulator == nil {
		u.Accumulator = b.New()
	}
	if u.Err == nil {
		u.Err = failure.CatchPanic(func() error { return b.Add(u.Accumulator, member.Time, member.Value) })
		u.addCount, u.encoded = u.addCount+1, nil
	}
}

// mergeEncoded merges an encoded accumulator into u. It changes nothing if that cannot be decoded.
func (b *builder) mergeEncoded(u *unit, encoded []byte) (isDecoded bool) {
	var other Accumulator
	if failure.CatchPanic(func() (err error) { other, err = b.Decode(encoded); return err }) != nil {
		return false
	}
	if u.Accumulator == nil {
		u.Accumulator, u.encoded = other, encoded
	} else if u.Err == nil {
		u.Err, u.encoded = failure.CatchPanic(func() error { b.Merge(u.Accumulator, other); return nil }), nil
	}
	return true
}

// encodeUnit sets u.encoded, if the accumulator can be encoded.
func (b *builder) encodeUnit(u *unit) {
	if u.encoded == nil && u.Err == nil && u.Accumulator != nil {
		_ = failure.CatchPanic(func() error {
			encoded, err := b.Encode(u.Accumulator)
			if err == nil {
				u.encoded = append([]byte{}, encoded...)
			}
			return err
		})
	}
}

// mergePanes builds each window from copies of its panes, and returns the claims for which no copy can be made.
func (b *builder) mergePanes(g *group) (unbuilt []*Claim) {
	slices.SortFunc(g.units, func(a, b *unit) int { return cmp.Compare(a.span.Start, b.span.Start) })
	for _, u := range g.units {
		b.encodeUnit(u)
	}
	panes := g.units
	for _, claim := range g.claims {
		for len(panes) > 0 && panes[0].span.Start < claim.Span.Start {
			panes = panes[1:]
		}
		var window unit
		for i := 0; i < len(panes) && panes[i].span.Start < claim.Span.End && window.Err == nil; i++ {
			switch pane := panes[i]; {
			case pane.Err != nil:
				window.Err = pane.Err
			case pane.Accumulator != nil && (pane.encoded == nil || !b.mergeEncoded(&window, pane.encoded)):
				window.Err, unbuilt = errNotEncodable, append(unbuilt, claim)
			}
		}
		b.results[claim] = window.Built
	}
	return unbuilt
}
