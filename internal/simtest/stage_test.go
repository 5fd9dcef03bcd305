package simtest_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/sluice/sluice/stream"
)

var (
	errFailed       = errors.New("failed by the simulation")
	errFatal        = errors.New("stopped by the simulation")
	errDiscarded    = stream.Discard(errors.New("discarded by the simulation"))
	errHandledCause = errors.New("discarded by OnError")
	errHandled      = stream.Permanent(errHandledCause)
	errCrashed      = errors.New("the callback panicked or exited its goroutine")
)

// result is a set of the ways in which a stage's calls on one part have completed it.
type result uint8

const (
	succeeded result = 1 << iota
	discarded
)

// stage implements one callback: it injects random failures and checks its inputs.
type stage struct {
	*consumer
	name            string
	opts            []stream.Option
	monitors        []*keyMonitor
	workers, busy   int
	manualAck       bool // its items can be released during a call, and the library cannot recover its panics
	namesMembers    bool // it can return Partial
	bisects         bool
	mayRepeat       bool // a retry may include parts that have succeeded
	chain           interceptorChain
	results         map[part]result
	succeededInPass map[part]int

	history stageHistory
}

func (c *consumer) newStage(kind string, monitors []*keyMonitor) *stage {
	s := &stage{consumer: c, name: fmt.Sprint(kind, len(c.graph)), monitors: monitors, workers: pick(c.graphRandom, 1, 1, 3, 16), results: map[part]result{}, succeededInPass: map[part]int{}}
	c.stages, s.mayRepeat = append(c.stages, s), c.mayRunAgain
	s.opts = []stream.Option{stream.Name(s.name), stream.Workers(s.workers)}
	c.describe("%s(%d)", s.name, s.workers)
	return s
}

// wrapCheck returns the completion check of this stage and of the stages downstream.
func (s *stage) wrapCheck(rest completionCheck) completionCheck {
	return func(p part) bool { return s.results[p]&discarded != 0 || s.results[p]&succeeded != 0 && rest(p) }
}

func alwaysComplete(part) bool { return true }

// runCallback simulates one callback on parts. It sleeps, and then either fails all parts or calls body.
func (s *stage) runCallback(ctx context.Context, parts []part, body func() error) error {
	err := errCrashed
	defer func() { s.finishCall(parts, err) }()
	err = s.simulateCall(ctx, parts, body)
	return err
}

func (s *stage) finishCall(parts []part, err error) {
	s.logPartEvent(parts, "%s of %s returns for %v: %v", s.name, s.consumer.name, parts, err)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil && (stream.PartialErrors(err) == nil || s.mayRepeat) { // otherwise only the named members have failed
		s.exemptFailed(parts)
	}
	s.leave(parts)
	s.recordActivity()
	s.running--
	s.busy--
}

func (s *stage) simulateCall(ctx context.Context, parts []part, body func() error) error {
	var duration time.Duration
	s.withLock(func() {
		if s.busy++; s.busy > s.workers {
			s.reportViolation("limit", "%s runs %d callbacks in %s", s.consumer.name, s.busy, s.name)
		}
		s.recordActivity()
		s.running++
		s.enter(parts)
		if s.countActiveChecks(parts[0].message); !s.namesMembers || s.mayRepeat {
			recordCompanions(parts)
		}
		s.checkLeases(parts, "began")
		if duration = s.random.pickDuration(s.MaxCallTime); s.consumeBudget(&s.remaining.SlowCalls, 10) {
			duration = s.random.pickDuration(3 * s.Visibility)
			s.delayAll(duration)
			s.logPartEvent(parts, "%s takes %v over %v", s.name, duration, parts)
		}
	})
	if duration <= s.MaxCallTime {
		time.Sleep(duration)
	} else if err := sleep(ctx, duration); err != nil {
		return err
	} else if ctx.Err() == nil {
		s.withLock(func() { s.checkLeases(parts, "was not canceled while processing") })
	}
	if !s.manualAck {
		s.injectCrash(s.name, parts...)
	}
	if err := s.injectCallError(ctx, parts); err != nil {
		return err
	}
	return body()
}

// processParts is runCallback with a body that only records the success.
func (s *stage) processParts(ctx context.Context, parts []part) error {
	return s.runCallback(ctx, parts, func() error { s.record(succeeded, parts...); return nil })
}

func (s *stage) processPart(ctx context.Context, p part) error { return s.processParts(ctx, []part{p}) }

func (s *stage) checkLeases(parts []part, action string) {
	for _, p := range parts {
		if !s.manualAck && p.isSuperseded() {
			s.reportMessageViolation("lease", p.message, "%s of %s %s %v, whose lease was lost", s.name, s.consumer.name, action, p)
		}
	}
}

func (s *stage) checkOrder(p part) {
	// A retry resumes in the stage that failed. Only a new pass from the source repeats a stage before any batch or FlatMap.
	mayRetry := p.passCount == 0 && len(p.redeliveryPeriods) > 0
	if pass, ok := s.succeededInPass[p]; ok && pass == p.passCount && !mayRetry && (!s.mayRepeat || len(p.redeliveryPeriods) == 0) {
		s.reportMessageViolation("once", p.message, "%s gave %v to %s again after it had succeeded", s.consumer.name, p, s.name)
	}
	if p.isOvertaken && !s.manualAck {
		s.reportMessageViolation("group order", p.message, "%s began %v in %s after its successor", s.consumer.name, p, s.name)
	}
	if p.predecessor == nil || s.unordered || s.mayBeDeleted(p.predecessor) {
		return
	}
	// When the head of a group has failed or was released on its final receive, its successors can run before SQS has moved it.
	isFinal := func(d *delivery) bool { return d.receiveCount == s.MaxReceives }
	if len(p.predecessor.redeliveryPeriods) > 0 && slices.ContainsFunc(p.predecessor.deliveries, isFinal) {
		p.predecessor.isOvertaken = true
		return
	}
	s.reportMessageViolation("group order", p.message, "%s began %v in %s before %d was finished", s.consumer.name, p, s.name, p.predecessor.id)
}

func (s *stage) enter(parts []part) {
	for _, p := range parts {
		s.checkOrder(p)
		for _, g := range s.monitors {
			g.enter(s, p)
		}
	}
}

func (s *stage) leave(parts []part) {
	for _, p := range parts {
		for _, g := range s.monitors {
			g.leave(p)
		}
	}
}

func (s *stage) record(r result, parts ...part) {
	s.withLock(func() {
		for _, p := range parts {
			s.results[p] |= r
			if r == succeeded {
				s.succeededInPass[p], s.history.successTimes = p.passCount, append(s.history.successTimes, time.Now())
			}
		}
	})
}

// shouldFail consumes one of the remaining failures with probability 1/oneIn.
func (sim *simulation) shouldFail(oneIn int) (failed bool) {
	sim.withLock(func() { failed = sim.consumeBudget(&sim.remaining.Failures, oneIn) })
	return failed
}

func (sim *simulation) pickInt(n int) (choice int) {
	sim.withLock(func() { choice = sim.random.IntN(n) })
	return choice
}

// injectCrash may panic or exit the goroutine, which fails parts.
func (c *consumer) injectCrash(stageName string, parts ...part) {
	if !c.shouldFail(40) {
		return
	}
	c.withLock(func() { c.exemptFailed(parts) })
	if c.pickInt(2) == 0 {
		c.logEvent("%s panics", stageName)
		panic(errFailed)
	}
	c.logEvent("%s exits its goroutine", stageName)
	runtime.Goexit()
}

// injectRandomError randomly returns an error for parts, and records the parts that the error discards.
func (s *stage) injectRandomError(parts []part) (err error) {
	if !s.shouldFail(10) {
		return nil
	}
	switch choice := s.pickInt(14); {
	case choice < 2:
		err = errDiscarded
		s.record(discarded, parts...)
	case choice < 4:
		err = stream.Permanent(errFailed)
	case choice == 4 && s.Immediate:
		err = stream.RetryAfter(errFailed, 0)
	case choice == 4:
		err = stream.RetryAfter(errFailed, 3*time.Second)
	case choice == 12:
		err = stream.Snooze(2 * time.Second)
	case choice == 13:
		err = stream.Snooze(maxSnooze)
	case choice == 5 && s.Stops > 0:
		err = stream.Fatal(errFatal)
		s.withLock(func() {
			s.endsUnobserved = true
			s.disturbAll(sampleInterval)
		})
	case choice > 8 && s.hasErrorHandler():
		err = errHandled
		if areOfOneMessage(parts) { // the handler is called only for a message's own failure
			s.record(discarded, parts...)
		}
	default:
		err = errFailed
	}
	return err
}
