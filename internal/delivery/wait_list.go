package delivery

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/failure"
	"github.com/sluice/sluice/internal/suspension"
	"github.com/sluice/sluice/internal/timer"
	"github.com/sluice/sluice/internal/wakeup"
)

const (
	// scanTimePerItem, times the number of items in a list, is the least time between two scans of that list. Scans thus take a
	// fixed share of the CPU, however often something changes.
	scanTimePerItem = 100 * time.Microsecond
	// probeTimeout is how long a probe that hangs delays the next one.
	probeTimeout = 10 * time.Minute
	// suspensionLogInterval spaces the log records about a stage's suspended messages.
	suspensionLogInterval = time.Minute
)

// waitList is the suspended items of one stage. A goroutine of that stage scans it while it is not empty.
type waitList struct {
	waiting       []*retry
	isScanning    bool
	awaitsSuccess bool // a success would change an item's schedule
	loggedAt      time.Time
	hasLogged     bool // since no item was suspended
	hiddenCount   int  // messages, since then too
	maxHideDelay  time.Duration
	resumeSources func() // not nil while the local sources are paused at the bound
}

// wait adds the item to its retrier's list.
func (t *retry) wait(reason reason) {
	r := t.retrier
	if t.activate(reason); t.tenant != nil {
		t.tenant.Pause()
	}
	r.waiting = append(r.waiting, t)
	if r.wake(); r.isScanning {
		return
	}
	if r.isScanning = r.stage.Activity.Go(r.runScans, nil); !r.isScanning {
		r.waiting = nil
		t.cancel()
		t.input.RemoveHold(true)
	}
}

func (r *Retrier) wake() { wakeup.Send(r.signal) }

// wakeRetriers has every stage of p scan its suspended items.
func wakeRetriers(p *engine.Pipeline) {
	state := getRetryState(p)
	state.mu.Lock()
	defer state.unlock()
	for _, r := range state.retriers {
		r.wake()
	}
}

func (r *Retrier) runScans() {
	r.stage.Activity.MarkIdle() // whatever it starts wakes a worker, which represents the stage
	defer r.stage.Activity.MarkBusy()
	var deadline timer.Deadline
	lifecycle := &r.stage.Lifecycle
	draining, abandoned := lifecycle.GetDrainContext().Done(), lifecycle.GetInputContext().Done()
	sleep := func(until time.Time, signal <-chan struct{}) (isStopping bool) {
		select {
		case <-signal:
		case <-deadline.ResetTo(until):
		case <-draining:
			draining, isStopping = nil, true
		case <-abandoned:
			abandoned, isStopping = nil, true
		}
		return isStopping
	}
	for {
		next, itemCount := r.scan()
		if itemCount == 0 {
			return
		}
		earliest := time.Now().Add(time.Duration(itemCount) * scanTimePerItem)
		if !sleep(next, r.signal) && time.Now().Before(earliest) {
			sleep(earliest, nil)
		}
	}
}

// scan acts on the items that are due. It returns when the next one is, and how many still wait.
func (r *Retrier) scan() (next time.Time, itemCount int) {
	r.mu.Lock()
	defer r.unlock()
	type dueItem struct {
		*retry
		act func(*retry)
	}
	var due []dueItem
	s := scanner{Retrier: r, now: time.Now(), canProbe: !engine.HasReadyRetries(r.stage), excessCounts: map[*Source]int{}}
	r.awaitsSuccess = false
	r.waiting = slices.DeleteFunc(r.waiting, func(t *retry) bool {
		act, at := s.schedule(t)
		if at.After(s.now) {
			next = timer.PickEarliest(next, at)
			return false
		}
		due = append(due, dueItem{t, act})
		return true
	})
	for _, item := range due { // after the list is rewritten, since an action can add to it
		item.act(item.retry)
	}
	r.isScanning = len(r.waiting) > 0
	r.limitLocalItems()
	r.logSuspension(s.now)
	return next, len(r.waiting)
}

// scanner caches what the items of one scan have in common.
type scanner struct {
	*Retrier
	now          time.Time
	canProbe     bool
	lastInput    ack.Input
	lastSource   *Source
	conditions   suspension.Conditions
	excessCounts map[*Source]int // the suspended messages beyond each source's bound
}

// schedule returns what happens next to a waiting item, and when.
func (s *scanner) schedule(t *retry) (act func(*retry), at time.Time) {
	lifecycle := &s.stage.Lifecycle
	if lifecycle.IsInputAbandoned() || t.hasUnavailableMessage() {
		return (*retry).cancelWaiting, s.now
	}
	if t.reason == reasonSnooze || t.reason == reasonBackoff {
		return s.scheduleDelay(t)
	}
	if source := t.messages[0].GetSource(); t.input != s.lastInput || source != s.lastSource {
		s.lastInput, s.lastSource, s.conditions = t.input, source, s.getConditions(t, s.now)
		if _, ok := s.excessCounts[source]; !ok {
			s.excessCounts[source] = source.countExcess()
		}
	}
	if t.history.IsBatch && lifecycle.IsDraining() {
		return (*retry).isolate, s.now
	}
	if t.history.IsBatch && (t.isSplitPending || t.pair != nil && t.pair.hasSuccess) {
		return (*retry).isolate, t.history.NotBefore
	}
	if suspension.ShouldShed(&t.history, s.conditions) && s.excessCounts[s.lastSource] > 0 {
		s.excessCounts[s.lastSource] -= len(t.messages)
		return func(t *retry) { t.apply(suspension.Hide) }, s.now
	}
	s.conditions.Tenant = t.health.Health
	s.awaitsSuccess = s.awaitsSuccess || t.health.SuccessCount == t.history.SuccessCount || t.tenant != nil
	probeAt := t.health.probeAt
	if !s.canProbe && !probeAt.After(s.now) {
		probeAt = s.now.Add(time.Second)
	}
	action, at := suspension.Schedule(&t.history, s.conditions, probeAt)
	if at.After(s.now) {
		return nil, at
	}
	isUntried := t.failure.isIsolable && !t.history.IsBatch // it is what remains of a batch, and has not failed alone
	switch {
	case action == suspension.Probe:
		t.health.probeAt = s.now.Add(probeTimeout)
	case isUntried && (action == suspension.CountNow || action == suspension.Hide && !lifecycle.IsDraining()):
		action = suspension.Retry
	case action == suspension.CountNow && t.history.IsBatch: // it can be held no longer
		action, t.history.IsProtected = suspension.Split, false
	}
	return func(t *retry) { t.apply(action) }, at
}

// scheduleDelay is schedule for an item that only waits for some time.
func (s *scanner) scheduleDelay(t *retry) (act func(*retry), at time.Time) {
	origin, dueAt := ack.GetOrigin(t.item.Handle), t.history.NotBefore
	if t.reason == reasonSnooze {
		dueAt = t.failure.DueAt
	}
	switch holdUntil := t.history.HoldUntil; {
	case s.stage.Lifecycle.IsDraining() && (!origin.FromLocal || !origin.MustFinishOnDrain),
		t.reason == reasonSnooze && t.canDefer() && s.isEnding(t):
		return (*retry).cancelWaiting, s.now
	case t.reason == reasonSnooze && !holdUntil.IsZero() && holdUntil.Before(dueAt):
		return (*retry).cancelWaiting, holdUntil // its source fails it
	}
	return (*retry).start, dueAt
}

func (t *retry) cancelWaiting() {
	t.cancel()
	t.input.RemoveHold(true)
}

// limitLocalItems pauses the local sources while the bound is reached, since nothing else limits their snoozed items.
func (r *Retrier) limitLocalItems() {
	isAtBound := r.stage.Properties.FromLocal && r.suspendedCount[reasonSnooze] >= r.stage.Pipeline.SuspensionBound && r.isScanning
	if isAtBound && r.resumeSources == nil {
		r.resumeSources = engine.PauseSources(r.stage, "a later stage has as many snoozed items as it may")
	} else if !isAtBound && r.resumeSources != nil {
		r.resumeSources()
		r.resumeSources = nil
	}
}

// logSuspension is silent about the isolation of a batch in a healthy stage, which is routine.
func (r *Retrier) logSuspension(now time.Time) {
	outageCount, isolationCount := r.suspendedCount[reasonOutage], r.suspendedCount[reasonIsolation]
	if outageCount == 0 && (isolationCount == 0 || r.health.IsHealthy()) || now.Sub(r.loggedAt) < suspensionLogInterval {
		return
	}
	streak, _ := r.health.GetStreak()
	attrs := append(failure.BuildLogAttrs(r.lastErr), string(reasonOutage), outageCount, string(reasonIsolation), isolationCount, "failures_in_a_row", streak)
	r.loggedAt, r.hasLogged = now, true
	r.afterUnlock = append(r.afterUnlock, func() {
		r.stage.GetLogger().Warn("messages are suspended: their failures do not count until other messages succeed", attrs...)
	})
}

// logResumption reports the end of the suspensions, and the messages that have ended theirs by being hidden.
func (r *Retrier) logResumption() {
	if !r.hasLogged && r.hiddenCount == 0 || r.suspendedCount[reasonOutage]+r.suspendedCount[reasonIsolation] > 0 {
		return
	}
	hiddenCount, maxDelay := r.hiddenCount, r.maxHideDelay
	r.hasLogged, r.hiddenCount, r.maxHideDelay = false, 0, 0
	r.afterUnlock = append(r.afterUnlock, func() {
		if logger := r.stage.GetLogger(); hiddenCount == 0 {
			logger.Info("no message is suspended any more")
		} else {
			logger.Warn("failed messages could not stay suspended, and their broker will redeliver them after a delay", "count", hiddenCount, "max_delay", maxDelay)
		}
	})
}
