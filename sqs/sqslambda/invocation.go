package sqslambda

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/failure"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

const (
	maxDrainTimeout = 25 * time.Second
	minMargin       = 100 * time.Millisecond
	maxMargin       = time.Second
)

// errOutOfTime marks a stop that the deadline or the end of the invocation's context has caused.
var errOutOfTime = errors.New("the invocation ran out of time")

// computeSchedule divides the time that is left until the deadline. It ends with the drain timeout and two margins: one in which
// canceled callbacks return, and one in which the runtime sends the response.
func computeSchedule(timeLeft time.Duration) (drainTimeout, margin time.Duration) {
	return min(max(timeLeft/5, time.Millisecond), maxDrainTimeout), min(max(timeLeft/20, minMargin), maxMargin)
}

// invocation is the pipeline of one event.
type invocation struct {
	batch    *batch
	pipeline *stream.Pipeline
	source   *broker.Source[sqs.Message]
	messages stream.Stream[sqs.Message]
	// isRunning is set once the pipeline has started, so that any goroutine may halt it.
	isRunning atomic.Bool

	deadline                    time.Time // zero if there is none
	defaultDrainTimeout, margin time.Duration
	reportsItemFailures         bool
}

func newInvocation(ctx context.Context, b *batch, opts []stream.Option, reportsItemFailures bool) *invocation {
	inv := &invocation{batch: b, reportsItemFailures: reportsItemFailures}
	if deadline, ok := ctx.Deadline(); ok {
		inv.deadline = deadline
		inv.defaultDrainTimeout, inv.margin = computeSchedule(time.Until(deadline))
		opts = append([]stream.Option{stream.DrainTimeout(inv.defaultDrainTimeout)}, opts...) // first, so that the user's replaces it
	}
	config := broker.Config{Kind: "sqslambda.Source", Address: b.queueName, IsShortLived: true}
	if b.isFIFO {
		config.Redelivery, config.HasKeys = broker.Ordered, true
	}
	inv.pipeline = stream.New(opts...)
	inv.source, inv.messages = broker.NewSource[sqs.Message](inv.pipeline, config)
	inv.source.GetStage().RunService(func(ctx context.Context, _ <-chan struct{}) {
		inv.isRunning.Store(true)
		b.deliverDue(ctx, inv.source)
	})
	return inv
}

// run builds the graph and runs it. If it stops only for lack of time, its error wraps errOutOfTime.
func (inv *invocation) run(ctx context.Context, build func(stream.Stream[sqs.Message])) error {
	if inv.deadline.IsZero() {
		return inv.runGraph(ctx, build)
	}
	timeLeft, drainTimeout := time.Until(inv.deadline), inv.source.GetDrainTimeout()
	drainAt := inv.deadline.Add(-drainTimeout - 2*inv.margin)
	if !time.Now().Before(drainAt) {
		if drainTimeout > inv.defaultDrainTimeout {
			return fmt.Errorf("option DrainTimeout is %v, which leaves no time for work when the deadline is in %v: "+
				"lower it, remove it, or raise the function's timeout", drainTimeout, timeLeft.Round(time.Millisecond))
		}
		return fmt.Errorf("%w: no message was started, because the deadline was in %v", errOutOfTime, timeLeft.Round(time.Millisecond))
	}
	ctx, startDrain := context.WithCancel(ctx)
	defer startDrain()

	// Run bounds its wait for callbacks, but build and the services of other stages could still outlast the deadline.
	result := make(chan error, 1)
	go func() { result <- inv.runGraph(ctx, build) }()
	var haltTimer <-chan time.Time
	drainTimer, returnTimer := time.After(time.Until(drainAt)), time.After(timeLeft-inv.margin)
	for {
		select {
		case err := <-result:
			return err
		case <-drainTimer:
			if inv.isRunning.Load() && !inv.needsDrain(timeLeft-drainTimeout-2*inv.margin, drainTimeout) {
				haltTimer = time.After(time.Until(drainAt) + drainTimeout)
			} else {
				startDrain()
			}
		case <-haltTimer:
			inv.source.GetStage().HaltWithError(fmt.Errorf("%w: unfinished work was canceled", stream.ErrDrainTimeout))
		case <-returnTimer:
			return fmt.Errorf("%w: code that ignores cancellation is still running", errOutOfTime)
		}
	}
}

// needsDrain reports whether to stop starting messages after workDuration, when drainTimeout is left for work. A drain saves the
// started messages at the cost of the others. That gains nothing if one unfinished message fails the whole batch, or if all of
// them are expected to finish at the rate so far.
func (inv *invocation) needsDrain(workDuration, drainTimeout time.Duration) bool {
	if drainTimeout != inv.defaultDrainTimeout {
		return true // the user has asked for it
	}
	settledCount := inv.batch.countSettled()
	unsettledCount := len(inv.batch.deliveries) - settledCount
	return inv.reportsItemFailures && workDuration*time.Duration(unsettledCount) > drainTimeout*time.Duration(settledCount)
}

func (inv *invocation) runGraph(ctx context.Context, build func(stream.Stream[sqs.Message])) error {
	if err := failure.CatchPanic(func() error { build(inv.messages); return nil }); err != nil {
		inv.source.GetStage().GetLogger().Error("the build function failed", failure.BuildLogAttrs(err)...)
		return fmt.Errorf("the build function failed: %w", err)
	}
	switch err := inv.pipeline.Run(ctx); {
	case errors.Is(err, stream.ErrDrainTimeout):
		return fmt.Errorf("%w: %w", errOutOfTime, err)
	case err == nil && ctx.Err() != nil:
		return errOutOfTime
	default:
		return err
	}
}
