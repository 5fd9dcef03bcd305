// Package poll decides when a source receives from SQS, and runs the receives.
//
// [Poller] owns the goroutines and the clock. Each policy that it applies is arithmetic in a file of its own:
//
//   - flow.go: whether the pipeline's rate and the user's limits call for another receive.
//   - size.go: how many messages that receive requests.
//   - concurrency.go, with latency.go, backlog.go, arrival.go and growth.go: how many receives may be in flight.
//   - wait_time.go: how long a long poll waits.
//   - empty.go: when a source with UntilEmpty ends.
package poll

import (
	"cmp"
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/congestion"
	"github.com/sluice/sluice/internal/health"
	"github.com/sluice/sluice/internal/lease"
	"github.com/sluice/sluice/internal/timer"
	"github.com/sluice/sluice/sqs/internal/sqsapi"
	"github.com/sluice/sluice/stream/broker"
)

const (
	// workerIdleTimeout is how long a goroutine waits for another receive before it exits.
	workerIdleTimeout = time.Second
	// minPresumedEmptyTime is the shortest time for which a receive must be in flight for the queue to seem empty.
	minPresumedEmptyTime = 10 * time.Millisecond
	// probeWaitTime is the wait time of the receive that tests whether earlier ones have stalled.
	probeWaitTime = time.Second
	// maxProbeDoublings bounds the backoff of probes. Without it, probes would pile up on a link that is merely slow.
	maxProbeDoublings = 3
	// deniedDeleteGracePeriod is how long every delete may be denied before Run fails. IAM changes take seconds.
	deniedDeleteGracePeriod = 30 * time.Second
	// earlyShareDecay is the weight that the share of early copies keeps for each received message. maxEarlyShare bounds the
	// factor by which that share enlarges receives.
	earlyShareDecay, maxEarlyShare = 0.75, 31.0 / 32
)

// Pipeline is the part of a [broker.Source] that a poller uses.
type Pipeline interface {
	GetDemand() broker.Demand
	GetCapacity(lookahead time.Duration) broker.Capacity
	SetFlow(broker.Flow)
	GetNotifications() <-chan struct{}
}

// Config describes a [Poller].
type Config struct {
	Limits
	Pipeline Pipeline
	Queue    *sqsapi.Queue
	Table    *lease.Table
	Reporter *health.Reporter
	Client   *awssqs.Client // the pollers of one client share the rate at which their concurrency grows
	// Receive makes one call and delivers its messages. It is called concurrently.
	Receive func(context.Context, *Request) (ReceiveStats, error)
	// CountVisible returns the queue's approximate number of visible messages, or a negative number if it is unknown.
	CountVisible func(context.Context) int
	// GetDeferredUntil returns the latest due time of the deferred messages that UntilEmpty waits for, or zero.
	GetDeferredUntil func() time.Time

	WaitTime         time.Duration
	MaxReceiveCount  int // of the redrive policy, or zero
	EmitsRuns        bool
	UntilEmpty       bool
	StopWithInFlight bool // with UntilEmpty, end even while messages are in the pipeline

	// ExtraRequested is shared by the pollers whose tables share their counters. It holds the messages that each has requested
	// beyond one full receive, which may be a long poll on an empty queue.
	ExtraRequested *atomic.Int64

	InitialRoundTrip time.Duration
	InitialDepth     int // the queue's approximate number of visible messages at the start; negative if it is unknown
}

// Poller keeps as many receives in flight as the pipeline's demand and the limits require. One goroutine calls its
// methods.
type Poller struct {
	Config
	flow        *flowController
	concurrency *concurrencyController
	size        sizeController
	waitTime    waitTimeController
	empty       emptyDetector
	pacer       congestion.Pacer

	inFlight receiveSet
	jobs     chan *receive
	results  chan *receive
	workers  errgroup.Group
	flowPublisher

	retryAttemptIDs   []string // of failed FIFO receives, for which SQS may have locked groups
	failureCount      int      // consecutive
	emptyCount        int      // consecutive
	probeCount        int      // since the last response
	failedAt          time.Time
	receivedAt        time.Time // of the last non-empty response
	noInFlightSince   time.Time // zero while a message is in flight
	backoffUntil      time.Time
	isProbing         bool // receives have stalled, and no response has come since
	lastResponseShort bool
	receiveSucceeded  bool

	extraRequestedCount  int     // its part of ExtraRequested
	earlyShare           float64 // of the recently received messages, which needed no worker
	hasWarnedOfBatchSize bool
}

// NewPoller returns a poller that has not started.
func NewPoller(config Config) *Poller {
	capacity := config.Pipeline.GetCapacity(Lookahead)
	growth := growthLimiters.GetOrCreate(config.Client, newGrowthLimiter)
	concurrency := newConcurrencyController(config.InitialRoundTrip, config.Table.Visibility, growth)
	concurrency.growth.recordCall(time.Now(), config.InitialRoundTrip, false)
	concurrency.recordInitialDepth(time.Now(), config.InitialDepth)
	return &Poller{
		Config: config,
		flow:   newFlowController(config.Limits),
		size: sizeController{
			isFIFO: config.Queue.IsFIFO(), emitsRuns: config.EmitsRuns, allowsSurplus: config.MaxReceiveCount != 1, initialRemaining: capacity.Remaining,
		},
		concurrency: concurrency,
		waitTime:    waitTimeController{configured: config.WaitTime},
		jobs:        make(chan *receive),
		results:     make(chan *receive, 64),
	}
}

// Run polls until the source stops or, with UntilEmpty, the queue is empty. It returns an error that a retry cannot
// fix. The receives that it leaves in flight run under ctx, and [Poller.WaitForReceives] must follow.
func (p *Poller) Run(ctx context.Context) error {
	defer p.stopWatchingDeletes()
	var deadline timer.Deadline
	draining := p.Table.Draining
	for draining.Err() == nil {
		if err := p.Table.GetFatalDeleteError(deniedDeleteGracePeriod); err != nil {
			return err
		}
		select {
		case r := <-p.results:
			if isFinished, err := p.handleResult(draining, r); isFinished || err != nil {
				return err
			}
		case <-deadline.ResetTo(p.schedule(ctx)):
		case <-p.Pipeline.GetNotifications():
		case <-draining.Done():
		}
	}
	return nil
}

// CountInFlight returns the number of receives in flight.
func (p *Poller) CountInFlight() int { return len(p.inFlight.receives) }

// WaitForReceives waits for the receives in flight, and for the poller's goroutines.
func (p *Poller) WaitForReceives() {
	for range p.inFlight.receives {
		<-p.results
	}
	p.publishRequested(0)
	close(p.jobs)
	_ = p.workers.Wait()
}

// schedule starts the receives that are due and publishes the source's state. It returns the time at which it must
// run again without an event, or zero.
func (p *Poller) schedule(ctx context.Context) time.Time {
	now := time.Now()
	l := p.readLoad()
	p.updateEstimates(now, l)
	p.publishRequested(p.inFlight.requestedCount)
	state, retryAt := p.startReceives(ctx, now, l)
	// At MaxBytes the responses of the receives in flight stay unread. With UntilEmpty, the source cannot tell that the
	// queue is empty until its messages are deleted.
	state.IsAtCapacity = state.IsAtCapacity || l.usedBytes >= p.MaxBytes || p.UntilEmpty && p.emptyCount > 0

	var idleAt, stallAt time.Time
	isDrained := false
	if p.CountInFlight() > 0 {
		idleAt = p.getPresumedEmptyAt()
		if isDrained = !now.Before(idleAt); isDrained {
			// Responses come in clusters, as when one delete unlocks ten groups, so idleness also requires a gap.
			idleAt = p.receivedAt.Add(p.concurrency.roundTrip / 8)
		}
	}
	if !now.Before(idleAt) {
		state.IsIdle, idleAt = !p.size.isReceiveDue(), time.Time{}
	}
	if r := p.inFlight.getNextStallCandidate(); r != nil {
		stallAt = r.startedAt.Add(p.getStallTime())
	}
	p.Table.SetPollState(lease.PollState{
		BlockedOnDeletes: state.IsAtCapacity && state.IsIdle, QueueDrained: isDrained || p.lastResponseShort, RoundTrip: p.concurrency.roundTrip,
	})
	p.publishFlow(state, l)
	return timer.PickEarliest(retryAt, timer.PickEarliest(idleAt, stallAt))
}

// readLoad leaves out the messages that are suspended, which do not count toward the limits.
func (p *Poller) readLoad() load {
	capacity := p.Pipeline.GetCapacity(Lookahead)
	demand := p.Pipeline.GetDemand()
	p.Table.Budget.SetExempt(demand.SuspendedBytes)
	if spareCount := capacity.Startable - demand.Waiting; spareCount > 0 && capacity.Startable < broker.Unlimited {
		capacity.Startable = demand.Waiting + int(min(float64(spareCount)/(1-min(p.earlyShare, maxEarlyShare)), broker.Unlimited/2))
	}
	leaseCount := p.Table.Counters.InFlight.Load()
	return load{
		isPaused: demand.IsPaused, capacity: capacity, waitingCount: demand.Waiting, leaseCount: leaseCount,
		inFlightCount: int(leaseCount) - demand.Suspended, usedBytes: p.Table.Budget.GetUsed() - demand.SuspendedBytes,
	}
}

func (p *Poller) updateEstimates(now time.Time, l load) {
	p.flow.updateConsumption(now, l.waitingCount, p.concurrency.smoothed)
	if l.inFlightCount > 0 {
		p.noInFlightSince = time.Time{}
	} else if p.noInFlightSince.IsZero() {
		p.noInFlightSince = now
	}
	if roundTrip := p.Table.TakeDeleteRoundTrip(); roundTrip > 0 {
		p.concurrency.recordRoundTrip(roundTrip)
		p.concurrency.growth.recordCall(now, roundTrip, false)
	}
	if p.inFlight.markStalled(now.Add(-p.getStallTime())) && p.concurrency.expectsData {
		p.isProbing = true
	}
}

// startReceives starts receives until a policy forbids another. It returns what the pipeline must do to allow one,
// and when to try again, or zero.
func (p *Poller) startReceives(ctx context.Context, now time.Time, l load) (state broker.Flow, retryAt time.Time) {
	defer p.size.endRound()
	for !l.isPaused && !p.Table.AreDeletesDenied() {
		l.receiveCount, l.requestedCount, l.expectedCount = p.CountInFlight(), p.inFlight.requestedCount, p.inFlight.expectedCount
		l.otherRequestedCount = p.publishRequested(l.requestedCount)
		if p.inFlight.countActive() >= p.getConcurrencyLimit() {
			break
		}
		if threshold := p.flow.getRefillThreshold(l); l.waitingCount >= threshold {
			return broker.Flow{RefillThreshold: threshold}, retryAt
		}
		maxSize := min(p.flow.getAllowedSize(l), p.concurrency.maxSize)
		if maxSize == 0 {
			p.warnIfBatchCannotFill(l)
			return broker.Flow{IsAtCapacity: true}, now.Add(Lookahead) // another queue that shares the limits may free capacity
		}
		if delay := max(p.backoffUntil.Sub(now), p.pacer.GetDelay(now)); delay > 0 {
			return state, now.Add(delay)
		}
		decision := p.size.decide(now, l, maxSize)
		switch {
		case decision.size > 0:
			p.startReceive(ctx, now, decision.size)
		case !decision.startAt.IsZero():
			return state, decision.startAt
		default:
			// The capacity also grows, without a notification, when the jobs of an early stage turn out to be long. While a message
			// waits, the interval grows, so that the checks of many merged sources do not add up.
			interval := max(l.capacity.JobDuration, Lookahead) / 4
			if l.waitingCount > 0 && !p.receivedAt.IsZero() {
				interval = max(interval, now.Sub(p.receivedAt))
			}
			return broker.Flow{RefillThreshold: decision.refillThreshold, IsAtCapacity: decision.isLimitedByTake}, now.Add(interval)
		}
	}
	return state, retryAt
}

// publishRequested updates the poller's part of ExtraRequested, and returns that of the others.
func (p *Poller) publishRequested(requestedCount int) int {
	previous := p.extraRequestedCount
	p.extraRequestedCount = max(0, requestedCount-p.flow.ReceiveSize)
	return int(p.ExtraRequested.Add(int64(p.extraRequestedCount-previous))) - p.extraRequestedCount
}

func (p *Poller) getConcurrencyLimit() int {
	if p.isProbing {
		return 1
	}
	return max(int(p.concurrency.limit), p.concurrency.standbyLimit)
}

func (p *Poller) getStallTime() time.Duration {
	return p.concurrency.getStallTime(cmp.Or(p.WaitTime, sqsapi.MaxWaitTime)) << min(p.probeCount, maxProbeDoublings)
}

// getPresumedEmptyAt returns when the oldest receive in flight will have waited for messages.
func (p *Poller) getPresumedEmptyAt() time.Time {
	return p.inFlight.receives[0].startedAt.Add(max(2*p.concurrency.roundTrip, minPresumedEmptyTime))
}

func (p *Poller) startReceive(ctx context.Context, now time.Time, size int) {
	r := &receive{MaxMessages: size, WaitTime: p.waitTime.getWaitTime(now), startedAt: now, concurrency: p.inFlight.countActive() + 1}
	if p.isProbing {
		// If the queue is empty, a second long poll would take more than can start. If the link is slow, so would a full receive.
		r.WaitTime, r.MaxMessages = probeWaitTime, 1
		p.probeCount++
	}
	if lastIndex := len(p.retryAttemptIDs) - 1; lastIndex >= 0 {
		r.AttemptID, r.isRetry, p.retryAttemptIDs = p.retryAttemptIDs[lastIndex], true, p.retryAttemptIDs[:lastIndex]
	} else if p.Queue.IsFIFO() {
		r.AttemptID = rand.Text()
	}
	p.pacer.RecordStart(now)
	p.size.recordStart(now)
	p.inFlight.add(r)
	select {
	case p.jobs <- r:
	default:
		p.workers.Go(func() error { p.runWorker(ctx, r); return nil })
	}
}

// runWorker runs r and further receives. Goroutines are reused because a new one spends much of a call growing its
// stack.
func (p *Poller) runWorker(ctx context.Context, r *receive) {
	idleTimer := time.NewTimer(workerIdleTimeout)
	defer idleTimer.Stop()
	for r != nil {
		r.stats, r.err = p.Receive(ctx, &r.Request)
		p.results <- r
		idleTimer.Reset(workerIdleTimeout)
		select {
		case r = <-p.jobs:
		case <-idleTimer.C:
			return
		}
	}
}
