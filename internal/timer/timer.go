// Package timer implements a timer that an event loop resets to a new deadline on each iteration.
package timer

import "time"

// Deadline is a reusable timer. The zero value is ready to use.
type Deadline struct{ timer *time.Timer }

// ResetTo returns a channel that fires at deadline, or nil if deadline is zero.
func (d *Deadline) ResetTo(deadline time.Time) <-chan time.Time {
	if deadline.IsZero() {
		return nil
	}
	if d.timer == nil {
		d.timer = time.NewTimer(time.Until(deadline))
	} else {
		d.timer.Reset(time.Until(deadline))
	}
	return d.timer.C
}

// PickEarliest returns the earlier of two deadlines, where zero means none.
func PickEarliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
