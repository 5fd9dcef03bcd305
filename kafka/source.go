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
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
	"github.com/sluice/sluice/stream/operator"
)

// requestTimeout limits each request that the source makes itself, with the client's retries.
const requestTimeout = 10 * time.Second

var (
	maxInFlightSetting = operator.NewSetting("kafka.MaxInFlight", func(count int) error { return argument.RequirePositive("count", count) })
	maxBytesSetting    = operator.NewSetting("kafka.MaxBytes", func(size int) error { return argument.RequirePositive("size", size) })
	stuckAfterSetting  = operator.NewSetting("kafka.StuckAfter", func(d time.Duration) error { return argument.RequirePositive("d", d) })
)

// MaxInFlight limits the unfinished records that a [Source] has passed to the pipeline. The default is 10,000. Half of it is
// reserved for the partitions in equal shares, of at least one record, so one with a blocked key cannot stop another. Suspended
// records, and those that are queued behind them, do not count.
func MaxInFlight(count int) stream.Option { return maxInFlightSetting.NewOption(count) }

// MaxBytes limits the size of the unfinished records that a [Source] has fetched. The default is 128 MiB. The partitions share it
// as they share [MaxInFlight].
func MaxBytes(size int) stream.Option { return maxBytesSetting.NewOption(size) }

// StuckAfter sets how long a record may delay its partition's commit, while it is retried or later records are done, before
// the [Source] logs it and counts it in stuck_partitions. The default is one minute. Set it above the duration of your longest job.
func StuckAfter(d time.Duration) stream.Option { return stuckAfterSetting.NewOption(d) }

// Source emits the records of topics, as a member of the consumer group. It creates a client from clientOptions, which name
// the brokers and the credentials, and closes it when Run ends. They must not set a mode or callback for commits or rebalances.
//
// A record is emitted when the earlier ones with its key in its partition are done, so later stages may have any number of
// workers. Records without a key are unordered. A failed record is retried in this process, with backoff, until it is done,
// discarded or dead-lettered. A retry emits the same record again, so callbacks must not modify it.
//
// Unless clientOptions say otherwise, the client reads only committed transactions, commits every second, fetches at most 16 MiB
// and waits at most 500 ms in a request, and logs its warnings through the pipeline.
//
// The options are [stream.Name], [MaxInFlight], [MaxBytes] and [StuckAfter]. A topic that is missing at the start ends Run.
func Source(p *stream.Pipeline, group string, topics []string, clientOptions []kgo.Opt, opts ...stream.Option) stream.Stream[*kgo.Record] {
	runtime, output := broker.NewSource[*kgo.Record](p, broker.Config{
		Kind: "kafka.Source", Options: opts, Address: group, Redelivery: broker.Never, HasKeys: true, CanHold: true,
	})
	stage := runtime.GetStage()
	s := &source{
		runtime: runtime, stage: stage, group: group, topics: slices.Clone(topics), health: broker.NewHealth(stage, 1),
		stuckAfter: stuckAfterSetting.Get(stage, time.Minute), commitPermit: semaphore.NewWeighted(1), assigned: make(chan struct{}, 1),
		tracker: newTracker(usage{maxInFlightSetting.Get(stage, 10_000), maxBytesSetting.Get(stage, 128<<20)}, runtime),
	}
	runtime.SetPartitioned(s.listBacklog)
	stage.AddBuildErrors(validateSource(group, topics, clientOptions))
	stage.Describe("group", group)
	stage.Describe("topics", strings.Join(topics, ", "))
	stage.OnSnapshot(func(snapshot *stream.StageSnapshot) { snapshot.Counters = s.tracker.getCounters() })
	clientOptions = slices.Clone(clientOptions)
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
	group      string
	topics     []string
	stuckAfter time.Duration
	tracker    *tracker
	sizer      fetchSizer
	health     *broker.Health

	wasAssigned atomic.Bool   // the group has accepted this member at least once
	assigned    chan struct{} // signals that the offsets of new partitions must be listed
	// topicStates holds a topicState for each topic name.
	topicStates sync.Map

	commitPermit *semaphore.Weighted // keeps commits in order
	// omitsMetadata says that the brokers have rejected the size of a commit's metadata.
	omitsMetadata atomic.Bool

	// assignmentMu keeps a partition from being paused, and its records from being delivered, after its revocation.
	assignmentMu sync.Mutex
}

func (s *source) run(ctx context.Context, settled <-chan struct{}, clientOptions []kgo.Opt) {
	clientCtx, cancelClient := context.WithCancel(ctx)
	defer cancelClient()
	client, err := s.newClient(clientCtx, clientOptions)
	if err != nil {
		s.stage.DrainWithError(fmt.Errorf("kafka: clientOptions: %w", err))
		s.runtime.End()
		return
	}
	var background sync.WaitGroup
	background.Go(func() { s.monitorBrokers(client) })
	background.Go(func() { s.commitUntilSettled(ctx, settled, client) })
	s.fetchUntilDrain(client)
	s.runtime.End()
	background.Wait()

	leaveCtx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := client.LeaveGroupContext(leaveCtx); err != nil {
		s.stage.GetLogger().Warn("the group was not left, so its partitions move after the session timeout", "error", err.Error())
	}
	cancelClient()
	client.Close()
}

func (s *source) newClient(ctx context.Context, clientOptions []kgo.Opt) (*kgo.Client, error) {
	// Only a client can read an option. This one consumes nothing, and shows the user's callbacks that the source must call.
	probe, err := kgo.NewClient(clientOptions...)
	if err != nil {
		return nil, err
	}
	onFetched, _ := probe.OptValue(kgo.OnOffsetsFetched).(func(context.Context, *kgo.Client, *kmsg.OffsetFetchResponse) error)
	adjust, _ := probe.OptValue(kgo.AdjustFetchOffsetsFn).(adjustFunc)
	s.sizer.maxLimit = int(probe.OptValue(kgo.FetchMaxPartitionBytes).(int32))
	probe.Close()

	var ( // the client passes these to OnOffsetsFetched, and calls AdjustFetchOffsetsFn next
		client         *kgo.Client
		fetchedCommits *kmsg.OffsetFetchResponse
	)
	return kgo.NewClient(slices.Concat([]kgo.Opt{
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.AutoCommitInterval(time.Second),
		kgo.FetchMaxWait(500 * time.Millisecond), // a resumed partition waits for the fetch in progress
		kgo.FetchMaxBytes(16 << 20),
		kgo.WithLogger(&clientLogger{logger: s.stage.GetLogger()}),
	}, clientOptions, []kgo.Opt{
		kgo.WithContext(ctx), kgo.ConsumerGroup(s.group), kgo.ConsumeTopics(s.topics...), kgo.DisableAutoCommit(),
		kgo.WithHooks(&s.sizer), kgo.FetchMaxPartitionBytes(s.sizer.computePartitionLimit(0)), // until the first dispatch
		kgo.KeepControlRecords(), // a transaction's marker is not emitted, but it moves the position
		kgo.BlockRebalanceOnPoll(), kgo.OnPartitionsAssigned(s.assign), kgo.OnPartitionsRevoked(s.revoke), kgo.OnPartitionsLost(s.lose),
		kgo.OnOffsetsFetched(func(ctx context.Context, caller *kgo.Client, response *kmsg.OffsetFetchResponse) error {
			if client, fetchedCommits = caller, response; onFetched != nil {
				return onFetched(ctx, caller, response)
			}
			return nil
		}),
		kgo.AdjustFetchOffsetsFn(func(ctx context.Context, offsets startOffsets) (startOffsets, error) {
			return s.startPartitions(ctx, client, fetchedCommits, offsets, adjust)
		}),
	})...)
}
