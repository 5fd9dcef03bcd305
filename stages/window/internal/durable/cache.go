package durable

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"

	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stages/window/internal/storage"
)

const (
	// An accumulator is cached if it has minCachedMembers, or if minCachedOverlap windows share it. Otherwise folding it again
	// costs less than storing it.
	minCachedMembers = 64
	minCachedOverlap = 8
	// maxBufferedBytes bounds the deltas that one build keeps in memory, and the accumulators that it saves.
	maxBufferedBytes = 32 << 20
	// entryOverhead is the approximate memory of a buffered entry apart from its value.
	entryOverhead = 100
)

// cover describes a cached accumulator. An entry of the cache log has these, as big-endian integers: the aggregator's version,
// the end of the span and the number of laterIDs. Then come laterIDs and the accumulator.
type cover struct {
	span  eventtime.Span
	stamp int64
	// laterIDs are the sorted IDs of the deltas that the accumulator includes although their stamps are higher than its own.
	laterIDs []storage.Digest
	// isUsed is false if the accumulator is unreadable. It still supersedes older ones, whose deltas may have been deleted.
	isUsed bool
}

const coverHeaderSize = 3 * 8

func (c *cover) encode(version uint64, accumulator []byte) []byte {
	data := make([]byte, 0, coverHeaderSize+len(c.laterIDs)*len(storage.Digest{})+len(accumulator))
	for _, number := range [...]uint64{version, uint64(c.span.End), uint64(len(c.laterIDs))} {
		data = binary.BigEndian.AppendUint64(data, number)
	}
	for _, id := range c.laterIDs {
		data = append(data, id[:]...)
	}
	return append(data, accumulator...)
}

// decodeCover returns a nil accumulator if entry is malformed, or has another version. A malformed entry covers all later times.
func decodeCover(entry storage.Member, version uint64) (c cover, accumulator []byte) {
	const idSize = len(storage.Digest{})
	c = cover{span: eventtime.Span{Start: entry.Time, End: eventtime.Idle}, stamp: getStamp(entry.ID)}
	data := entry.Value
	if len(data) < coverHeaderSize || binary.BigEndian.Uint64(data) != version {
		return c, nil
	}
	idCount := binary.BigEndian.Uint64(data[16:])
	if idCount > uint64((len(data)-coverHeaderSize)/idSize) {
		return c, nil
	}
	c.span.End, data = int64(binary.BigEndian.Uint64(data[8:])), data[coverHeaderSize:]
	for range idCount {
		c.laterIDs, data = append(c.laterIDs, storage.Digest(data)), data[idSize:]
	}
	return c, data
}

// includesDelta reports whether the accumulator includes the delta with id, which is in its span.
func (c *cover) includesDelta(id storage.Digest) bool {
	_, isListed := slices.BinarySearchFunc(c.laterIDs, id, compareIDs)
	return isListed || getStamp(id) <= c.stamp
}

func compareIDs(a, b storage.Digest) int { return compareDigests(&a, &b) }

func (u *unit) findCover(eventTime int64) *cover {
	index := slices.IndexFunc(u.covers, func(c cover) bool { return c.isUsed && c.span.Start <= eventTime && eventTime < c.span.End })
	if index < 0 {
		return nil
	}
	return &u.covers[index]
}

func (b *builder) readLog(ctx context.Context, groups []*group, l log, visit func(*group, storage.Member)) error {
	spans := make([]seriesSpan, len(groups))
	for i, g := range groups {
		spans[i] = g.selectLog(l)
	}
	return b.readSpans(ctx, spans, b.retry, func(spanIndex int, entry storage.Member) { visit(groups[spanIndex], entry) })
}

// loadAccumulators starts each unit with its cached accumulators, and adds their deltas. It reads the deltas first: one is
// deleted only when an accumulator that includes it is saved, which the second read then finds.
func (b *builder) loadAccumulators(ctx context.Context, groups []*group) error {
	selectCached := func() []*group {
		return slices.DeleteFunc(slices.Clone(groups), func(g *group) bool { return !g.mayBeCached })
	}
	var byteCount int
	err := b.readLog(ctx, selectCached(), deltaLog, func(g *group, delta storage.Member) {
		if byteCount += len(delta.Value) + entryOverhead; byteCount > maxBufferedBytes {
			g.deltas, g.mayBeCached = nil, false
		} else if getStamp(delta.ID) <= b.stamp {
			g.deltas = append(g.deltas, delta)
		}
	})
	if err != nil {
		return err
	}
	entries := map[*group][]storage.Member{}
	err = b.readLog(ctx, selectCached(), cacheLog, func(g *group, entry storage.Member) { entries[g] = append(entries[g], entry) })
	if err != nil {
		return err
	}
	for g, ofGroup := range entries {
		slices.SortFunc(ofGroup, func(a, b storage.Member) int { return cmp.Compare(getStamp(b.ID), getStamp(a.ID)) })
		for _, entry := range ofGroup {
			u := g.getUnit(entry.Time)
			c, accumulator := decodeCover(entry, b.GetVersion())
			if !slices.ContainsFunc(u.covers, func(newer cover) bool { return newer.span.Overlaps(c.span) }) {
				c.isUsed = accumulator != nil && u.span.Contains(c.span) && b.mergeEncoded(u, accumulator)
				u.covers = append(u.covers, c)
			}
		}
		for _, delta := range g.deltas {
			u := g.getUnit(delta.Time)
			if c := u.findCover(delta.Time); c != nil && !c.includesDelta(delta.ID) {
				b.addMember(u, delta)
			}
		}
	}
	return nil
}

// shouldSave reports whether u's accumulator is worth caching, and is exact for the builder's stamp.
func (b *builder) shouldSave(u *unit) bool {
	isWorthwhile := u.addCount >= minCachedMembers || u.addCount > 0 && (len(u.covers) > 0 || b.Spec.GetMaxOverlap() >= minCachedOverlap)
	if !isWorthwhile || slices.ContainsFunc(u.covers, func(c cover) bool { return c.stamp >= b.stamp }) {
		return false
	}
	b.encodeUnit(u)
	return u.encoded != nil
}

// saveAccumulators caches the accumulators that have changed. A failure to store them only costs time.
func (b *builder) saveAccumulators(ctx context.Context, groups []*group) error {
	covers := map[*unit]*cover{}
	var changed []*group
	var byteCount int
	for _, g := range groups {
		previousCount := len(covers)
		for _, u := range g.units {
			if byteCount < maxBufferedBytes && b.shouldSave(u) {
				covers[u], byteCount = &cover{span: u.span, stamp: b.stamp}, byteCount+len(u.encoded)+entryOverhead
				slices.Sort(u.suffixes)
			}
		}
		if len(covers) > previousCount {
			changed = append(changed, g)
		}
	}
	if len(changed) == 0 {
		return nil
	}
	// Each member that was written between the claim and its read has a delta by now.
	err := b.readLog(ctx, changed, deltaLog, func(g *group, delta storage.Member) {
		if u := g.getUnit(delta.Time); covers[u] != nil && getStamp(delta.ID) > b.stamp {
			_, wasRead := slices.BinarySearch(u.suffixes, getSuffix(delta.ID))
			if c := u.findCover(delta.Time); wasRead || c != nil && c.includesDelta(delta.ID) {
				covers[u].laterIDs = append(covers[u].laterIDs, delta.ID)
			}
		}
	})
	if err != nil {
		return err
	}
	var request storage.Request
	for _, g := range changed {
		for _, claim := range g.claims {
			request.Ranges = append(request.Ranges, buildCoverRange(g.series, claim.Span.Start))
		}
	}
	_, _ = b.transact(ctx, request, func(tx *transaction) error {
		timelines := buildTimelines(tx.loaded)
		for _, g := range changed {
			if tx.markCached(timelines, g.claims) {
				for _, u := range g.units {
					if c := covers[u]; c != nil {
						slices.SortFunc(c.laterIDs, compareIDs)
						tx.putAccumulator(seriesSpan{g.series, u.span}, b.stamp, c.encode(b.GetVersion(), u.encoded))
					}
				}
			}
		}
		return nil
	})
	return nil
}

// markCached reports whether the windows of claims have written every member since then to the delta log.
func (tx *transaction) markCached(timelines timelines, claims []*Claim) (areTracked bool) {
	for _, claim := range claims {
		r := timelines.findCover(claim.getMemberSpan())
		if r == nil || r.id.Serial > claim.stamp || claim.stamp > tx.state.Counter || r.flags&(flagTracked|flagPurging) != flagTracked {
			return false
		}
		if tx.Spec.GetMaxOverlap() == 1 && !r.hasFlag(flagCached) {
			r.flags |= flagCached
			tx.markModified(r)
		}
	}
	return true
}

// putAccumulator inserts an entry of the cache log, and deletes what it supersedes. The deletion is bounded, so the older
// accumulators go before their deltas.
func (tx *transaction) putAccumulator(span seriesSpan, stamp int64, data []byte) {
	cacheSpan := span.selectLog(cacheLog)
	suffix := getSuffix(tx.computeDigest(0, cacheSpan.series[:], binary.AppendVarint(nil, span.Start)))
	tx.changes.InsertMembers = append(tx.changes.InsertMembers,
		storage.Member{ID: buildEntryID(stamp, suffix), Series: cacheSpan.series, Time: span.Start, Value: data})
	accumulators, deltas := cacheSpan.buildMemberRange(), span.selectLog(deltaLog).buildMemberRange()
	accumulators.EndID, deltas.EndID = buildEntryID(stamp, 0), buildEntryID(stamp+1, 0)
	tx.changes.DeleteMembers, tx.changes.MaxDeletedMembers = append(tx.changes.DeleteMembers, accumulators, deltas), maxPurgedMembers
}
