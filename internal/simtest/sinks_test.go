package simtest_test

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func (c *consumer) addSink(in branch) {
	if c.PoisonCount > 0 && c.graphRandom.oneIn(2) { // a batch exposes valid messages to the poison
		c.addBatchSink(in)
		return
	}
	pick(c.graphRandom, c.addAckSink, c.addBatchSink, c.addBatchSink, c.addRunSink, c.addQueueSink, c.addChannelSink, c.addTwoSinks)(in)
}

func (c *consumer) newSink(kind string, in branch) *stage {
	s := c.newStage(kind, in.monitors).addInterceptors()
	*in.isComplete = s.wrapCheck(alwaysComplete)
	return s
}

func (c *consumer) addAckSink(in branch) {
	s := c.newSink("AckSink", in)
	stages.AckSink(in.Stream, s.processPart, s.opts...)
}

func (c *consumer) addQueueSink(in branch) {
	s := c.newStage("Encode", in.monitors).addInterceptors()
	*in.isComplete = s.wrapCheck(func(p part) bool { return c.out.containsBody(p.String()) })
	// A FIFO sink sends the many parts of one group in sequence, which is no stall.
	recordSend := func(ctx context.Context, _ stream.Info, next func(context.Context) error) error {
		c.withLock(c.recordActivity)
		err := next(ctx)
		if err != nil { // by a fault of the emulator
			c.withLock(func() {
				c.exemptFailed(mapSlice(stream.Origins[sqs.Message](ctx), func(m sqs.Message) part { return part{delivery: c.findOrAddDelivery(m)} }))
			})
		}
		return err
	}
	c.describe("sqs.Sink(%s)", c.out.Name())
	c.addKeyFunc(func(p part) int { return p.key })
	sqs.Sink(stages.Map(in.Stream, func(ctx context.Context, p part) (sqs.Outgoing, error) {
		return sqs.Outgoing{Body: p.String(), GroupID: strconv.Itoa(p.key)}, s.processPart(ctx, p)
	}, s.opts...), c.client, c.out.Name(), sqs.Stage(stream.Intercept(recordSend)))
}

func (c *consumer) addRunSink(in branch) {
	g, key := c.newKeyMonitor("GroupRuns", 1, c.pickKeyFunc())
	consumeRuns(c, in.withMonitor(g), ordering.GroupRuns(in.Stream, key, pick(c.graphRandom, 2, 10), c.pickQueueOptions()...), identity)
}

// consumeRuns consumes runs, or batches of runs, in a sink that processes each run until a member fails.
func consumeRuns[T any](c *consumer, in branch, runs stream.Stream[[]T], toPart func(T) part) {
	var s *stage
	consume := func(ctx context.Context, batch [][]T, report func(map[int]error) error) error {
		runs := mapSlice(batch, func(run []T) []part { return mapSlice(run, toPart) })
		heads, attempted := mapSlice(runs, func(run []part) part { return run[0] }), false
		err := s.runCallback(ctx, heads, func() error { attempted = true; return report(s.processRuns(ctx, runs)) })
		if err != nil && !attempted {
			s.withLock(func() { s.exemptFailed(slices.Concat(runs...)) })
		}
		isHandled := errors.Is(err, errHandledCause) && s.hasErrorHandler() && areOfOneMessage(slices.Concat(runs...))
		if !attempted && (isHandled || errors.Is(err, errDiscarded)) {
			for _, run := range runs {
				s.record(discarded, run...)
			}
		}
		return err
	}
	if c.graphRandom.oneIn(2) {
		s = c.newSink("RunSink", in)
		s.namesMembers = true
		stages.AckSink(runs, func(ctx context.Context, run []T) error {
			return consume(ctx, [][]T{run}, func(errs map[int]error) error { return errs[0] })
		}, s.opts...)
		return
	}
	batches := addBatch(c, runs, func(run []T) int { return len(run) }, func(run []T) []part { return mapSlice(run, toPart) })
	s = c.newSink("RunsSink", in)
	s.namesMembers = true
	stages.AckSink(batches, func(ctx context.Context, batch [][]T) error { return consume(ctx, batch, stream.Partial) }, s.opts...)
}

// processRuns processes each run until a member fails. The keyMonitors track only the first member of a run.
func (s *stage) processRuns(ctx context.Context, runs [][]part) map[int]error {
	errs := map[int]error{}
	for r, run := range runs {
		for i := 0; i < len(run) && errs[r] == nil; i++ {
			s.withLock(func() { s.checkOrder(run[i]) })
			errs[r] = stream.Partial(map[int]error{i: s.processMember(ctx, run[i])})
		}
	}
	return errs
}
