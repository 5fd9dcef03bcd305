// Package kafka runs Sluice's stages on Apache Kafka, through the franz-go client.
//
// [Source] processes the keys of a partition in parallel, each in order, and commits an offset only when every earlier record
// of its partition is done. [Sink] ends a stream in a topic, and [DeadLetter] moves the records that keep failing to one.
package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
	"github.com/sluice/sluice/stream/operator"
)

const (
	// maxPollRecords is the largest number of records that one poll takes from the client's buffer.
	maxPollRecords = 500
	// tickInterval is the time between two updates of the offsets to commit and of the paused partitions.
	tickInterval = 100 * time.Millisecond
	// requestTimeout limits each request that the source makes itself, with the client's retries.
	requestTimeout = 10 * time.Second
)

var (
	maxInFlightSetting = operator.NewSetting("kafka.MaxInFlight", func(count int) error { return argument.RequirePositive("count", count) })
	maxBytesSetting    = operator.NewSetting("kafka.MaxBytes", func(size int) error { return argument.RequirePositive("size", size) })
	stuckAfterSetting  = operator.NewSetting("kafka.StuckAfter", func(d time.Duration) error { return argument.RequirePositive("d", d) })
)

// MaxInFlight limits the unfinished records that a [Source] has in memory. The default is 10,000. A single partition may use half.
func MaxInFlight(count int) stream.Option { return maxInFlightSetting.NewOption(count) }

// MaxBytes stops a [Source] from polling while its unfinished records have this size in total. The default is 128 MiB.
func MaxBytes(size int) stream.Option { return maxBytesSetting.NewOption(size) }

// StuckAfter sets how long a record may delay its partition's commit, while it is retried or later records are done, before
// the [Source] is unhealthy. The default is one minute. Set it above the duration of your longest job.
func StuckAfter(d time.Duration) stream.Option { return stuckAfterSetting.NewOption(d) }

// Source emits the records of topics, as a member of the consumer group. It creates a client from clientOptions, which name
// the brokers and the credentials, and closes it when Run ends. They must not set a mode or callback for commits or rebalances.
//
// A record is emitted when the earlier ones with its key in its partition are done, so later stages may have any number of
// workers. Records without a key are unordered. A failed record is retried in this process, with backoff, until it is done,
// discarded or dead-lettered. A retry emits the same record again, so callbacks must not modify it.
//
// The options are [stream.Name], [MaxInFlight], [MaxBytes] and [StuckAfter]. A topic that is missing at the start ends Run.
func Source(p *stream.Pipeline, group string, topics []string, clientOptions []kgo.Opt, opts ...stream.Option) stream.Stream[*kgo.Record] {
	runtime, output := broker.NewSource[*kgo.Record](p, broker.Config{
		Kind: "kafka.Source", Options: opts, Address: group, Redelivery: broker.Never, HasKeys: true, CanHold: true,
	})
	stage := runtime.GetStage()
	s := &source{
		runtime: runtime, stage: stage, topics: slices.Clone(topics), health: health{stage: stage},
		stuckAfter: stuckAfterSetting.Get(stage, time.Minute),
	}
	s.ledger = newLedger(usage{maxInFlightSetting.Get(stage, 10_000), maxBytesSetting.Get(stage, 128<<20)}, runtime.Notify)
	stage.AddBuildErrors(validateSource(group, topics, clientOptions))
	stage.Describe("group", group)
	stage.Describe("topics", strings.Join(topics, ", "))
	stage.AddHealthCheck(s.checkHealth)
	stage.OnSnapshot(func(snapshot *stream.StageSnapshot) { snapshot.Counters = s.ledger.getCounters() })

	clientOptions = slices.Concat([]kgo.Opt{
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.AutoCommitInterval(time.Second),
		kgo.FetchMaxWait(500 * time.Millisecond), // a resumed partition waits for the fetch in progress
		kgo.FetchMaxBytes(16 << 20),
	}, clientOptions, []kgo.Opt{
		kgo.ConsumerGroup(group), kgo.ConsumeTopics(s.topics...),
		kgo.AutoCommitMarks(), kgo.AutoCommitCallback(s.recordCommit),
		kgo.BlockRebalanceOnPoll(), kgo.OnPartitionsAssigned(s.assign), kgo.OnPartitionsRevoked(s.revoke), kgo.OnPartitionsLost(s.abandon),
	})
	stage.RunService(func(ctx context.Context, settled <-chan struct{}) { s.run(ctx, settled, clientOptions) })
	return output
}

func validateSource(group string, topics []string, clientOptions []kgo.Opt) error {
	switch {
	case group == "":
		return errors.New("group is empty: name the consumer group")
	case len(topics) == 0 || slices.Contains(topics, ""):
		return fmt.Errorf("topics is %q: name at least one topic, and no empty one", topics)
	case slices.ContainsFunc(clientOptions, func(option kgo.Opt) bool { return option == nil }):
		return errors.New("clientOptions contains nil: remove it")
	}
	// Without a group, the client rejects exactly the options that the source would have to replace.
	if err := kgo.ValidateOpts(append(slices.Clip(clientOptions), kgo.ConsumerGroup(""))...); err != nil {
		return fmt.Errorf("clientOptions must be valid without a group, because the source commits and handles rebalances itself: %w", err)
	}
	return nil
}

// source is one member of a consumer group.
type source struct {
	runtime    *broker.Source[*kgo.Record]
	stage      *operator.Stage
	topics     []string
	stuckAfter time.Duration
	ledger     *ledger
	health     health

	wasAssigned atomic.Bool // the group has accepted this member at least once

	// assignmentMu keeps a partition from being marked or paused after its revocation. The client does not check that.
	assignmentMu sync.Mutex
}

func (s *source) run(ctx context.Context, settled <-chan struct{}, clientOptions []kgo.Opt) {
	clientCtx, cancelClient := context.WithCancel(ctx)
	defer cancelClient()
	client, err := kgo.NewClient(append(clientOptions, kgo.WithContext(clientCtx))...)
	if err != nil {
		s.stage.DrainWithError(fmt.Errorf("kafka: clientOptions: %w", err))
		s.runtime.End()
		return
	}
	var background sync.WaitGroup
	background.Go(func() { s.monitorBrokers(client) })
	background.Go(func() { s.maintainPartitions(ctx, settled, client) })
	s.poll(client)
	s.runtime.End()
	background.Wait()

	stopCtx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	s.commit(stopCtx, client)
	if err := client.LeaveGroupContext(stopCtx); err != nil {
		s.stage.GetLogger().Warn("the group was not left, so its partitions move after the session timeout", "error", err.Error())
	}
	cancelClient()
	client.Close()
}

// poll passes records to the pipeline until a drain starts.
func (s *source) poll(client *kgo.Client) {
	draining, _ := s.stage.GetContexts()
	for draining.Err() == nil {
		demand := s.runtime.GetDemand()
		recordCount, isAtCapacity := s.ledger.planPoll(usage{demand.Suspended, demand.SuspendedBytes})
		idleFlow := broker.Flow{IsIdle: true, IsAtCapacity: isAtCapacity}
		if demand.IsPaused || recordCount == 0 {
			s.setFlow(idleFlow)
			select {
			case <-s.runtime.GetNotifications():
			case <-draining.Done():
			}
			continue
		}
		fetches := client.PollRecords(nil, recordCount) //nolint:staticcheck // a nil context makes the poll return at once
		if len(fetches) == 0 {
			s.setFlow(idleFlow)
			fetches = client.PollRecords(draining, recordCount)
		}
		if draining.Err() == nil {
			s.deliver(fetches)
		}
		client.AllowRebalance() // a rebalance waits only until the ledger has the records, not until they are processed
	}
}

// setFlow publishes flow, unless a revocation is waiting for the batches to be flushed.
func (s *source) setFlow(flow broker.Flow) {
	s.assignmentMu.Lock()
	defer s.assignmentMu.Unlock()
	flow.IsAtCapacity = flow.IsAtCapacity || s.ledger.isRevoking()
	s.runtime.SetFlow(flow)
}

func (s *source) deliver(fetches kgo.Fetches) {
	fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
		id := partitionID{fetched.Topic, fetched.Partition}
		if len(fetched.Records) > 0 {
			s.runtime.Deliver(s.ledger.addRecords(id, fetched.Records, fetched.HighWatermark)...)
		}
		s.recordFetch(id, fetched.Err)
	})
}

// maintainPartitions marks offsets for the client's periodic commit, and pauses and resumes partitions, until all is settled.
func (s *source) maintainPartitions(ctx context.Context, settled <-chan struct{}, client *kgo.Client) {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for {
		select {
		case now := <-ticker.C:
			s.assignmentMu.Lock()
			client.MarkCommitOffsets(s.ledger.getCommitOffsets())
			toPause, toResume := s.ledger.tick(now)
			if len(toPause)+len(toResume) > 0 {
				client.PauseFetchPartitions(toPause)
				client.ResumeFetchPartitions(toResume)
			}
			s.assignmentMu.Unlock()
			s.runtime.Notify()
		case <-settled:
			return
		case <-ctx.Done():
			return
		}
	}
}

// commit commits the completed prefix of every partition, and waits for the result.
func (s *source) commit(ctx context.Context, client *kgo.Client) {
	s.assignmentMu.Lock()
	client.MarkCommitOffsets(s.ledger.getCommitOffsets())
	s.assignmentMu.Unlock()
	if err := client.CommitMarkedOffsets(ctx); err != nil {
		s.stage.GetLogger().Warn("offsets were not committed, so some completed records will be processed again", "error", err.Error())
	}
}
