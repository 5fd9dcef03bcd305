package window

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/stages/window/internal/codec"
	"github.com/sluice/sluice/stages/window/internal/durable"
	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
	"github.com/sluice/sluice/stream/operator"
)

const (
	// pollInterval is the longest time between two exchanges, and so also how long an outcome waits to be reported.
	pollInterval      = 250 * time.Millisecond
	extensionInterval = durable.LeaseDuration / 3
	maxPurgeInterval  = time.Minute

	// The number of results for one claim follows the pace of the later stages, so that a slow replica leaves work to others.
	minClaimSize, maxClaimSize = 8, 1000
	maxLeasedResults           = 10_000
)

var errLeaseLost = errors.New("the result was replaced, or its lease expired and another replica claimed it")

// resultSource is the broker that emits a stage's results from the store. Its one goroutine owns the fields that are neither
// atomic nor under mu.
type resultSource[K comparable, V any] struct {
	source     *broker.Source[Result[K, V]]
	stage      *operator.Stage
	writer     *storeWriter
	state      *durable.Stage
	health     *storeHealth
	keyCodec   codec.Codec[K]
	newBuilder func(*durable.Claim) valueBuilder[V]
	endOnce    sync.Once

	leased    map[*durable.Claim]*leasedResult[K, V] // without those in outcomes
	unbuilt   []*leasedResult[K, V]
	outcomes  []durable.Update // not yet reported
	last      durable.ExchangeResponse
	claimSize int
	hasMore   bool // the last exchange left results that can be claimed now
	flush     flushState

	claimedAt, nextPollAt, nextExtensionAt, nextPurgeAt time.Time

	mu             sync.Mutex
	newOutcomes    []durable.Update
	unsettledCount int // the leased results that have no outcome

	openWindowsMetric, purgedMetric, failedBuildsMetric atomic.Int64
}

func addResultSource[K comparable, V any](writer *storeWriter, keyCodec codec.Codec[K], newBuilder func(*durable.Claim) valueBuilder[V]) stream.Stream[Result[K, V]] {
	info, _ := writer.stage.GetInfo()
	source, results := broker.NewSource[Result[K, V]](writer.stage.GetPipeline(), broker.Config{
		Kind: "window.Results", Options: []stream.Option{stream.Name(info.Stage + "/results")}, Address: info.Stage, CanHold: true, After: writer.stage,
	})
	stage := source.GetStage()
	s := &resultSource[K, V]{
		source: source, stage: stage, writer: writer, state: writer.state, health: newStoreHealth(stage), keyCodec: keyCodec,
		newBuilder: newBuilder, leased: map[*durable.Claim]*leasedResult[K, V]{}, claimSize: minClaimSize,
	}
	writer.onInputEnd = source.Notify
	stage.OnSnapshot(func(snapshot *stream.StageSnapshot) {
		snapshot.Counters = map[string]int64{
			"open_windows": s.openWindowsMetric.Load(), "purged_windows": s.purgedMetric.Load(),
			"failed_builds": s.failedBuildsMetric.Load(), "store_errors": s.health.errorCount.Load(),
		}
	})
	stage.RunService(s.run)
	return results
}

func (s *resultSource[K, V]) endSource() { s.endOnce.Do(s.source.End) }

func (s *resultSource[K, V]) queueUpdate(update durable.Update) {
	s.mu.Lock()
	s.newOutcomes = append(s.newOutcomes, update)
	s.unsettledCount--
	needsExchange := s.unsettledCount == 0 || s.unsettledCount == maxLeasedResults/2
	s.mu.Unlock()
	if needsExchange {
		s.source.Notify()
	}
}

func (s *resultSource[K, V]) takeOutcomes() {
	s.mu.Lock()
	taken := s.newOutcomes
	s.newOutcomes = nil
	s.mu.Unlock()
	for _, update := range taken {
		delete(s.leased, update.Claim)
	}
	s.outcomes = append(s.outcomes, taken...)
}

func (s *resultSource[K, V]) run(ctx context.Context, settled <-chan struct{}) {
	drainCtx, _ := s.stage.GetContexts()
	context.AfterFunc(drainCtx, s.endSource) // a call to the store may be blocked then
	defer s.endSource()
	for failureCount, isSettled := 0, false; ctx.Err() == nil; {
		if drainCtx.Err() != nil {
			for _, r := range s.unbuilt {
				s.queueUpdate(durable.Update{Claim: r.claim, Action: durable.Release})
			}
			s.unbuilt = nil
		}
		s.takeOutcomes()
		if isSettled && len(s.outcomes) == 0 {
			s.reportRemainingResults()
			return
		}

		hasWorked, err := s.callStore(ctx, drainCtx, isSettled)
		if hasWorked && (err == nil || !errors.Is(err, context.Canceled)) {
			s.health.recordCall(err)
		}
		s.publishFlow(err == nil)
		deadline, notifications := s.nextPollAt, s.source.GetNotifications()
		if err != nil {
			failureCount, s.flush.progressAt = failureCount+1, time.Now() // an outage of the store does not time a flush out
			deadline, notifications = time.Now().Add(storeBackoff.ComputeDelay(failureCount)), nil
		} else if hasWorked {
			failureCount = 0
			continue
		}
		select {
		case <-time.After(time.Until(deadline)):
		case <-notifications:
		case <-settled:
			isSettled, settled, failureCount = true, nil, 0
		case <-ctx.Done():
		}
	}
}

// callStore makes the calls that are due, each at most once, so that none can starve the extension of leases.
func (s *resultSource[K, V]) callStore(ctx, drainCtx context.Context, isSettled bool) (hasWorked bool, err error) {
	now, maxClaims, isStopping := time.Now(), s.countClaimable(), drainCtx.Err() != nil
	hasInputEnded := s.writer.hasInputEnded.Load()
	isPollDue := !now.Before(s.nextPollAt)
	if isStopping && isPollDue && len(s.leased)+len(s.outcomes) == 0 {
		s.nextPollAt, isPollDue = now.Add(pollInterval), false
	}
	if isPollDue || maxClaims > 0 && s.hasMore || hasInputEnded && !s.flush.isStarted && !isStopping ||
		len(s.outcomes) > 0 && (isSettled || s.flush.isStarted && len(s.leased) == 0) {
		if hasWorked, err = true, s.exchangeResults(ctx, maxClaims, hasInputEnded); err != nil {
			return true, err
		}
	}
	if len(s.unbuilt) > 0 {
		if hasWorked, err = true, s.buildResults(drainCtx); err != nil {
			return true, err
		}
	}
	if !isStopping && !now.Before(s.nextPurgeAt) {
		purgedCount, hasMore, err := s.state.Purge(drainCtx)
		if s.purgedMetric.Add(int64(purgedCount)); !hasMore {
			s.nextPurgeAt = now.Add(min(max(s.state.Retention/4, pollInterval), maxPurgeInterval))
		}
		return true, err
	}
	return hasWorked, nil
}

// canClaim reports whether only the results that wait for a later stage keep the source from claiming more.
func (s *resultSource[K, V]) canClaim(demand broker.Demand) bool {
	isStalled := s.flush.isStarted && time.Since(s.flush.progressAt) >= flushTimeout
	return !s.stage.IsDraining() && !s.flush.isFinished && !isStalled && !demand.IsPaused && len(s.leased) < maxLeasedResults
}

func (s *resultSource[K, V]) countClaimable() int {
	if demand := s.source.GetDemand(); !s.canClaim(demand) || len(s.unbuilt) > 0 || demand.Waiting >= s.claimSize/2 {
		return 0
	}
	return min(s.claimSize, maxLeasedResults-len(s.leased))
}

func (s *resultSource[K, V]) publishFlow(isHealthy bool) {
	// At the end of the input, a later batch must not wait for results that cannot come before its own are done.
	flow := broker.Flow{IsIdle: !isHealthy || len(s.unbuilt) == 0, IsAtCapacity: len(s.leased) >= maxLeasedResults || s.flush.isStarted && !s.hasMore}
	if isHealthy && s.hasMore && s.canClaim(s.source.GetDemand()) {
		flow.RefillThreshold = s.claimSize / 2
	}
	s.source.SetFlow(flow)
}

func (s *resultSource[K, V]) exchangeResults(ctx context.Context, maxClaims int, hasInputEnded bool) error {
	start := time.Now()
	request := durable.ExchangeRequest{
		Updates: s.outcomes, MaxClaims: maxClaims, ActiveInputs: eventtime.Inputs(s.writer.activeInputs.Load()),
		IsFlushing: s.flush.isStarted, FlushWriteCount: s.flush.writeCount, IsClosing: s.last.IsClosing,
	}
	extendsLeases := !start.Before(s.nextExtensionAt)
	if extendsLeases {
		for claim := range s.leased {
			request.Updates = append(request.Updates, durable.Update{Claim: claim, Action: durable.Extend})
		}
	}
	response, err := s.state.Exchange(ctx, request)
	if err != nil {
		return err
	}

	for _, claim := range response.Lost {
		s.leased[claim].message.Revoke(errLeaseLost)
	}
	if extendsLeases {
		s.nextExtensionAt = start.Add(extensionInterval)
		for _, r := range s.leased {
			r.message.SetDeadline(start.Add(durable.LeaseDuration))
		}
	}
	s.addClaims(response.Claims, start)
	s.hasMore = response.IsClosing || len(response.Claims) == maxClaims && (maxClaims > 0 || s.hasMore)
	if hasInputEnded {
		s.advanceFlush(response)
	}
	s.outcomes, s.last, s.nextPollAt = nil, response, start.Add(pollInterval)
	s.openWindowsMetric.Store(response.PendingCount)
	return nil
}

func (s *resultSource[K, V]) addClaims(claims []*durable.Claim, start time.Time) {
	if len(claims) == 0 {
		return
	}
	if elapsed := start.Sub(s.claimedAt); elapsed < pollInterval && len(claims) == s.claimSize {
		s.claimSize = min(2*s.claimSize, maxClaimSize)
	} else if elapsed > 4*pollInterval && s.hasMore {
		s.claimSize = max(s.claimSize/2, minClaimSize)
	}
	s.claimedAt = start
	for _, claim := range claims {
		r := &leasedResult[K, V]{source: s, claim: claim, builder: s.newBuilder(claim)}
		r.message.SetDeadline(start.Add(durable.LeaseDuration))
		s.leased[claim], s.unbuilt = r, append(s.unbuilt, r)
	}
	s.mu.Lock()
	s.unsettledCount += len(claims)
	s.mu.Unlock()
}
