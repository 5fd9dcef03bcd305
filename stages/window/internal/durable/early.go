package durable

import (
	"context"

	"github.com/sluice/sluice/stages/window/internal/storage"
)

// maxFiredTimers bounds the work of one transaction.
const maxFiredTimers = 1000

// startTimer schedules an early result for a window that has changed. The timer is a record of its own, because the window
// stays in the open queue. It refers to the window by its span, since the ID of a session changes.
func (tx *transaction) startTimer(r *record) {
	if tx.EarlyInterval > 0 && !r.hasFlag(flagTimer) {
		r.flags |= flagTimer
		tx.markModified(r)
		timer := tx.createDetachedRecord(r, queueTimer, tx.snapshot.Now+int64(tx.EarlyInterval))
		timer.key, timer.target = nil, r.id.Series[:]
	}
}

func (r *record) getTimerTarget() (target seriesSpan) {
	copy(target.series[:], r.target)
	target.Span = r.span
	return target
}

// FireTimers makes early results due, and reports whether more timers can be fired now. Without an EarlyInterval, it only
// removes the timers.
func (s *Stage) FireTimers(ctx context.Context) (hasMore bool, err error) {
	timers, err := s.scanQueue(ctx, storage.Scan{Queue: queueTimer, IsRelative: true, Limit: maxFiredTimers})
	if err != nil || len(timers) == 0 {
		return false, err
	}
	var request storage.Request
	for _, timer := range timers {
		request.Ranges = append(request.Ranges, buildIDRange(timer.id), buildCoverRange(timer.getTimerTarget().series, timer.span.Start))
	}
	_, err = s.transact(ctx, request, func(tx *transaction) error {
		timelines := buildTimelines(tx.loaded)
		for _, scanned := range timers {
			if timer := tx.byID[scanned.id]; timer != nil {
				tx.fireTimer(timer, timelines.findCover(timer.getTimerTarget()))
			}
		}
		return nil
	})
	return err == nil && len(timers) == maxFiredTimers, err
}

func (tx *transaction) fireTimer(timer, window *record) {
	tx.moveRecord(timer, queueNone, 0)
	if window == nil || !window.hasFlag(flagTimer) {
		return
	}
	window.flags &^= flagTimer
	tx.markModified(window)
	switch {
	case window.queue == queueOpen && tx.EarlyInterval > 0:
		window.flags, window.revision, window.attemptCount = window.flags|flagEarly, tx.incrementCounter(), 0
		tx.moveRecord(window, queueDue, tx.snapshot.Now)
	case window.queue == queueDue && window.hasFlag(flagEarly): // the previous early result is not done
		tx.startTimer(window)
	}
}
