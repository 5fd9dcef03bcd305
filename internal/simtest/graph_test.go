package simtest_test

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// branch is a stream under construction, with the monitors of the keyed stages upstream of it. The code that
// consumes the stream sets isComplete.
type branch struct {
	stream.Stream[part]
	monitors    []*keyMonitor
	teeBranches []*teeBranch // the outputs of the Tees that it is inside
	isComplete  *completionCheck
}

// withStream returns the branch after a stage that adds no completion condition.
func (l branch) withStream(out stream.Stream[part]) branch {
	l.Stream = out
	return l
}

// withStage returns the branch after a stage whose completion check wraps the downstream check.
func (l branch) withStage(out stream.Stream[part], wrapCheck func(rest completionCheck) completionCheck) branch {
	rest := new(completionCheck)
	*l.isComplete = wrapCheck(func(p part) bool { return (*rest)(p) })
	l.Stream, l.isComplete = out, rest
	return l
}

func (l branch) withMonitor(g *keyMonitor) branch {
	l.monitors = append(slices.Clip(l.monitors), g)
	return l
}

func (c *consumer) build() {
	d, in := c.graphRandom, branch{isComplete: c.isComplete}
	switch d.IntN(10) {
	case 0:
		runs := sqs.SourceRuns(c.pipeline, c.client, c.in.Name(), c.pickSourceOptions()...)
		c.describe("SourceRuns")
		consumeRuns(c, in, runs, c.toPart)
		return
	case 1:
		runs := sqs.SourceRuns(c.pipeline, c.client, c.in.Name(), c.pickSourceOptions()...)
		c.describe("SourceRuns")
		c.unordered = true
		in = addFlatten(c, in, runs, c.toPart)
	default:
		messages := sqs.Source(c.pipeline, c.client, c.in.URL(), c.pickSourceOptions()...)
		c.describe("Source")
		in.Stream = stages.Map(messages, c.beginPass)
	}
	if c.Model == randomFailures && d.oneIn(4) {
		c.describe("Merge(FromSource)")
		// Its messages have no order to keep, which grouping them by their own ids declares.
		secondary := ordering.GroupBy(stream.FromSource(c.pipeline, &secondarySource{c, 1 + d.IntN(3), in.isComplete}), func(p part) int { return p.id })
		in = in.withStream(stages.Merge(in.Stream, secondary))
	}
	if d.oneIn(15) {
		c.pauseAtRandom(in)
	}
	c.addSink(c.addOperators(in, c.steps))
}

func (c *consumer) pauseAtRandom(in branch) {
	after, length := c.graphRandom.pickDuration(10*(c.Latency+c.MaxCallTime)), c.graphRandom.pickDuration(2*c.Visibility)
	c.describe("Pause(after %v, for %v)", after, length)
	c.backgroundTasks = append(c.backgroundTasks, func(ctx context.Context) {
		if sleep(ctx, after) == nil {
			c.withLock(func() { c.delayAll(length) })
			in.Pause()
			_ = sleep(ctx, length)
			in.Resume()
		}
	})
}

// operators lists each operator as many times as its weight.
var operators []func(*consumer, branch) branch

// init assigns operators, because addDiamond refers to that variable.
func init() {
	operators = append(operators, (*consumer).addMap, (*consumer).addMap, (*consumer).addFilter, (*consumer).addFlatMap,
		(*consumer).addKeyLimit, (*consumer).addKeyLimit, (*consumer).addDedup, (*consumer).addThrottle, (*consumer).addVia,
		(*consumer).addBatchAndFlatten, (*consumer).addBatchAndFlatten, (*consumer).addDiamond, (*consumer).addDiamond, (*consumer).addTake,
		(*consumer).addFairBy)
}

// addOperators appends at most steps random operators.
func (c *consumer) addOperators(in branch, steps int) branch {
	for ; steps > 0 && c.steps > 0; steps-- {
		c.steps--
		in = pick(c.graphRandom, operators...)(c, in)
	}
	return in
}

func (c *consumer) addMap(in branch) branch {
	kind, operator := "Map", stages.Map[part, part]
	if c.graphRandom.oneIn(3) {
		kind, operator = "OrderedMap", ordering.Map[part, part]
	}
	s := c.newStage(kind, in.monitors).addInterceptors()
	return in.withStage(operator(in.Stream, func(ctx context.Context, p part) (part, error) { return p, s.processPart(ctx, p) }, s.opts...), s.wrapCheck)
}

func (c *consumer) addFilter(in branch) branch {
	c.describe("Filter")
	rejected := c.graphRandom.IntN(4)
	out := stages.Filter(in.Stream, func(p part) bool { c.injectCrash("Filter", p); return p.id%4 != rejected })
	return in.withStage(out, func(rest completionCheck) completionCheck {
		return func(p part) bool { return p.id%4 == rejected || rest(p) }
	})
}

func (c *consumer) addFlatMap(in branch) branch {
	c.mayRunAgain = true
	s := c.newStage("FlatMap", in.monitors).addInterceptors()
	children := func(p part) (all []part) {
		for i := range (p.id + 2) % 4 {
			all = append(all, p.child(s.name, i))
		}
		return all
	}
	out := stages.FlatMap(in.Stream, func(ctx context.Context, p part, emit func(part) error) error {
		return s.runCallback(ctx, []part{p}, func() error { return s.emitAll(ctx, emit, children(p), p) })
	}, s.opts...)
	return in.withStage(out, func(rest completionCheck) completionCheck {
		return s.wrapCheck(func(p part) bool { return !slices.ContainsFunc(children(p), func(p part) bool { return !rest(p) }) })
	})
}

// emitAll emits children, unless a failure is injected, and records the success of their parents.
func (s *stage) emitAll(ctx context.Context, emit func(part) error, children []part, parents ...part) error {
	s.withLock(func() {
		// As a breaker's probe, this call excludes those of its children for one more cooldown.
		if now := s.getElapsedTime(); s.breakerCooldown > 0 && now < s.allLateUntil && now-s.cooldownStart >= s.breakerCooldown/2 {
			s.allowCooldown()
		}
	})
	for _, child := range children {
		if err := emit(child); err != nil {
			if errors.Is(ctx.Err(), context.DeadlineExceeded) { // backpressure has lasted longer than the Timeout
				s.recordFailure(parents, nil)
			}
			return err
		}
		if s.shouldFail(30) {
			return errFailed
		}
	}
	s.record(succeeded, parents...)
	return nil
}

// addFlatten splits slices into their members with FlatMap, so that the members share one outcome.
func addFlatten[T any](c *consumer, in branch, batches stream.Stream[[]T], toPart func(T) part) branch {
	c.mayRunAgain = true
	s := c.newStage("Flatten", in.monitors).addInterceptors()
	return in.withStage(stages.FlatMap(batches, func(ctx context.Context, values []T, emit func(part) error) error {
		parts := mapSlice(values, toPart)
		return s.runCallback(ctx, parts, func() error { return s.emitAll(ctx, emit, parts, parts...) })
	}, s.opts...), s.wrapCheck)
}

func mapSlice[A, B any](values []A, f func(A) B) (converted []B) {
	for _, v := range values {
		converted = append(converted, f(v))
	}
	return converted
}

func identity(p part) part { return p }

func (c *consumer) pickKeyFunc() func(part) int {
	return pick(c.graphRandom, func(p part) int { return p.key }, func(p part) int { return p.id % 3 })
}

func (c *consumer) pickQueueOptions() (opts []stream.Option) {
	if c.graphRandom.oneIn(2) {
		n := 1 + c.graphRandom.IntN(5)
		c.describe("+Parking(%d)", n)
		opts = append(opts, stream.Parking(n))
	}
	if c.mayAbandonLeases() && c.graphRandom.oneIn(6) {
		c.describe("+Overflow")
		opts, c.hasOverflow, c.endsUnobserved = append(opts, stream.Overflow(time.Second)), true, true
	}
	return opts
}

func (c *consumer) addKeyLimit(in branch) branch {
	if c.graphRandom.oneIn(3) {
		g, key := c.newKeyMonitor("LimitBy", 1+c.graphRandom.IntN(3), c.pickKeyFunc())
		return in.withStream(stages.LimitBy(in.Stream, key, g.limit, c.pickQueueOptions()...)).withMonitor(g)
	}
	g, key := c.newKeyMonitor("GroupBy", 1, c.pickKeyFunc())
	return in.withStream(ordering.GroupBy(in.Stream, key, c.pickQueueOptions()...)).withMonitor(g)
}

func (c *consumer) addFairBy(in branch) branch {
	limit := c.graphRandom.IntN(3)
	c.describe("FairBy(%d)", limit)
	c.hasTenants = true
	getTenant := c.addKeyFunc(c.pickKeyFunc())
	return in.withStream(stages.FairBy(in.Stream, func(p part) int {
		c.injectCrash("FairBy", p)
		c.withLock(func() { c.exemptIfTenantMayBeDown(p, getTenant) })
		return getTenant(p)
	}, stages.TenantLimit(func(int) int { return limit })))
}

func (c *consumer) addDedup(in branch) branch {
	g, key := c.newKeyMonitor("Dedup", 1, func(p part) int { return p.id / 2 })
	out := stages.Dedup(in.Stream, key, pick(c.graphRandom, 2, 1000), pick(c.graphRandom, 10*time.Millisecond, time.Hour), c.pickQueueOptions()...)
	return in.withStage(out, func(rest completionCheck) completionCheck {
		return func(p part) bool {
			ownArrival, arrived := g.arrivals[p]
			for duplicate, a := range g.arrivals {
				if arrived && a.key == ownArrival.key && rest(duplicate) {
					return true
				}
			}
			return false
		}
	}).withMonitor(g)
}

func (c *consumer) addThrottle(in branch) branch {
	rate := pick(c.graphRandom, 200, 5000)
	if c.graphRandom.oneIn(2) {
		c.describe("Throttle(%d)", rate)
		return in.withStream(stages.Throttle(in.Stream, rate, time.Second))
	}
	c.describe("ThrottleBy(%d)", rate)
	return in.withStream(stages.ThrottleBy(in.Stream, c.pickKeyFunc(), rate, time.Second, c.pickQueueOptions()...))
}
