package engine

import (
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/timer"
)

// Waiter is how a stage with one goroutine waits for input, for a deadline, or for its upstream to become idle. The
// zero value is ready to use.
type Waiter struct {
	deadline     timer.Deadline
	monitor      *upstreamMonitor
	isMonitoring bool // IsUpstreamIdle was called since the last Wait
	recheckAt    time.Time
}

func (w *Waiter) getMonitor(stage *Stage) *upstreamMonitor {
	if w.monitor == nil {
		w.monitor = newUpstreamMonitor(stage)
	}
	return w.monitor
}

// GetPendingAcks returns the counter that the batches of stage must carry for IsUpstreamIdle to be accurate.
func (w *Waiter) GetPendingAcks(stage *Stage) *ack.PendingCounter {
	return &w.getMonitor(stage).pendingAcks
}

// IsUpstreamIdle reports whether nothing can reach stage for now. The next Wait returns when that may have changed.
func (w *Waiter) IsUpstreamIdle(stage *Stage) (isIdle bool) {
	w.isMonitoring = true
	isIdle, w.recheckAt = w.getMonitor(stage).checkIdle()
	return isIdle
}

// IgnoreUpstream keeps the last IsUpstreamIdle from ending the next Wait.
func (w *Waiter) IgnoreUpstream() { w.isMonitoring = false }

// Wait blocks until input arrives, the stage is woken or stopped, or deadline passes. A zero deadline never passes.
func (w *Waiter) Wait(stage *Stage, deadline time.Time) {
	if w.isMonitoring {
		deadline, w.isMonitoring = timer.PickEarliest(deadline, w.recheckAt), false
	} else if w.monitor != nil {
		w.monitor.monitor.isEnabled.Store(false)
	}
	stage.Activity.Wait(w.deadline.ResetTo(deadline))
}
