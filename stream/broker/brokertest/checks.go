package brokertest

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

const (
	workerCount = 8
	keyCount    = 5
	// maxIdleDelay is half the time after which a stage that receives nothing assumes by itself that its source is idle.
	maxIdleDelay = 5 * time.Second
	// shortDrainTimeout is for the check that lets the drain time out.
	shortDrainTimeout = 500 * time.Millisecond
)

var errInjected = errors.New("brokertest: injected failure")

type check[T any] struct {
	name      string
	run       func(*harness[T])
	isSkipped bool
}

func listChecks[T any](config Config) []check[T] {
	return []check[T]{
		{name: "AcknowledgesDoneMessages", run: checkAcknowledgement[T]},
		{name: "KeepsMessageDuringLongJob", run: checkLongJob[T], isSkipped: config.HasFixedLease},
		{name: "ReportsIdleness", run: checkIdleness[T], isSkipped: config.UsesRealTime},
		{name: "RedeliversFailedMessage", run: func(h *harness[T]) { checkRedelivery(h, errInjected) }},
		{name: "RedeliversReleasedMessage", run: func(h *harness[T]) { checkRedelivery(h, stream.ErrReleased) }},
		{name: "KeepsFailingMessageForNextConsumer", run: checkFailingMessage[T]},
		{name: "KeepsKeyOrder", run: checkKeyOrder[T], isSkipped: !config.HasKeys},
		{name: "DrainFinishesStartedWorkAndLosesNothing", run: checkDrain[T]},
		{name: "DrainTimeoutLosesNothing", run: checkDrainTimeout[T]},
		{name: "FatalErrorLosesNothing", run: checkFatalError[T]},
		{name: "StopBeforeStartLosesNothing", run: checkStopBeforeStart[T]},
	}
}

// checkAcknowledgement covers a backlog, messages that arrive later, and a discarded message.
func checkAcknowledgement[T any](h *harness[T]) {
	backlog := h.sendMessages(50, keyCount)
	h.startConsumer(workerCount, func(_ context.Context, r *record, _ int) error {
		if r == backlog[7] {
			return stream.Discard(errInjected)
		}
		return nil
	})
	h.waitUntil("delivered", isDone, backlog...)
	later := h.sendMessages(10, keyCount)
	h.waitUntil("delivered", isDone, later...)
	h.requireAcknowledged(slices.Concat(backlog, later))
}

func checkLongJob[T any](h *harness[T]) {
	records := h.sendMessages(1, 1)
	h.startConsumer(workerCount, func(ctx context.Context, _ *record, _ int) error {
		select {
		case <-time.After(3 * h.config.RedeliveryTime):
			return nil
		case <-ctx.Done():
			h.recordError("a job of three times Config.RedeliveryTime was canceled: %w", context.Cause(ctx))
			return ctx.Err()
		}
	})
	h.waitUntil("done", isDone, records...)
	h.requireAcknowledged(records)
}

// checkIdleness uses a batch that has no timer and cannot fill, so that only the source's flow state gets it emitted.
func checkIdleness[T any](h *harness[T]) {
	type arrival struct {
		value T
		time  time.Time
	}
	records := h.sendMessages(3, keyCount)
	h.startGraph(context.Background(), func(in stream.Stream[T]) {
		arrivals := stages.Map(in, func(_ context.Context, value T) (arrival, error) { return arrival{value, time.Now()}, nil })
		stages.AckSink(stages.Batch(arrivals, 100, 0), func(ctx context.Context, batch []arrival) error {
			if delay := time.Since(batch[len(batch)-1].time); delay > maxIdleDelay {
				h.recordError("a batch waited %v for messages that could not come: report idleness with Source.SetFlow", delay)
			}
			for _, member := range batch {
				_ = h.processValue(ctx, member.value, returnNil) // it returns the handler's result
			}
			return nil
		})
	})
	h.waitUntil("emitted in a batch", isDone, records...)
}

func checkRedelivery[T any](h *harness[T], result error) {
	records := h.sendMessages(10, keyCount)
	h.startConsumer(workerCount, func(_ context.Context, r *record, attempt int) error {
		if r == records[2] && attempt <= 2 {
			return result
		}
		return nil
	})
	h.waitUntil("delivered until it was done", isDone, records...)
	h.requireAcknowledged(records)
}

// checkFailingMessage has later messages complete, which a broker with cumulative acknowledgements must not commit.
func checkFailingMessage[T any](h *harness[T]) {
	records := h.sendMessages(keyCount, keyCount)
	h.startConsumer(workerCount, func(_ context.Context, r *record, _ int) error {
		if r == records[0] {
			return errInjected
		}
		return nil
	})
	h.waitUntil("delivered", isAttempted, records[0])
	h.waitUntil("done while an unrelated message was failing", isDone, records[1:]...)
	h.finishInNextConsumer(records)
}

// checkKeyOrder relies on processValue, which checks the order. It adds uneven jobs, failures and a restart.
func checkKeyOrder[T any](h *harness[T]) {
	records := h.sendMessages(20*keyCount, keyCount)
	handle := func(_ context.Context, r *record, attempt int) error {
		index := slices.Index(records, r)
		time.Sleep(time.Duration(index*7%4) * jobDuration)
		switch {
		case attempt == 1 && index%31 == 0:
			return errInjected
		case attempt == 1 && index%37 == 0:
			return stream.ErrReleased
		}
		return nil
	}
	h.startConsumer(workerCount, handle)
	h.waitUntil("done", isDone, records[len(records)/2])
	h.stopConsumer()
	h.startConsumer(workerCount, handle)
	h.waitUntil("delivered to the next consumer", isDone, records...)
}

// startBlockedConsumer starts a consumer with one worker, and returns when its third callback has called block. The records
// must have one key. The messages that are done then precede all others, so that a cumulative acknowledgement can cover them.
func startBlockedConsumer[T any](h *harness[T], records []*record, block func(context.Context) error, opts ...stream.Option) {
	var (
		callCount atomic.Int64
		isBlocked bool // guarded by h.mu
	)
	h.startConsumer(1, func(ctx context.Context, _ *record, _ int) error {
		if callCount.Add(1) != 3 {
			return nil
		}
		h.update(func() error { isBlocked = true; return nil })
		return block(ctx)
	}, opts...)
	h.waitUntil("delivered", func(*record) bool { return isBlocked }, records[2])
}

func checkDrain[T any](h *harness[T]) {
	records, drainStarted := h.sendMessages(30, 1), make(chan struct{})
	startBlockedConsumer(h, records, func(ctx context.Context) error {
		<-drainStarted
		time.Sleep(50 * jobDuration)
		if ctx.Err() != nil {
			h.recordError("a drain canceled a callback before the drain timeout: %w", context.Cause(ctx))
		}
		return nil
	})
	h.startDrain()
	close(drainStarted)
	h.requireAcknowledged(records)
}

func checkDrainTimeout[T any](h *harness[T]) {
	records := h.sendMessages(30, 1)
	startBlockedConsumer(h, records, func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}, stream.DrainTimeout(shortDrainTimeout))
	h.startDrain()
	h.waitForConsumer(stream.ErrDrainTimeout)
	h.finishInNextConsumer(records)
}

func checkFatalError[T any](h *harness[T]) {
	records := h.sendMessages(30, 1)
	startBlockedConsumer(h, records, func(context.Context) error { return stream.Fatal(errInjected) })
	if h.getError() == nil {
		h.waitForConsumer(errInjected)
	}
	if h.getError() == nil && h.consumerErr == nil {
		h.recordError("Fixture.Consume returned nil after a fatal error: return the result of Run")
	}
	h.finishInNextConsumer(records)
}

func checkStopBeforeStart[T any](h *harness[T]) {
	records := h.sendMessages(10, keyCount)
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	h.startGraph(ctx, func(in stream.Stream[T]) { h.addSink(in, workerCount, returnNil) })
	h.finishInNextConsumer(records)
}
