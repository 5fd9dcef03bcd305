package delivery

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/timer"
	"github.com/sluice/sluice/internal/wakeup"
)

// delayState says what a message waits for in its source.
type delayState struct {
	dueAt time.Time
	// failure, if not nil, is what happens to the message at dueAt. Otherwise it passes through the graph again.
	failure *Failure
}

// schedule keeps the message until delay is due. It reports false if the source has stopped.
func (s *Source) schedule(m *Message, delay delayState) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.canRetry() {
		return false
	}
	m.getRecovery().delay = delay
	s.addSuspendedPart(m, +1)
	s.delayed = append(s.delayed, m)
	s.wakeScheduler()
	return true
}

func (s *Source) wakeScheduler() { wakeup.Send(s.schedulerSignal) }

// scheduler is the goroutine that ends delays and pauses, and purges the source's queues.
type scheduler struct {
	source *Source
	// The lists are scanned and purged no sooner than these times, which grow with their lengths.
	scanAt, purgeAt time.Time

	monitor     *engine.Monitor // nil until the end of the input
	idleVersion uint64
	idleSince   time.Time
}

func (c *scheduler) run() {
	s := c.source
	var (
		deadline timer.Deadline
		next     time.Time
	)
	// Whatever the scheduler starts wakes the emitter, which represents the stage.
	s.Stage.Activity.MarkIdle()
	defer s.Stage.Activity.MarkBusy()
	for draining := s.Stage.Lifecycle.GetDrainContext(); draining.Err() == nil; {
		select {
		case <-s.schedulerSignal:
		case <-deadline.ResetTo(next):
		case <-draining.Done():
		}
		now := time.Now()
		next = timer.PickEarliest(timer.PickEarliest(c.purgeIfRequested(now), c.scan(now)), c.closeIfAwaited(now))
	}
	s.purge()
}

// purgeIfRequested returns when a requested purge may run, or zero.
func (c *scheduler) purgeIfRequested(now time.Time) (next time.Time) {
	s := c.source
	if !s.needsPurge.Load() {
		return next
	}
	if now.Before(c.purgeAt) {
		return c.purgeAt
	}
	s.needsPurge.Store(false)
	if s.purge(); s.suspendedCount.Load() > 0 {
		wakeRetriers(s.Stage.Pipeline)
	}
	c.purgeAt = now.Add(time.Duration(s.CountUnsettled()) * scanTimePerItem / 4)
	return next
}

// scan acts on the delayed messages that are due, and returns when to scan again, or zero.
func (c *scheduler) scan(now time.Time) (next time.Time) {
	s := c.source
	var expired []*Message
	s.mu.Lock()
	if s.updateIntake(); s.IsIntakePaused() {
		next = s.intake.PausedUntil
	}
	if now.Before(c.scanAt) {
		s.mu.Unlock()
		return timer.PickEarliest(next, c.scanAt)
	}
	s.delayed = slices.DeleteFunc(s.delayed, func(m *Message) bool {
		r := m.getRecovery()
		if now.Before(r.delay.dueAt) {
			next = timer.PickEarliest(next, r.delay.dueAt)
			return false
		}
		if s.addSuspendedPart(m, -1); r.delay.failure != nil {
			expired = append(expired, m)
			return true
		}
		r.passCount++
		s.enqueue(&s.retries, m)
		s.Stage.Activity.Wake()
		return true
	})
	c.scanAt = now.Add(time.Duration(len(s.delayed)) * scanTimePerItem)
	s.mu.Unlock()
	for _, m := range expired {
		f := m.getRecovery().delay.failure
		f.recordExpiredWait(m.Handle.ID)
		s.decideAttempt(m, f)
	}
	return next
}

// closeIfAwaited closes the source at the end of its input if a later stage seems to hold the unsettled messages until its
// own input ends. It returns when to check again, or zero.
func (c *scheduler) closeIfAwaited(now time.Time) (next time.Time) {
	s := c.source
	if !s.isEnding.Load() || s.unsettledCount.Load() == 0 {
		return next
	}
	if c.monitor == nil {
		c.monitor = engine.NewDownstreamMonitor(s.Stage, s.wakeScheduler)
	}
	version, areIdle := c.monitor.AreAllIdle()
	if !areIdle || s.taskCount.Load() > 0 || s.Redelivery == Never && s.suspendedCount.Load() > 0 {
		c.idleSince = time.Time{}
		return next
	}
	if c.idleSince.IsZero() || version != c.idleVersion {
		c.idleVersion, c.idleSince = version, now
	}
	if closeAt := c.idleSince.Add(engine.IdleCloseDelay); now.Before(closeAt) {
		return closeAt
	}
	if s.closeIfEmpty() {
		s.Stage.Activity.Wake()
	}
	return next
}

// purge releases the queued messages that must not be started. In a drain those are all but the ones on their final
// delivery, since a release would dead-letter them.
func (s *Source) purge() {
	lifecycle := &s.Stage.Lifecycle
	mustRelease := func(m *Message) bool {
		return lifecycle.IsHalted() || lifecycle.IsDraining() && !m.isFinalDelivery() || m.isUnavailable()
	}
	var successors, heads, delayed []*Message
	s.mu.Lock()
	for queue := range s.keys.ListQueues() {
		keptCount := 0
		for keptCount < queue.Len() && !mustRelease(queue.At(keptCount)) {
			keptCount++
		}
		for queue.Len() > keptCount {
			successors = append(successors, s.keys.RemoveLast(queue))
		}
	}
	for _, queue := range []*readyQueue{&s.retries, &s.ready} {
		var kept readyQueue
		for queue.Len() > 0 {
			if m := queue.Pop(); mustRelease(m) {
				heads = append(heads, m)
			} else {
				kept.Push(m)
			}
		}
		*queue = kept
	}
	s.delayed = slices.DeleteFunc(s.delayed, func(m *Message) bool {
		isPurged := lifecycle.IsDraining() || mustRelease(m)
		if isPurged {
			s.addSuspendedPart(m, -1)
			delayed = append(delayed, m)
		}
		return isPurged
	})
	s.mu.Unlock()

	if s.Redelivery == Ordered {
		s.releaseUnstarted(successors)
	} else {
		defer s.releaseUnstarted(successors)
	}
	for _, m := range heads {
		m.Handle.AddWaiting(-1)
		s.releaseHead(m)
	}
	for _, m := range delayed {
		s.releaseHead(m)
	}
	if len(successors)+len(heads)+len(delayed) > 0 {
		s.Stage.Activity.Wake()
	}
}

func (s *Source) releaseHead(m *Message) {
	s.Stage.Metrics.Released.Add(1)
	s.report(m, ack.Outcome{Status: ack.Released})
}
