package lease

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/timer"
	"github.com/sluice/sluice/internal/wakeup"
)

var (
	errExpired  = fmt.Errorf("%w: it could not be extended in time", ErrLost)
	errMaxLease = fmt.Errorf("%w: it was in flight for the duration of MaxLease", ErrLost)
)

// setExpiry records when l expires, and schedules its extension unless its deadline is earlier.
// The caller holds the lock.
func (t *Table) setExpiry(l *Lease, expiry, extendAt time.Time) {
	l.expiry = expiry
	l.Message.SetDeadline(l.getEndTime())
	if expiry.Before(l.deadline) {
		t.scheduleCheck(l, extendAt)
	} else {
		t.scheduleCheck(l, l.deadline)
	}
}

// scheduleCheck sets when the scheduler next processes l. The caller holds the lock.
func (t *Table) scheduleCheck(l *Lease, checkAt time.Time) {
	t.schedule.setCheckTime(l, checkAt)
	if t.nextCheckAt.IsZero() || checkAt.Before(t.nextCheckAt) {
		t.nextCheckAt = checkAt
		wakeup.Send(t.scheduleChanged)
	}
}

func (t *Table) runScheduler(ctx context.Context) {
	var deadline timer.Deadline
	for {
		select {
		case <-deadline.ResetTo(t.processDueLeases()):
		case <-t.scheduleChanged:
		case <-ctx.Done():
			return
		}
	}
}

// processDueLeases extends the leases that are near their end, and marks those past it as lost. It returns the time
// of the next check, or zero if there is no lease.
func (t *Table) processDueLeases() (nextCheckAt time.Time) {
	var expired, overMaxLease, toExtend []*Lease
	now, flushDeletes := time.Now(), false
	t.mu.Lock()
	for l := t.schedule.getEarliest(); l != nil; l = t.schedule.getEarliest() {
		endTime := l.getEndTime()
		// Leases that are nearly due fill the last batch of extensions.
		maxAdvance := endTime.Sub(l.checkAt) / 4
		if l.hasLongTimeout && l.checkAt.Before(endTime) {
			maxAdvance = max(maxAdvance, suspendedExtension/2)
		}
		fillsBatch := len(toExtend)%t.ChangeBatchSize != 0 && l.checkAt.Sub(now) <= maxAdvance
		if l.checkAt.After(now) && !fillsBatch {
			nextCheckAt = l.checkAt
			break
		}
		flushDeletes = flushDeletes || l.state == stateDeleting
		switch {
		case now.Before(endTime):
			t.scheduleCheck(l, endTime)
			if !l.isInBatcher {
				l.isInBatcher = true
				toExtend = append(toExtend, l)
			}
		case now.Before(l.expiry) || !l.expiry.Before(l.deadline):
			t.schedule.remove(l)
			overMaxLease = append(overMaxLease, l)
		default:
			t.schedule.remove(l)
			l.isInvalid = true
			expired = append(expired, l)
		}
	}
	t.nextCheckAt = nextCheckAt
	t.mu.Unlock()

	if flushDeletes {
		t.deletes.Flush()
	}
	if toExtend != nil {
		t.changes.Add(toExtend...)
	}
	for _, l := range expired {
		t.markLost(l, errExpired)
	}
	for _, l := range overMaxLease {
		t.markLost(l, errMaxLease)
	}
	return nextCheckAt
}

// markLost cancels the callbacks that process l's message. The caller does not hold the lock.
func (t *Table) markLost(l *Lease, cause error) {
	t.mu.Lock()
	isProcessing := l.state == stateProcessing
	t.mu.Unlock()
	if !isProcessing {
		return
	}
	t.Counters.Lost.Add(1)
	t.Reporter.LogFailure(opChange, "a message's lease was lost, so it will be delivered again", cause, "message", l.MessageID)
	if errors.Is(cause, errMaxLease) {
		l.Message.TimeOut(cause)
	} else {
		l.Message.Revoke(cause)
	}
}
