package delivery

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/outage"
	"github.com/sluice/sluice/internal/timer"
)

const (
	// minScanInterval keeps the scans of the delayed messages, which take linear time, from running for each of them.
	minScanInterval = 5 * time.Millisecond
	// idleCloseDelay is how long all later stages must be idle, with messages unsettled, before a source at the end of its
	// input concludes that they wait for that end.
	idleCloseDelay = 10 * time.Millisecond
)

// delayState says what a delayed message waits for.
type delayState struct {
	action       action
	stage        *engine.Stage // where it failed
	attemptLimit int           // of the broker or the dead-letter target, whichever is lower; zero if there is none
	dueAt        time.Time
	isProbe      bool
}

// schedule has the message retried, or decided again, after duration. It reports false if the source has stopped.
func (s *Source) schedule(m *Message, delay delayState, duration time.Duration) bool {
	r := m.getRecovery()
	delay.dueAt = time.Now().Add(duration)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed.Load() || s.Stage.Lifecycle.IsDraining() {
		return false
	}
	r.delay = delay
	if delay.action == actionHold {
		s.startHolding(m)
	} else {
		s.stopHolding(r)
	}
	if delay.action == actionIsolate && duration == 0 {
		s.retry(m)
	} else {
		s.delayed = append(s.delayed, m)
		s.wakeScheduler()
	}
	return true
}

// retry queues a local retry. The caller holds the lock.
func (s *Source) retry(m *Message) {
	m.getRecovery().passCount++
	s.enqueue(&s.retries, m)
	s.Stage.Activity.Wake()
}

func (s *Source) wakeScheduler() {
	select {
	case s.schedulerSignal <- struct{}{}:
	default:
	}
}

// scheduler is the goroutine that ends delays, paces probes during an outage, and purges the source's queues.
type scheduler struct {
	source *Source
	probes map[*engine.Stage]*probeState // for each later stage that has an outage
	stages []*engine.Stage

	monitor     *engine.Monitor // nil until the end of the input
	idleVersion uint64
	idleSince   time.Time
}

func newScheduler(s *Source) *scheduler {
	c := &scheduler{source: s, probes: map[*engine.Stage]*probeState{}}
	if s.CanHold {
		c.stages = engine.ListDownstream(s.Stage)
	}
	for _, stage := range c.stages {
		if s.Stage.Pipeline.HasOutageProtection {
			stage.Outage.LowerThreshold(outage.DefaultThreshold)
		}
		stage.Outage.AddListener(s.wakeScheduler)
	}
	return c
}

func (c *scheduler) run() {
	s := c.source
	var (
		deadline timer.Deadline
		nextScan time.Time
	)
	// Whatever the scheduler starts wakes the emitter, which represents the stage.
	s.Stage.Activity.MarkIdle()
	defer s.Stage.Activity.MarkBusy()
	for draining := s.Stage.Lifecycle.GetDrainContext(); draining.Err() == nil; {
		select {
		case <-s.schedulerSignal:
		case <-deadline.ResetTo(nextScan):
		case <-draining.Done():
		}
		if s.needsPurge.Swap(false) {
			s.purge()
		}
		now := time.Now()
		nextScan = timer.PickEarliest(c.scan(now), c.closeIfAwaited(now))
	}
	s.purge()
}

// scan acts on the delayed messages that are due, and returns when to scan again, or zero.
func (c *scheduler) scan(now time.Time) (next time.Time) {
	s := c.source
	var undecided []*Message
	s.mu.Lock()
	c.updateOutages(now)
	next = c.paceIntake(now)
	s.delayed = slices.DeleteFunc(s.delayed, func(m *Message) bool {
		delay := &m.getRecovery().delay
		dueAt, isHeld, isAwaiting := delay.dueAt, delay.action == actionHold, delay.action == actionAwaitOutage
		if isAwaiting {
			dueAt = computeOutageWaitEnd(delay.stage, now)
		}
		switch {
		case (isHeld || isAwaiting) && !m.canHoldAt(now), isAwaiting && !now.Before(dueAt):
			undecided = append(undecided, m)
			return true
		case isHeld:
			dueAt = c.scheduleHeld(m, now)
		}
		if !dueAt.IsZero() && !now.Before(dueAt) {
			s.retry(m)
			return true
		}
		next = timer.PickEarliest(next, dueAt)
		if isHeld {
			next = timer.PickEarliest(next, m.HoldUntil)
		}
		return false
	})
	s.mu.Unlock()
	for _, m := range undecided {
		s.decide(m, ack.Released) // its recorded failures, if any, make that a failure
	}
	if earliest := now.Add(minScanInterval); !next.IsZero() && next.Before(earliest) {
		return earliest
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
	if !areIdle || s.taskCount.Load() > 0 {
		c.idleSince = time.Time{}
		return next
	}
	if c.idleSince.IsZero() || version != c.idleVersion {
		c.idleVersion, c.idleSince = version, now
	}
	if closeAt := c.idleSince.Add(idleCloseDelay); now.Before(closeAt) {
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
		if m.getRecovery().delay.action == actionAwaitOutage {
			s.decide(m, ack.Failed)
		} else {
			s.releaseHead(m)
		}
	}
	if len(successors)+len(heads)+len(delayed) > 0 {
		s.Stage.Activity.Wake()
	}
}

func (s *Source) releaseHead(m *Message) {
	s.Stage.Metrics.Released.Add(1)
	s.report(m, ack.Outcome{Status: ack.Released})
}
