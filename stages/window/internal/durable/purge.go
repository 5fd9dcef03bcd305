package durable

import (
	"context"
	"math"

	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stages/window/internal/storage"
)

// These limits keep a purge from holding the stage's lock for long, however large a window is.
const (
	maxPurgedRecords = 1000
	maxPurgedMembers = 20_000
)

// Purge removes some of the state whose retention has ended. It returns the number of records that it removed, and
// whether more can be removed now.
//
// A window is marked before any of its members is deleted, and its record is deleted after all of them. So an interrupted
// purge is continued, by the next one or by a write to that window.
func (s *Stage) Purge(ctx context.Context) (purgedCount int, hasMore bool, err error) {
	limit := min(maxPurgedRecords, max(MaxRecords/(2*s.Spec.GetMaxOverlap()), 1))
	expired, err := s.scanQueue(ctx, storage.Scan{Queue: queueDone, MaxDue: -int64(s.Retention), IsRelative: true, Limit: limit})
	if err != nil || len(expired) == 0 {
		return 0, false, err
	}
	purgedCount, hasMore, err = s.purgeRecords(ctx, expired)
	return purgedCount, err == nil && (hasMore || len(expired) == limit), err
}

func (s *Stage) scanQueue(ctx context.Context, scan storage.Scan) (records []*record, err error) {
	_, err = s.transact(ctx, storage.Request{Scans: []storage.Scan{scan}}, func(tx *transaction) error {
		records = tx.scanned
		return nil
	})
	return records, err
}

// purgeRecords deletes members of expired and, if none remains, the records.
func (s *Stage) purgeRecords(ctx context.Context, expired []*record) (purgedCount int, hasMore bool, err error) {
	deletedMemberCount, err := s.transact(ctx, s.buildPurgeRequest(expired), func(tx *transaction) error {
		tx.purgeMembers(tx.selectUnchanged(expired))
		return nil
	})
	if err != nil || deletedMemberCount == maxPurgedMembers {
		return 0, err == nil, err
	}

	_, err = s.transact(ctx, s.buildPurgeRequest(expired), func(tx *transaction) error {
		for _, r := range tx.selectUnchanged(expired) {
			tx.moveRecord(r, queueNone, 0)
		}
		purgedCount = len(tx.modified)
		return nil
	})
	return purgedCount, false, err
}

// buildPurgeRequest reads the expired records, and the sliding windows that share members with them.
func (s *Stage) buildPurgeRequest(expired []*record) (request storage.Request) {
	var spans []seriesSpan
	for _, r := range expired {
		if s.Spec.GetMaxOverlap() > 1 {
			spans = append(spans, seriesSpan{r.id.Series, s.getOverlappingStarts(r.span)})
		} else {
			request.Ranges = append(request.Ranges, buildIDRange(r.id))
		}
	}
	for _, span := range coalesceSpans(spans) {
		request.Ranges = append(request.Ranges, span.buildRange(math.MaxInt32))
	}
	return request
}

// getOverlappingStarts returns the starts of the fixed windows that overlap span.
func (s *Stage) getOverlappingStarts(span eventtime.Span) eventtime.Span {
	return eventtime.Span{Start: span.Start - s.Spec.Size + 1, End: span.End}
}

// selectUnchanged returns this transaction's versions of the expired records that no input has reopened since.
func (tx *transaction) selectUnchanged(expired []*record) (unchanged []*record) {
	for _, earlier := range expired {
		if r := tx.byID[earlier.id]; r != nil && r.queue == queueDone && r.due == earlier.due {
			unchanged = append(unchanged, r)
		}
	}
	return unchanged
}

func (tx *transaction) purgeMembers(expired []*record) {
	for _, r := range expired {
		if !r.hasFlag(flagPurging) {
			r.flags |= flagPurging
			tx.markModified(r)
		}
		tx.state.Purged = tx.state.Purged.Extend(r.span)
	}
	timelines := buildTimelines(tx.loaded)
	var spans []seriesSpan
	for _, r := range expired {
		if span := tx.getExclusiveMembers(timelines, r); !span.IsEmpty() {
			spans = append(spans, span)
			if tx.Spec.GetMaxOverlap() > 1 || r.hasFlag(flagTracked) {
				spans = append(spans, span.selectLog(cacheLog), span.selectLog(deltaLog), span.selectLog(lateLog))
			}
		}
	}
	tx.changes.MaxDeletedMembers = maxPurgedMembers
	for _, span := range coalesceSpans(spans) {
		tx.changes.DeleteMembers = append(tx.changes.DeleteMembers, span.buildMemberRange())
	}
}

// getExclusiveMembers selects the members of r that belong to no window which is retained.
func (tx *transaction) getExclusiveMembers(timelines timelines, r *record) seriesSpan {
	members := seriesSpan{r.id.Series, r.span}
	if tx.Spec.Kind == eventtime.Join {
		copy(members.series[:], r.target)
	} else if tx.Spec.GetMaxOverlap() > 1 {
		for w := range timelines.getTimeline(r.id.Series).ListStartingIn(tx.getOverlappingStarts(r.span)) {
			switch other := *w.GetState(); {
			case other.hasFlag(flagPurging):
			case other.span.Start < r.span.Start:
				members.Start = max(members.Start, other.span.End)
			default:
				members.End = min(members.End, other.span.Start)
			}
		}
	}
	return members
}
