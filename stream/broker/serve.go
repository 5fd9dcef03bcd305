package broker

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/internal/failure"
	"github.com/sluice/sluice/internal/lease"
	"github.com/sluice/sluice/internal/wakeup"
	"github.com/sluice/sluice/stream"
)

const (
	// lookahead is the time within which every received message should start, so that idle consumers get the others.
	lookahead = time.Second
	// maxReceiveGrace is how long a drain waits for a receive that does not block. Canceling it could leave messages leased.
	maxReceiveGrace = 2 * time.Second
)

// Serve runs the source on driver. It receives when the pipeline can use messages, extends their leases, carries out their
// outcomes in batches, retries failed calls, reports health and counters, and ends the source. Call it once, while the graph is
// built, and call neither Deliver, SetFlow nor End.
//
// Calling wake ends the wait after an empty receive. It does not block.
func (s *Source[T]) Serve[R any](driver Driver[T, R], config DriverConfig) (wake func()) {
	s.stage.AddBuildErrors(argument.RequireNonNil("driver", driver != nil), config.validate())
	c := &consumer[T, R]{DriverConfig: config.applyDefaults(), source: s, driver: driver, wakeups: make(chan struct{}, 1)}
	if c.budget.Limit = c.MaxBytes; c.Health == nil {
		c.Health = NewHealth(s.stage, 3)
	}
	s.stage.OnSnapshot(c.amendSnapshot)
	s.stage.RunService(c.run)
	return c.wake
}

// consumer connects a driver to a fetch loop and a lease table.
type consumer[T, R any] struct {
	DriverConfig
	source  *Source[T]
	driver  Driver[T, R]
	table   *lease.Table
	budget  lease.ByteBudget
	wakeups chan struct{}

	counters         lease.Counters
	receivedCount    atomic.Int64
	awaitsSettlement atomic.Bool
	wasShort         atomic.Bool // the last receive returned fewer messages than it could

	request Request // the result of the last plan
}

func (c *consumer[T, R]) wake() { wakeup.Send(c.wakeups) }

func (c *consumer[T, R]) run(ctx context.Context, settled <-chan struct{}) {
	draining, _ := c.source.stage.GetContexts()
	c.table = lease.NewTable(ctx, lease.Config{
		Delete: c.acknowledge, Change: c.changeLeases,
		Reporter: &c.Health.reporter, Counters: &c.counters, Budget: &c.budget, Draining: draining, Notify: c.notify,
		IsOrdered: c.source.kernel.Redelivery == Ordered, Precision: time.Millisecond, MaxWaitTime: c.ReceiveTimeout,
		Visibility: c.LeaseDuration, MaxLease: c.MaxLease, DeleteLinger: c.Linger,
		DeleteBatchSize: c.BatchSize, ChangeBatchSize: c.BatchSize, MaxDeleteCalls: c.MaxConcurrentCalls, MaxChangeCalls: c.MaxConcurrentCalls,
	})
	end := sync.OnceFunc(c.source.End)
	receiveCtx := draining
	if c.PollInterval > 0 {
		var cancel context.CancelFunc
		receiveCtx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(draining, func() {
			end()
			select {
			case <-time.After(min(c.source.GetDrainTimeout()/2, maxReceiveGrace)):
				cancel()
			case <-receiveCtx.Done():
			}
		})()
	}

	loop := c.source.newFetchLoop(Fetcher{
		Plan: c.plan, Fetch: func(context.Context, int) (int, error) { return c.receive(receiveCtx) },
		PollInterval: c.PollInterval, Health: c.Health, SetFlow: c.setFlow,
	})
	// The capacity also grows without a notification, when the jobs of an early stage turn out to be long.
	loop.Wakeups, loop.ReplanInterval = c.wakeups, lookahead/4
	if err := loop.Run(draining); err != nil {
		c.source.stage.DrainWithError(err)
	}
	c.setFlow(Flow{IsIdle: true, IsAtCapacity: true})
	end()
	c.table.MarkReceivesEnded()
	<-settled
	_ = c.table.Close() // it fails only after a denial, which a driver's errors never are
}

func (c *consumer[T, R]) notify() {
	if c.source.Notify(); c.awaitsSettlement.Load() && int(c.counters.InFlight.Load()) <= c.source.GetDemand().Suspended {
		c.wake()
	}
}

func (c *consumer[T, R]) setFlow(flow Flow) {
	flow.IsAtCapacity = flow.IsAtCapacity || flow.IsIdle && c.awaitsSettlement.Load()
	c.table.SetPollState(lease.PollState{BlockedOnDeletes: flow.IsAtCapacity, QueueDrained: c.wasShort.Load()})
	c.source.SetFlow(flow)
}

// plan sizes the next receive. It refills when half of what could start is waiting, or less than one batch.
func (c *consumer[T, R]) plan(demand Demand) (count int, flow Flow) {
	capacity := c.source.GetCapacity(lookahead)
	inFlightCount := int(c.counters.InFlight.Load()) - demand.Suspended
	count = min(c.BatchSize, c.MaxInFlight-inFlightCount, capacity.Remaining)
	availableBytes := c.MaxBytes - (c.budget.GetUsed() - demand.SuspendedBytes)
	if count <= 0 || availableBytes <= 0 {
		return 0, Flow{IsAtCapacity: true}
	}
	startableCount := min(max(capacity.Startable, capacity.Reserve), 2*c.BatchSize)
	if threshold := (startableCount + 1) / 2; demand.Waiting >= threshold {
		return 0, Flow{RefillThreshold: threshold}
	}
	headCount, countPerKey := min(startableCount-demand.Waiting, count), 1
	if c.source.emitsRuns {
		countPerKey = count
	} else if c.source.hasKeys {
		countPerKey = min(capacity.StartablePerKey, count)
	}
	c.request = Request{
		MaxCount: min(count, headCount*countPerKey), MaxBytes: availableBytes, MaxHeads: headCount, MaxPerKey: countPerKey,
		InFlight: inFlightCount, LeaseDuration: c.LeaseDuration,
	}
	return c.request.MaxCount, Flow{}
}

// receive makes the planned call, and passes its messages to the lease table and then to the pipeline.
func (c *consumer[T, R]) receive(ctx context.Context) (int, error) {
	if c.PollInterval > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.ReceiveTimeout)
		defer cancel()
	}
	request := c.request
	request.LeasedAt = time.Now()
	var deliveries []*Delivery[T, R]
	err := callDriver(func() (err error) {
		deliveries, err = c.driver.Receive(ctx, &request)
		return err
	})
	c.awaitsSettlement.Store(request.AwaitsSettlement)
	c.wasShort.Store(len(deliveries) < request.MaxCount)
	if len(deliveries) > 0 {
		c.deliver(deliveries, request.LeasedAt)
	}
	return len(deliveries), err
}

func (c *consumer[T, R]) deliver(deliveries []*Delivery[T, R], leasedAt time.Time) {
	leases, messages := make([]*lease.Lease, len(deliveries)), make([]*Message[T], len(deliveries))
	_, canDefer := c.driver.(deferringDriver[R])
	holdUntil := lease.ComputeHoldUntil(time.Now(), c.MaxLease)
	laterKeys, byteCount := map[string]bool{}, 0
	for i, d := range slices.Backward(deliveries) {
		s := &d.settler
		s.receipt, s.backoff, s.attempt = &d.Receipt, c.Backoff, max(d.Attempt, 1)
		s.Message, s.MessageID, s.Size, s.SentAt, s.GroupHasBacklog = &d.Message, d.ID, d.Size, d.SentAt, d.KeyHasBacklog
		if s.IsGroupTail = d.Key != "" && !laterKeys[d.Key]; s.IsGroupTail {
			laterKeys[d.Key] = true
		}
		if d.Acknowledger = s; canDefer {
			d.Acknowledger = deferringSettler[R]{s}
		}
		if d.HoldUntil.IsZero() || d.HoldUntil.After(holdUntil) {
			d.HoldUntil = holdUntil
		}
		s.Owner, leases[i], messages[i] = s, &s.Lease, &d.Message
		byteCount += d.Size
	}
	c.receivedCount.Add(int64(len(deliveries)))
	c.budget.Add(byteCount)
	c.table.Open(leases, lease.ReceiveTiming{
		SentAt: leasedAt, RespondedAt: time.Now(), Visibility: c.LeaseDuration, WaitTime: c.getMaxWaitTime(leasedAt),
	})
	c.source.Deliver(messages...)
}

// getMaxWaitTime returns how much of a receive may have passed before its leases started.
func (c *consumer[T, R]) getMaxWaitTime(leasedAt time.Time) time.Duration {
	if c.PollInterval > 0 {
		return 0
	}
	return time.Since(leasedAt)
}

func (c *consumer[T, R]) amendSnapshot(snapshot *stream.StageSnapshot) {
	counters := map[string]int64{
		"received": c.receivedCount.Load(), "acknowledged": c.counters.Deleted.Load(), "failed_acknowledgements": c.counters.FailedDeletes.Load(),
		"extensions": c.counters.Extended.Load(), "lost_leases": c.counters.Lost.Load(), "returned": c.counters.Released.Load(),
		"deferred": c.counters.Deferred.Load(), "dead_lettered": c.counters.DeadLettered.Load(), "held_bytes": int64(c.budget.GetUsed()),
	}
	maps.Copy(counters, snapshot.Counters)
	snapshot.Counters, snapshot.Holding = counters, int(c.counters.InFlight.Load())
}

// callDriver returns a panic in call as a permanent error.
func callDriver(call func() error) (err error) {
	if panicErr := failure.CatchPanic(func() error { err = call(); return nil }); panicErr != nil {
		return stream.Permanent(panicErr)
	}
	return err
}
