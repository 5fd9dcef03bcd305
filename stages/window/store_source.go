package window

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/stages/window/internal/durable"
	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
	"github.com/sluice/sluice/stream/operator"
)

const (
	// The kinds of the sources that emit the results of stored windows, and of stored joins.
	windowResultsKind = "window.Results"
	joinResultsKind   = "window.JoinResults"

	pollInterval     = 250 * time.Millisecond
	receiveTimeout   = time.Minute
	maxPurgeInterval = time.Minute
	maxClaimCount    = 2000
)

// resultDriver is the driver of the source that claims a stage's results from the store, apart from the type of those results.
// Only claimResults uses the fields that are not atomic.
type resultDriver struct {
	stage       *operator.Stage
	getCapacity func(lookahead time.Duration) broker.Capacity
	health      *broker.Health
	aggregator  *durable.Aggregator
	writer      *storeWriter
	state       *durable.Stage
	errors      storeErrors
	wake        func()

	isClosing                bool
	nextPurgeAt, nextTimerAt time.Time
	flush                    flushState

	openWindowsMetric, purgedMetric, failedBuildsMetric atomic.Int64
}

type resultEntry = broker.Entry[*claimedResult]

func buildSourceConfig(writer *storeWriter) broker.Config {
	name, kind := writer.state.Name, windowResultsKind
	if writer.spec.Kind == eventtime.Join {
		kind = joinResultsKind
	}
	return broker.Config{Kind: kind, Options: []stream.Option{stream.Name(name + "/results")}, Address: name, CanHold: true, After: writer.stage}
}

// start passes the driver's settings to serve, which is broker.Source.Serve.
func (d *resultDriver) start(serve func(broker.DriverConfig) (wake func())) {
	d.state, d.errors.stage, d.health = d.writer.state, d.stage, broker.NewHealth(d.stage, 1)
	// Transactions of one stage take turns, so concurrent calls would only occupy the pool.
	d.wake = serve(broker.DriverConfig{
		LeaseDuration: durable.LeaseDuration, PollInterval: pollInterval, ReceiveTimeout: receiveTimeout,
		BatchSize: maxClaimCount, MaxConcurrentCalls: 1, Health: d.health,
	})
	d.writer.onInputEnd = d.wake
	d.stage.OnSnapshot(func(snapshot *stream.StageSnapshot) {
		snapshot.Counters["open_windows"], snapshot.Counters["purged_windows"] = d.openWindowsMetric.Load(), d.purgedMetric.Load()
		snapshot.Counters["failed_builds"], snapshot.Counters["store_errors"] = d.failedBuildsMetric.Load(), d.errors.count.Load()
	})
}

// claimResults makes the calls of one broker.Driver.Receive.
func (d *resultDriver) claimResults(ctx context.Context, request *broker.Request) ([]*durable.Claim, error) {
	hasInputEnded := d.writer.hasInputEnded.Load()
	if err := d.maintainState(ctx); err != nil {
		return nil, d.errors.classifyError(err)
	}
	exchange := durable.ExchangeRequest{MaxClaims: request.MaxCount, IsClosing: d.isClosing, IsFlushing: d.flush.isStarted, FlushWriteCount: d.flush.writeCount}
	if d.flush.stallTime >= flushTimeout {
		exchange.MaxClaims = 0
	}
	request.LeasedAt = time.Now()
	response, err := d.state.Exchange(ctx, exchange)
	if err != nil {
		return nil, d.errors.classifyError(err)
	}
	d.openWindowsMetric.Store(response.PendingCount)
	d.writer.reachedWatermark.Store(response.Watermark)
	if d.isClosing = response.IsClosing; hasInputEnded {
		err = d.advanceFlush(request, response)
	}
	if d.isClosing {
		d.wake()
	}
	return response.Claims, err
}

// maintainState purges old windows and fires timers when that is due. After an error, each waits for its next turn.
func (d *resultDriver) maintainState(ctx context.Context) error {
	now := time.Now()
	if !now.Before(d.nextPurgeAt) {
		d.nextPurgeAt = now.Add(min(max(d.state.Retention/4, pollInterval), maxPurgeInterval))
		purgedCount, hasMore, err := d.state.Purge(ctx)
		if d.purgedMetric.Add(int64(purgedCount)); err != nil {
			return err
		} else if hasMore {
			d.nextPurgeAt = now
			d.wake()
		}
	}
	if !now.Before(d.nextTimerAt) {
		if d.nextTimerAt = now.Add(maxPurgeInterval); d.state.EarlyInterval > 0 {
			d.nextTimerAt = now.Add(min(d.state.EarlyInterval/8, maxPurgeInterval))
		}
		hasMore, err := d.state.FireTimers(ctx)
		if hasMore {
			d.nextTimerAt = now
			d.wake()
		}
		return err
	}
	return nil
}

// Extend implements broker.Driver.
func (d *resultDriver) Extend(ctx context.Context, entries []resultEntry) error {
	return d.updateClaims(ctx, entries, durable.Extend)
}

// Acknowledge implements broker.Driver.
func (d *resultDriver) Acknowledge(ctx context.Context, entries []resultEntry) error {
	return d.updateClaims(ctx, entries, durable.Complete)
}

// Release implements broker.Driver.
func (d *resultDriver) Release(ctx context.Context, entries []resultEntry) error {
	if d.flush.hasClosedEarly.Load() && !d.writer.stage.IsDraining() {
		d.stage.DrainWithError(newUnfinishedError(int64(len(entries))))
	}
	return d.updateClaims(ctx, entries, durable.Release)
}

// Defer is the optional method of broker.Driver.
func (d *resultDriver) Defer(ctx context.Context, entries []resultEntry) error {
	return d.Release(ctx, entries)
}

func (d *resultDriver) updateClaims(ctx context.Context, entries []resultEntry, action durable.Action) error {
	updates := make([]durable.Update, len(entries))
	for i, entry := range entries {
		updates[i] = durable.Update{Claim: entry.Receipt.claim, Action: action, Delay: entry.Delay}
		if action == durable.Release && entry.Outcome.Status == stream.Failed {
			updates[i].Action = durable.Retry
		}
	}
	response, err := d.state.Exchange(ctx, durable.ExchangeRequest{Updates: updates})
	if err != nil {
		return d.errors.classifyError(err)
	}
	d.openWindowsMetric.Store(response.PendingCount)
	// The outcome of a result that was replaced no longer matters.
	for i := 0; i < len(entries) && action == durable.Extend && len(response.Lost) > 0; i++ {
		if entries[i].Receipt.claim == response.Lost[0] {
			entries[i].Err, response.Lost = fmt.Errorf("the result was replaced, or another replica has claimed it: %w", broker.ErrLeaseLost), response.Lost[1:]
		}
	}
	return nil
}
