package kafka

import (
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/stream/broker"
)

const (
	// maxPollRecords is the largest number of records that one poll takes from the client's buffer.
	maxPollRecords = 500
	// minPartitionFetchBytes is the least that a fetch requests of a partition, however small its share is.
	minPartitionFetchBytes = 16 << 10
	// dispatchInterval is the longest time between two dispatches.
	dispatchInterval = 100 * time.Millisecond
)

// fetcher moves records from the client's buffer to the partitions' lists, and from there to the pipeline.
//
// The client returns a response one partition after the other. Records are therefore staged, so that the last partition of a
// response starts as soon as the first, and neither needs more than its share of MaxInFlight.
type fetcher struct {
	*source
	client                        *kgo.Client
	fetchBytes, maxPartitionBytes int32 // the user's limits
	isReadCommitted               bool

	// The source's assignmentMu guards these.
	messages   []*broker.Message[*kgo.Record]
	unfinished partitionID // the partition in whose records the last poll ended
}

func newFetcher(s *source, client *kgo.Client) *fetcher {
	return &fetcher{
		source: s, client: client, isReadCommitted: getIsolationLevel(client) == readCommitted,
		fetchBytes: client.OptValue(kgo.FetchMaxBytes).(int32), maxPartitionBytes: client.OptValue(kgo.FetchMaxPartitionBytes).(int32),
	}
}

// run returns when a drain starts.
func (f *fetcher) run() {
	draining, _ := f.stage.GetContexts()
	pollable := make(chan struct{}, 1)
	var dispatcher sync.WaitGroup
	defer dispatcher.Wait()
	dispatcher.Go(func() { // a poll blocks until the brokers have records, and staged ones must not wait for that
		ticker := time.NewTicker(dispatchInterval)
		defer ticker.Stop()
		for draining.Err() == nil {
			if f.dispatch() > 0 {
				signal(pollable)
			}
			select {
			case <-f.runtime.GetNotifications():
			case <-ticker.C:
			case <-draining.Done():
			}
		}
	})
	for draining.Err() == nil {
		recordCount := f.dispatch()
		if recordCount == 0 {
			select {
			case <-pollable:
			case <-draining.Done():
			}
			continue
		}
		if fetches := f.client.PollRecords(draining, recordCount); draining.Err() == nil {
			f.stageFetches(fetches, recordCount)
		}
		f.client.AllowRebalance() // a rebalance waits only until the tracker has the records, not until they are processed
	}
}

func signal(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

func (f *fetcher) stageFetches(fetches kgo.Fetches, maxRecordCount int) {
	var unfinished partitionID
	fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
		id, logEnd := partitionID{fetched.Topic, fetched.Partition}, fetched.HighWatermark
		if f.isReadCommitted {
			logEnd = fetched.LastStableOffset
		}
		if len(fetched.Records) > 0 {
			if maxRecordCount -= len(fetched.Records); maxRecordCount == 0 {
				unfinished = id
			}
			f.reportExpiry(id, f.tracker.stageRecords(id, &fetched.FetchPartition, logEnd))
		}
		if loss, ok := errors.AsType[*kgo.ErrDataLoss](fetched.Err); ok {
			f.tracker.rewindPartition(id, kgo.EpochOffset{Epoch: loss.ResetToEpoch, Offset: loss.ResetTo})
			f.reportLoss("the brokers have truncated a partition, so its position moves back", loss)
		} else {
			f.recordFetch(id, fetched.Err)
		}
	})
	f.assignmentMu.Lock()
	defer f.assignmentMu.Unlock()
	f.unfinished = unfinished
}

// dispatch delivers staged records, pauses and resumes partitions, and returns how many records may be polled.
func (f *fetcher) dispatch() (recordCount int) {
	f.assignmentMu.Lock()
	defer f.assignmentMu.Unlock()
	demand := f.runtime.GetDemand()
	if !demand.IsPaused {
		f.messages = f.tracker.admitRecords(f.messages[:0], demand.Suspended)
		f.runtime.Deliver(f.messages...)
		clear(f.messages)
	}
	refillThreshold := f.runtime.GetDemand().Waiting / 2
	plan := f.tracker.planFetches(demand.SuspendedBytes, f.unfinished, refillThreshold == 0)
	if len(plan.toPause) > 0 {
		f.client.PauseFetchPartitions(groupByTopic(plan.toPause))
	}
	if len(plan.toResume) > 0 {
		f.client.ResumeFetchPartitions(groupByTopic(plan.toResume))
	}
	f.client.UpdateFetchMaxBytes(f.fetchBytes, min(f.maxPartitionBytes, int32(max(plan.prefetchBytes, minPartitionFetchBytes))))

	bufferedCount, canPoll := int(f.client.BufferedFetchRecords()), plan.canPoll && !demand.IsPaused
	flow := broker.Flow{IsIdle: !canPoll || bufferedCount == 0, IsAtCapacity: plan.isAtCapacity}
	if plan.isAtCapacity && !demand.IsPaused {
		flow.RefillThreshold = refillThreshold
	}
	f.runtime.SetFlow(flow)
	switch {
	case !canPoll:
		return 0
	case bufferedCount <= 0:
		return 1 // the size of the records is not known until a response has arrived
	}
	meanSize := int(f.client.BufferedFetchBytes())/bufferedCount + recordOverhead
	return max(1, min(maxPollRecords, plan.prefetchBytes/meanSize))
}

func groupByTopic(ids []partitionID) map[string][]int32 {
	partitions := map[string][]int32{}
	for _, id := range ids {
		partitions[id.topic] = append(partitions[id.topic], id.number)
	}
	return partitions
}
