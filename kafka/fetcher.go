package kafka

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/stream/broker"
)

const (
	// maxGroupRecords is the largest number of records that are staged at once, and share their allocations.
	maxGroupRecords = 256
	// maxPollInterval is the longest time between two polls while no partition needs records. Only a poll returns the client's errors.
	maxPollInterval = time.Second
	// replanInterval is the longest time between two dispatches while a limit holds records back.
	replanInterval = 100 * time.Millisecond
)

// fetcher moves records from the client's buffer to the partitions' lists, and from there to the pipeline.
//
// The client returns a response one partition after the other. Records are therefore staged, so that the last partition of a
// response starts as soon as the first, and neither needs more than its share of MaxInFlight.
type fetcher struct {
	*source
	client          *kgo.Client
	fetchBytes      int32 // the user's limit
	isReadCommitted bool

	messages    []*broker.Message[*kgo.Record]
	unfinished  partitionID // the partition in whose records the last poll ended
	polledAt    time.Time
	replanTimer *time.Timer
	flow        broker.Flow // of the last dispatch, which writes it under the source's assignmentMu
}

func (s *source) fetchUntilDrain(client *kgo.Client) {
	f := &fetcher{
		source: s, client: client, isReadCommitted: getIsolationLevel(client) == readCommitted, fetchBytes: client.OptValue(kgo.FetchMaxBytes).(int32),
		replanTimer: time.AfterFunc(replanInterval, s.runtime.Notify),
	}
	defer f.replanTimer.Stop()
	draining, _ := s.stage.GetContexts()
	_ = s.runtime.RunFetchLoop(draining, broker.Fetcher{Plan: f.dispatch, Fetch: f.poll, SetFlow: f.setFlow}) // poll returns no error
}

// setFlow adds what the last dispatch has found to the flow of the fetch loop. A revocation flushes the open batches.
func (f *fetcher) setFlow(flow broker.Flow) {
	f.assignmentMu.Lock()
	defer f.assignmentMu.Unlock()
	if f.runtime.GetDemand().IsPaused {
		flow = broker.Flow{IsIdle: true}
	} else {
		flow = broker.Flow{RefillThreshold: f.flow.RefillThreshold, IsIdle: flow.IsIdle || f.flow.IsIdle, IsAtCapacity: f.flow.IsAtCapacity}
	}
	if f.tracker.isRevoking() {
		flow.IsIdle, flow.IsAtCapacity = true, true
	}
	f.runtime.SetFlow(flow)
}

// poll stages up to recordCount records. The client blocks until it has some, and during a rebalance, so another goroutine
// dispatches meanwhile.
func (f *fetcher) poll(ctx context.Context, recordCount int) (int, error) {
	f.setFlow(broker.Flow{})
	var dispatcher sync.WaitGroup
	polled := make(chan struct{})
	dispatcher.Go(func() {
		for {
			select {
			case <-f.runtime.GetNotifications():
				if demand := f.runtime.GetDemand(); !demand.IsPaused {
					f.dispatch(demand)
				}
				f.setFlow(broker.Flow{})
			case <-polled:
				return
			}
		}
	})
	fetches := f.client.PollRecords(ctx, recordCount)
	defer f.client.AllowRebalance() // a rebalance waits only until the tracker has the records, not until they are processed
	close(polled)
	if dispatcher.Wait(); ctx.Err() != nil {
		return 0, nil
	}
	// Emptying the client's buffer has queued its fetch goroutine behind this one. The next request should overlap the staging,
	// unless the source is at capacity: the request should then omit the partitions that these records fill.
	if f.polledAt = time.Now(); f.client.BufferedFetchRecords() == 0 && !f.flow.IsAtCapacity {
		runtime.Gosched()
	}
	f.stageFetches(fetches, recordCount)
	return fetches.NumRecords(), nil
}

func (f *fetcher) stageFetches(fetches kgo.Fetches, maxRecordCount int) {
	f.unfinished = partitionID{}
	fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
		id, logEnd := partitionID{fetched.Topic, fetched.Partition}, fetched.HighWatermark
		if f.isReadCommitted {
			logEnd = fetched.LastStableOffset
		}
		for records := range slices.Chunk(fetched.Records, maxGroupRecords) {
			if maxRecordCount -= len(records); maxRecordCount == 0 {
				f.unfinished = id
			}
			f.reportExpiry(id, f.tracker.stageRecords(id, records, fetched.LogStartOffset, logEnd))
			f.supplyIdlePipeline()
		}
		if loss, ok := errors.AsType[*kgo.ErrDataLoss](fetched.Err); ok {
			f.tracker.rewindPartition(id, kgo.EpochOffset{Epoch: loss.ResetToEpoch, Offset: loss.ResetTo})
			f.stage.GetLogger().Error("the brokers have truncated a partition, so its position moves back", "error", loss.Error())
		} else {
			f.recordFetch(id, fetched.Err)
		}
	})
}

// supplyIdlePipeline keeps the workers from waiting until the whole of a large response is staged.
func (f *fetcher) supplyIdlePipeline() {
	if demand := f.runtime.GetDemand(); demand.Waiting == 0 && !demand.IsPaused {
		f.assignmentMu.Lock()
		defer f.assignmentMu.Unlock()
		f.deliverStaged(demand)
	}
}

// deliverStaged delivers what the limits allow. The caller holds assignmentMu.
func (f *fetcher) deliverStaged(demand broker.Demand) {
	f.messages = f.tracker.admitRecords(f.messages[:0], demand.Suspended)
	f.runtime.Deliver(f.messages...)
	clear(f.messages)
}

// dispatch delivers staged records, pauses and resumes partitions, and returns how many records may be polled.
func (f *fetcher) dispatch(demand broker.Demand) (recordCount int, _ broker.Flow) {
	f.assignmentMu.Lock()
	defer f.assignmentMu.Unlock()
	f.deliverStaged(demand)
	refillThreshold := f.runtime.GetDemand().Waiting / 2
	plan := f.tracker.planFetches(demand.SuspendedBytes, f.sizer.estimateBatchMemory(), f.unfinished, refillThreshold == 0)
	if len(plan.toPause) > 0 {
		f.client.PauseFetchPartitions(groupByTopic(plan.toPause))
	}
	if len(plan.toResume) > 0 {
		f.client.ResumeFetchPartitions(groupByTopic(plan.toResume))
	}
	f.client.UpdateFetchMaxBytes(f.fetchBytes, f.sizer.computePartitionLimit(plan.partitionBytes))

	bufferedCount := int(f.client.BufferedFetchRecords())
	if f.flow = (broker.Flow{IsIdle: bufferedCount <= 0, IsAtCapacity: plan.isAtCapacity}); plan.isAtCapacity {
		f.flow.RefillThreshold = refillThreshold
		f.replanTimer.Reset(replanInterval)
	}
	switch {
	case !plan.canPoll:
		return 0, f.flow
	case bufferedCount <= 0:
		return 1, f.flow // the size of the records is not known until a response has arrived
	case !plan.needsRecords && time.Since(f.polledAt) < maxPollInterval:
		return 0, f.flow // the client fetches nothing from a broker whose response it still holds
	case !plan.needsRecords:
		return 1, f.flow
	}
	meanSize := max(0, int(f.client.BufferedFetchBytes()))/bufferedCount + recordOverhead
	return max(1, plan.pollBytes/meanSize), f.flow
}

func groupByTopic(ids []partitionID) map[string][]int32 {
	partitions := map[string][]int32{}
	for _, id := range ids {
		partitions[id.topic] = append(partitions[id.topic], id.number)
	}
	return partitions
}
