package simtest_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stream"
)

const (
	defaultDrainTimeout = 25 * time.Second
	maxDrainOverrun     = 4 * time.Second // how long Run may take past its drain timeout
	maxWaitTime         = 20 * time.Second
	defaultMaxInFlight  = 10_000
)

// consumer is one instance of a consumer process, from start to exit, with its own random graph.
type consumer struct {
	*simulation
	name            string
	index           int          // which all instances of one consumer share
	graphRandom     randomSource // used only while the graph is built
	pipeline        *stream.Pipeline
	isComplete      *completionCheck // from the source onward
	graph           []string
	stages          []*stage
	pipelineChain   interceptorChain
	steps           int                     // how many more operators may be added to the graph
	beforeRun       []func()                // called after the graph is built
	backgroundTasks []func(context.Context) // run concurrently with the pipeline, until Run returns

	willStop            bool // it will be stopped, so it may use operators that never empty the queue
	stopAfter           time.Duration
	drain               time.Duration
	maxInFlight         int
	mayRunAgain         bool // the stages that are added from now on follow a batch or a FlatMap, at which a retry can re-enter
	unordered           bool // it splits FIFO runs, whose parts are unordered
	hasOverflow         bool
	leaks               bool          // a stage leaks an item, which can delay a drain
	endsUnobserved      bool          // it may stop, or give up leases, at a time that the simulation does not see
	breakerCooldown     time.Duration // if it has a Breaker
	cooldownStart       time.Duration // see allowCooldown
	mayExceedDrain      bool          // a callback has waited for its Timeout
	hasFinalReceive     bool          // it has received a message that a drain must finish
	takeCounts          []int
	secondaryDeliveries []*delivery

	drainStartedAt, endedAt time.Time
}

func newConsumer(sim *simulation, consumerIndex, instance int) *consumer {
	d := newRandomSource(sim.seed, uint64(2+consumerIndex+instance*sim.Consumers))
	c := &consumer{
		simulation: sim, name: fmt.Sprintf("consumer %d.%d", consumerIndex, instance), index: consumerIndex, graphRandom: d, isComplete: new(completionCheck),
		steps: d.IntN(8), drain: defaultDrainTimeout, maxInFlight: pick(d, defaultMaxInFlight, 1, 4, 15, 15, 25, 25, 25),
	}
	sim.mu.Lock()
	defer sim.mu.Unlock()
	sim.consumerInstances = append(sim.consumerInstances, c)
	if c.willStop = instance < sim.Stops && !d.oneIn(4); c.willStop {
		c.stopAfter = d.pickDuration(pick(d, 4*sim.Latency+sim.MaxCallTime, 10*(sim.Latency+sim.MaxCallTime), time.Second, 2*sim.Visibility+sim.Outage.Duration))
		if c.mayAbandonLeases() && d.oneIn(5) { // too short for the polls, which are abandoned
			c.drain, sim.mayReleaseFinal = 2*time.Second, true
		}
		c.describe("stop(after %v, drain %v)", c.stopAfter, c.drain)
	}
	opts := []stream.Option{stream.Logger(slog.New(slog.DiscardHandler)), stream.DrainTimeout(c.drain)}
	if sim.Bound > 0 {
		opts = append(opts, engine.SuspensionBoundSetting.NewOption(sim.Bound))
	}
	if interceptors := c.pickPipelineInterceptors(); len(interceptors) > 0 {
		opts = append(opts, stream.Intercept(interceptors...))
	}
	c.pipeline = stream.New(opts...)
	c.build()
	if c.endsUnobserved {
		sim.mayReleaseFinal = true
		sim.disturbAll(sampleInterval)
	}
	sim.logEvent("%s starts", c.name)
	return c
}

// mayAbandonLeases reports whether the graph may use options that increment a receive count without a failure.
func (c *consumer) mayAbandonLeases() bool { return c.willStop && c.Model == randomFailures }

// recordDrainStart records the earliest time at which the consumer may begin to release messages. The stop
// at the end of a seed does not count.
func (c *consumer) recordDrainStart() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.drainStartedAt.IsZero() && c.ctx.Err() == nil {
		c.drainStartedAt = time.Now()
		c.disturbAll(sampleInterval)
		c.logEvent("%s may drain", c.name)
	}
}

func (c *consumer) describe(format string, args ...any) {
	c.graph = append(c.graph, fmt.Sprintf(format, args...))
}

func (c *consumer) pickSourceOptions() []sqs.SourceOption {
	d := c.graphRandom
	opts := []sqs.SourceOption{sqs.MaxInFlight(c.maxInFlight), sqs.OnDelete(c.checkDeleteResult)}
	c.describe("MaxInFlight(%d)", c.maxInFlight)
	add := func(enabled bool, name string, o sqs.SourceOption) bool {
		if enabled {
			c.describe("%s", name)
			opts = append(opts, o)
		}
		return enabled
	}
	size := 1 + d.IntN(9)
	add(d.oneIn(5), fmt.Sprintf("ReceiveSize(%d)", size), sqs.ReceiveSize(size))
	add(d.oneIn(8), fmt.Sprintf("Prefetch(%d)", size), sqs.Prefetch(size))
	add(d.oneIn(8), fmt.Sprintf("MaxBytes(%d)", 4*size), sqs.MaxBytes(4*size))
	add(d.oneIn(8), fmt.Sprintf("DeleteBatch(%d, 1s)", size), sqs.DeleteBatch(size, time.Second))
	add(d.oneIn(8), "WaitTime(5s)", sqs.WaitTime(5*time.Second))
	if !add(c.Immediate, "Immediately", sqs.Redeliver(sqs.Immediately())) {
		add(d.oneIn(3), "Exponential", sqs.Redeliver(sqs.Exponential(time.Second, maxBackoff)))
	}
	if c.mayAbandonLeases() {
		endsWhenEmpty := add(d.oneIn(8), "UntilEmpty", sqs.UntilEmpty())
		c.mayReleaseFinal = add(d.oneIn(8), "AbandonPolls", sqs.AbandonPolls()) || c.mayReleaseFinal
		c.endsUnobserved = add(d.oneIn(8), "MaxLease(1.5s)", sqs.MaxLease(1500*time.Millisecond)) || endsWhenEmpty
	}
	return opts
}

// toPart returns the part for a message that the source has emitted.
func (c *consumer) toPart(m sqs.Message) part {
	held := 0
	if c.maxInFlight < defaultMaxInFlight {
		held = c.pipeline.Snapshot().Stages[0].Holding
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if held > 0 {
		c.checkInFlight(held)
	}
	return part{delivery: c.findOrAddDelivery(m)}
}

// beginPass is toPart for the stage after the source, which sees a delivery again if its source repeats it.
func (c *consumer) beginPass(_ context.Context, m sqs.Message) (part, error) {
	p := c.toPart(m)
	c.mu.Lock()
	defer c.mu.Unlock()
	p.passCount++
	c.logPartEvent([]part{p}, "%s emits %v: receive %d, pass %d", c.name, p, p.receiveCount, p.passCount)
	// A message is also retried locally if another in its batch has lost its lease.
	if p.passCount > 1 && len(p.redeliveryPeriods) == 0 && !c.hasOverflow {
		c.reportMessageViolation("once", p.message, "%s emitted message %d again, though nothing had failed", c.name, p.id)
	}
	if p.passCount == maxPasses {
		c.reportMessageViolation("livelock", p.message, "%s emitted message %d %d times", c.name, p.id, p.passCount)
		c.abort()
	}
	return p, nil
}

func (c *consumer) findOrAddDelivery(m sqs.Message) *delivery {
	msg := c.findMessage(m.Body)
	for _, d := range msg.deliveries {
		if d.owner == c && d.receiveCount == m.ReceiveCount {
			return d
		}
	}
	d := &delivery{message: msg, owner: c, receiveCount: m.ReceiveCount}
	if msg.duplicated && c.MaxReceives > 0 { // its second copy can move it to the dead-letter queue, which ends the lease of its batch
		c.disturbAll(c.Visibility)
	}
	c.hasFinalReceive = c.hasFinalReceive || c.MaxReceives > 0 && m.ReceiveCount >= c.MaxReceives
	if msg.deliveries = append(msg.deliveries, d); m.ReceiveCount > 1 {
		c.applyExemptions() // their length depends on the receive count
	}
	return d
}

// checkDeleteResult is the source's OnDelete hook.
func (c *consumer) checkDeleteResult(m sqs.Message, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	d := c.findOrAddDelivery(m)
	if d.settleCount++; d.settleCount > 1 {
		c.reportMessageViolation("once", d.message, "%s deleted message %d twice", c.name, d.id)
	}
	if !d.isFinished() && !c.isDeadLettered(d.message) {
		c.reportMessageViolation("loss", d.message, "%s tried to delete message %d, whose callbacks had not all succeeded", c.name, d.id)
	}
	// A superseded handle deletes nothing, and SQS doesn't say so.
	current := func(r sqstest.Record) bool { return r.ID == m.ID && r.ReceiveCount == m.ReceiveCount }
	if err == nil && !d.deleted && slices.ContainsFunc(c.in.Messages(), current) {
		c.reportMessageViolation("delete", d.message, "%s reported message %d as deleted, but it is still on the queue", c.name, d.id)
	}
}

func (c *consumer) run(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if c.willStop {
		defer time.AfterFunc(c.stopAfter, stop).Stop()
	}
	for _, f := range c.beforeRun {
		f()
	}
	taskContext, cancelTasks := context.WithCancel(context.Background())
	var backgroundTasks sync.WaitGroup
	for _, task := range c.backgroundTasks {
		backgroundTasks.Go(func() { task(taskContext) })
	}
	backgroundTasks.Go(func() {
		<-ctx.Done()
		c.recordDrainStart()
		if sleep(taskContext, c.drain+maxDrainOverrun+time.Millisecond) == nil {
			c.reportViolation("end", "%s is still running, past its drain timeout", c.name)
		}
	})
	err := c.pipeline.Run(ctx)
	cancelTasks()
	stop()
	backgroundTasks.Wait()
	c.logEvent("%s ended: %v", c.name, err)
	c.checkAfterExit(err)
}

func (c *consumer) checkAfterExit(err error) {
	source := c.pipeline.Snapshot().Stages[0]
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endedAt = time.Now()
	if c.ctx.Err() == nil {
		c.disturbAll(restartDelay)
	}
	if c.mayAbandonLeases() { // SQS can still deliver to a poll that was abandoned
		c.disturbAll(maxWaitTime)
	}
	if err != nil && !c.isExpectedError(err) {
		c.reportViolation("end", "%s ended with %v", c.name, err)
	}
	if bytes := source.Counters["held_bytes"]; source.Holding != 0 || bytes != 0 {
		c.reportViolation("once", "%s ended holding %d leases, of %d bytes", c.name, source.Holding, bytes)
	}
	for _, d := range c.secondaryDeliveries {
		if d.settleCount != 1 {
			c.reportViolation("once", "%s settled message %d of its second source %d times", c.name, d.id, d.settleCount)
		}
	}
}

func (c *consumer) isExpectedError(err error) bool {
	switch text := err.Error(); {
	case strings.Contains(text, "abandoned"): // every simulated callback returns when its context is canceled
		return false
	case errors.Is(err, stream.ErrDrainTimeout):
		waitsAtBreaker := c.hasFinalReceive && c.breakerCooldown > 0 && c.cooldownStart > 0
		return c.drain < defaultDrainTimeout || waitsAtBreaker || c.leaks || c.mayExceedDrain || c.remaining.SlowCalls < c.SlowCalls || c.Faults == allFaults
	default:
		return errors.Is(err, errFatal) || c.Faults == allFaults && strings.Contains(text, "AccessDenied")
	}
}

// secondarySource is a second broker that checks the outcome of each message. It never redelivers.
type secondarySource struct {
	*consumer
	responsesLeft int
	isComplete    *completionCheck
}

func (s *secondarySource) Receive(ctx context.Context) (response []stream.Delivery[part], _ error) {
	if s.responsesLeft--; s.responsesLeft < 0 {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for range 4 {
		d := &delivery{message: &message{id: s.Messages + len(s.secondaryDeliveries), key: s.random.IntN(s.Keys)}, owner: s.consumer}
		s.secondaryDeliveries, s.secondaryMessages = append(s.secondaryDeliveries, d), append(s.secondaryMessages, d.message)
		response = append(response, stream.Delivery[part]{Value: part{delivery: d}, Settle: func(o stream.Outcome) {
			s.mu.Lock()
			defer s.mu.Unlock()
			d.deleted = true
			if d.settleCount++; o.Status == stream.Done && !(*s.isComplete)(part{delivery: d}) {
				s.reportMessageViolation("loss", d.message, "%s acknowledged message %d of its second source unfinished", s.name, d.id)
			}
		}})
	}
	return response, nil
}
