package sqs

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/internal/health"
	"github.com/sluice/sluice/internal/lease"
	"github.com/sluice/sluice/sqs/internal/multiplex"
	"github.com/sluice/sluice/sqs/internal/poll"
	"github.com/sluice/sluice/sqs/internal/sqsapi"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
	"github.com/sluice/sluice/stream/operator"
)

const (
	kindSource     = "sqs.Source"
	kindSourceRuns = "sqs.SourceRuns"
)

// Source emits the messages of a queue, given by its name, URL or ARN. It needs no tuning: it receives at the rate at
// which the pipeline consumes messages, concurrently if necessary, and uses one long poll on an empty queue. It
// receives only messages that can start within about a second, so consumers share long jobs evenly.
//
// A message stays in flight from its receive until it is settled. If it is done, it is deleted. If it failed, it is
// redelivered when its visibility timeout expires (but see [Redeliver]). If it was released, it is redelivered
// immediately.
//
// On a FIFO queue a group has one unfinished message at a time, whatever stages follow. If a message is not done, its
// successors in the group are released without being attempted. The manual's page on failures has the exceptions.
//
// Outages, throttling and expired credentials are logged and retried. A missing queue, a denied first receive, or a
// role that may not delete ends Run with an error. A shutdown waits for open long polls, because SQS can deliver
// messages to a poll that was abandoned.
func Source(p *stream.Pipeline, client *awssqs.Client, queue string, opts ...SourceOption) stream.Stream[Message] {
	return addSource(p, kindSource, client, queue, opts, broker.NewSource[Message])
}

// SourceRuns is like [Source], but each item is a run: the messages of one FIFO group that were received together, in
// order. Batch the runs to process many groups in one call. On a standard queue each run has one message.
//
// A sink fails part of a run with [stream.Partial]: the messages before the first index that it names are done, and
// those after it are released. After a Map the run succeeds or fails as a whole, so decode in the sink.
func SourceRuns(p *stream.Pipeline, client *awssqs.Client, queue string, opts ...SourceOption) stream.Stream[[]Message] {
	return addSource(p, kindSourceRuns, client, queue, opts, broker.NewRunSource[Message])
}

// sourceStage is what the queues of one stage share: their limits and their counters.
type sourceStage struct {
	pipeline  *broker.Source[Message]
	stage     *operator.Stage
	client    *awssqs.Client
	budget    lease.ByteBudget
	emitsRuns bool

	permissionWarning, pollWaitNotice sync.Once

	leaseCounters                                     lease.Counters
	receivedCount, redeliveryCount, emptyReceiveCount atomic.Int64
	earlyCopyCount, failedDeferralCount               atomic.Int64
	ignoredDeferralCount, extraRequestedCount         atomic.Int64
	lastAgeMilliseconds                               atomic.Int64 // of the oldest message in the last response
}

// sourceHost is the pipeline as one queue's source sees it.
type sourceHost interface {
	multiplex.Source
	// deliver takes one response, in which headCount messages wait for no key.
	deliver(ctx context.Context, messages []*broker.Message[Message], headCount int)
	// fail takes an error that has ended the queue's polling.
	fail(error)
	// End says that no more messages follow.
	End()
}

// exclusiveHost is the host of a stage's only queue.
type exclusiveHost struct{ *broker.Source[Message] }

func (h exclusiveHost) deliver(_ context.Context, messages []*broker.Message[Message], _ int) {
	h.Deliver(messages...)
}

func (h exclusiveHost) fail(err error) { h.GetStage().DrainWithError(err) }

// source connects a queue's poller and lease table to a pipeline.
type source struct {
	*sourceStage
	sourceConfig
	host                sourceHost
	queue               *sqsapi.Queue
	reporter            health.Reporter
	table               atomic.Pointer[lease.Table] // nil until the queue's attributes are read
	depth               *depthCache
	copier              *Producer // sends deferred copies; nil on a FIFO queue
	copyDenial          atomic.Pointer[copyDenial]
	isVisibilityAssumed bool // the queue's timeout is unknown, and visibility is a default
	retention           time.Duration
	maxReceiveCount     atomic.Int64 // of the queue's redrive policy; zero if it has none
}

func addSource[T any](p *stream.Pipeline, kind string, client *awssqs.Client, queueRef string, opts []SourceOption,
	create func(*stream.Pipeline, broker.Config) (*broker.Source[Message], stream.Stream[T]),
) stream.Stream[T] {
	config, errs := newSourceConfig(opts)
	if config.matchQueue != nil {
		errs = append(errs, errors.New("MatchQueues applies only to SourceByPrefix: remove it"))
	}
	queue, err := sqsapi.NewQueue(client, queueRef)
	if err != nil {
		pipeline, output := create(p, broker.Config{Kind: kind, Options: config.stageOptions})
		pipeline.GetStage().AddBuildErrors(append(errs, err)...)
		return output
	}

	var s *source
	brokerConfig := broker.Config{
		Kind: kind, Options: config.stageOptions, Address: queue.Name, CanHold: true,
		ConfirmAttemptLimit: func(ctx context.Context, limit int) bool { return s.confirmMaxReceiveCount(ctx, limit) },
	}
	if queue.IsFIFO() {
		brokerConfig.Redelivery, brokerConfig.HasKeys = broker.Ordered, true
	}
	pipeline, output := create(p, brokerConfig)
	shared := newSourceStage(pipeline, client, &config)
	shared.emitsRuns = kind == kindSourceRuns
	s = shared.newSource(config, queue, exclusiveHost{pipeline})
	s.stage.Describe("queue", queue.Name)
	s.stage.Describe("fifo", queue.IsFIFO())
	s.stage.Describe("transport", queue.GetTransportName())
	s.stage.AddBuildErrors(errs...)
	s.stage.OnSnapshot(func(snapshot *stream.StageSnapshot) { s.amendSnapshot(snapshot, []*source{s}, nil) })
	s.stage.AddHealthCheck(s.reporter.GetHealthError)
	s.stage.RunService(func(ctx context.Context, allSettled <-chan struct{}) {
		draining, _ := s.stage.GetContexts()
		s.fitBatchSize(&s.sourceConfig)
		s.run(ctx, draining, func() { <-allSettled })
	})
	return output
}

// newSourceStage adapts config to client, and describes it.
func newSourceStage(pipeline *broker.Source[Message], client *awssqs.Client, config *sourceConfig) *sourceStage {
	s := &sourceStage{pipeline: pipeline, stage: pipeline.GetStage(), client: client, budget: lease.ByteBudget{Limit: config.MaxBytes}}
	s.clampWaitTime(config)
	s.describeSettings(config)
	return s
}

func (s *sourceStage) newSource(config sourceConfig, queue *sqsapi.Queue, host sourceHost) *source {
	return &source{
		sourceStage: s, sourceConfig: config, host: host, queue: queue, depth: newDepthCache(queue), copier: newCopier(queue),
		reporter: health.Reporter{Log: s.stage.GetLogger().With("queue", queue.Name)},
	}
}

// run polls until draining ends or the poller stops, and then executes outcomes until waitForSettlement returns.
func (s *source) run(ctx, draining context.Context, waitForSettlement func()) {
	attributes, roundTrip, err := s.loadQueueAttributes(draining)
	if err != nil {
		if draining.Err() == nil {
			s.host.fail(err)
		}
		s.host.End()
		return
	}
	s.isVisibilityAssumed = s.applyQueueAttributes(attributes)
	policyRefresher := newRefresher(redrivePolicyRefreshInterval, s.reloadRedrivePolicy)
	table := s.newLeaseTable(ctx, draining, policyRefresher.requestRefresh)
	s.table.Store(table)
	poller := poll.NewPoller(poll.Config{
		Limits: s.Limits, Pipeline: s.host, Queue: s.queue, Table: table, Reporter: &s.reporter, Receive: s.receive, CountVisible: s.depth.countVisible,
		Client: s.client, WaitTime: s.waitTime, UntilEmpty: s.untilEmpty, MaxReceiveCount: int(s.maxReceiveCount.Load()), EmitsRuns: s.emitsRuns,
		StopWithInFlight: s.hasManualAckDownstream() && !s.queue.IsFIFO(), // on FIFO, a message in flight blocks others
		GetDeferredUntil: s.pipeline.GetDeferredUntil, ExtraRequested: &s.extraRequestedCount, InitialRoundTrip: roundTrip, InitialDepth: s.depth.storeDepth(attributes).visibleCount,
	})

	defer startRefreshers(ctx, s.depth.refresher, policyRefresher)()

	receiveCtx, cancelReceives := context.WithCancel(ctx)
	defer cancelReceives()
	if err = poller.Run(receiveCtx); err != nil {
		s.host.fail(err)
	}
	s.stopPolling(poller, cancelReceives)
	waitForSettlement()
	if s.copier != nil {
		_ = s.copier.Close(ctx) // the original of an unconfirmed copy stays on the queue
	}
	if closeErr := table.Close(); closeErr != nil && err == nil {
		s.host.fail(closeErr)
	}
}

// stopPolling waits for the receives in flight. The drain and its deletes continue meanwhile; only releases wait.
func (s *source) stopPolling(poller *poll.Poller, cancelReceives func()) {
	poller.Table.SetPollState(lease.PollState{BlockedOnDeletes: true})
	s.host.SetFlow(broker.Flow{IsIdle: true, IsAtCapacity: true})
	end := sync.OnceFunc(s.host.End)
	if !s.processesLateReceives() {
		end()
	}
	// The last tenth of the drain timeout is left for the releases.
	timeout := s.pipeline.GetDrainTimeout() / 10 * 9
	if s.abandonPolls {
		timeout = 0
	} else if poller.CountInFlight() > 0 {
		s.pollWaitNotice.Do(func() {
			s.reporter.Log.Info("waiting for open polls to end", "polls", poller.CountInFlight(), "at_most", min(s.waitTime, timeout))
		})
	}
	defer time.AfterFunc(timeout, cancelReceives).Stop()
	poller.WaitForReceives()
	end()
	poller.Table.MarkReceivesEnded()
}

// processesLateReceives reports whether the stream stays open for the messages of receives that end during a drain.
// Releasing a message on its final receive would dead-letter it without an attempt. A stage that may hold items until
// its input closes is delayed in this way only if every receive is final.
func (s *source) processesLateReceives() bool {
	limit := s.maxReceiveCount.Load()
	return limit == 1 || limit > 0 && !s.hasManualAckDownstream()
}

// hasManualAckDownstream reports whether messages reach a user's channel stage.
func (s *source) hasManualAckDownstream() bool {
	return s.pipeline.GetCapacity(poll.Lookahead).FeedsManualAck
}
