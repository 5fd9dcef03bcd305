package kafka

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// ErrRevoked is the cause with which a callback's context ends when its record's partition has moved to another consumer.
var ErrRevoked = errors.New("kafka: the partition is no longer assigned to this consumer")

// The client calls assign, revoke and lose one at a time, and never between a poll and the delivery of its records.

func (s *source) assign(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	s.tracker.addPartitions(partitions)
	s.wasAssigned.Store(true)
	s.runtime.Notify() // the shares have changed
	s.health.Record(subjectGroup, nil)
	s.health.Record(subjectCommit, nil)
}

// revoke lets the started records of the partitions finish, up to a deadline, and commits before it gives the partitions up.
func (s *source) revoke(ctx context.Context, client *kgo.Client, partitions map[string][]int32) {
	s.assignmentMu.Lock()
	records, settled := s.tracker.startRevocation(partitions)
	s.assignmentMu.Unlock()
	if len(records) > 0 {
		for _, r := range slices.Backward(records) { // last first, so that none starts in place of an earlier one of its key
			r.Withdraw()
		}
		s.runtime.Notify() // so that the open batches are flushed
		_, halted := s.stage.GetContexts()
		rebalanceTimeout := client.OptValue(kgo.RebalanceTimeout).(time.Duration)
		waitCtx, cancel := context.WithTimeout(halted, min(s.runtime.GetDrainTimeout(), rebalanceTimeout/2))
		defer cancel()
		select {
		case <-settled:
		case <-waitCtx.Done():
		}
	}
	commitCtx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// With the consumer protocol of Kafka 4, the member's epoch is stale until the next heartbeat returns.
	err := s.commitWithRetries(commitCtx, client, func(err error) bool { return errors.Is(err, kerr.StaleMemberEpoch) })
	if err != nil {
		s.stage.GetLogger().Warn("offsets were not committed before a rebalance", "error", err.Error())
	}
	s.abandon(client, partitions)
}

// lose ends an assignment that the group has already ended, so that no commit is possible.
func (s *source) lose(_ context.Context, client *kgo.Client, partitions map[string][]int32) {
	for p, uncommitted := range s.tracker.listCommits() {
		if slices.Contains(partitions[p.id.topic], p.id.number) {
			s.stage.GetLogger().Warn("a partition was lost before its progress was committed", "partition", p.id.String(), "offset", uncommitted.Offset)
		}
	}
	s.abandon(client, partitions)
}

// abandon cancels all work on the partitions. Nothing that completes later is committed.
func (s *source) abandon(client *kgo.Client, partitions map[string][]int32) {
	s.assignmentMu.Lock()
	records := s.tracker.removePartitions(partitions)
	client.ResumeFetchPartitions(partitions) // a pause would outlast the assignment
	s.assignmentMu.Unlock()
	for _, r := range slices.Backward(records) {
		r.Withdraw()
		r.Revoke(ErrRevoked)
	}
	s.runtime.Notify()
	for id := range listPartitionIDs(partitions) {
		s.health.Record(id.getFetchSubject(), nil)
	}
}
