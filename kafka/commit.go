package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/backoff"
)

// maxCheckpointTotal limits the checkpoints of one request, which the brokers store as one batch of about 1 MB at most.
const maxCheckpointTotal = 300_000

var (
	requestBackoff = backoff.Policy{Base: 100 * time.Millisecond, Max: 2 * time.Second}
	// rebalanceErrors reject a commit until this member has joined the group's next generation.
	rebalanceErrors = []error{kerr.RebalanceInProgress, kerr.IllegalGeneration, kerr.StaleMemberEpoch}
	// membershipErrors reject a commit because the group has removed this member.
	membershipErrors = []error{kerr.UnknownMemberID, kerr.FencedInstanceID, kerr.FencedMemberEpoch}
)

// listCommits returns the commits that differ from the confirmed ones.
func (t *tracker) listCommits() map[*partition]commit {
	commits := map[*partition]commit{}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.partitions {
		if p.position.Offset < 0 || p.isDeleted {
			continue
		}
		// An idle partition is not committed only to replace the metadata or the epoch that it started with.
		isUntouched := p.position == p.committed.EpochOffset && p.first == nil && p.doneEnd.Offset < 0
		if next := p.buildCommit(min(maxCheckpointBytes, maxCheckpointTotal/len(t.partitions))); next != p.committed && !isUntouched {
			commits[p] = next
		}
	}
	return commits
}

// commitUntilSettled commits periodically, and once more when every outcome is known. That commit is retried until ctx ends.
func (s *source) commitUntilSettled(ctx context.Context, settled <-chan struct{}, client *kgo.Client) {
	ticker := time.NewTicker(client.OptValue(kgo.AutoCommitInterval).(time.Duration))
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			s.reportStuckRecords()
			commitCtx, cancel := context.WithTimeout(ctx, requestTimeout)
			if err := s.commitProgress(commitCtx, client); !isAnyOf(err, rebalanceErrors) {
				s.health.Record(subjectCommit, err)
			}
			cancel()
		case <-settled:
			if err := s.commitWithRetries(ctx, client, func(err error) bool { return !isAnyOf(err, membershipErrors) }); err != nil {
				s.stage.DrainWithError(fmt.Errorf("kafka: completed records will be processed again: %w", err))
			}
			return
		}
	}
}

// commitWithRetries returns an error, which names the offsets, unless all progress that the tracker has now is committed.
func (s *source) commitWithRetries(ctx context.Context, client *kgo.Client, isRetriable func(error) bool) error {
	commits := s.tracker.listCommits()
	err := s.commitProgress(ctx, client)
	lastErr := err
	if err != nil && ctx.Err() != nil {
		lastErr = errors.New("no broker has answered in time")
	}
	for failureCount := 1; err != nil && isRetriable(err) && requestBackoff.Sleep(ctx, failureCount) == nil; failureCount++ {
		if err = s.commitProgress(ctx, client); err != nil && ctx.Err() == nil {
			lastErr = err
		}
	}
	var uncommitted []string // includes the partitions that were lost meanwhile
	s.tracker.mu.Lock()
	defer s.tracker.mu.Unlock()
	for p, expected := range commits {
		if lastErr != nil && p.committed != expected && (err != nil || s.tracker.partitions[p.id] != p) {
			uncommitted = append(uncommitted, fmt.Sprintf("%s at %d", p.id, expected.Offset))
		}
	}
	if len(uncommitted) == 0 {
		return nil
	}
	slices.Sort(uncommitted)
	return fmt.Errorf("cannot commit %s: %w", strings.Join(uncommitted, ", "), lastErr)
}

// commitProgress commits what has changed, and waits for the result.
func (s *source) commitProgress(ctx context.Context, client *kgo.Client) error {
	if err := s.commitPermit.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.commitPermit.Release(1)
	request := s.newCommitRequest(client) // first, so that a partition which is lost meanwhile is not committed in a later generation
	commits, commitsByID := s.tracker.listCommits(), map[partitionID]commit{}
	for p, next := range commits {
		commitsByID[p.id] = next
	}
	rejections, err := s.sendCommits(ctx, client, request, commitsByID)
	if err != nil {
		return err
	}
	s.tracker.mu.Lock()
	defer s.tracker.mu.Unlock()
	for p, sent := range commits {
		if rejections[p.id] == nil {
			p.committed = sent
		} else {
			err = rejections[p.id]
		}
	}
	return err
}

// newCommitRequest builds a request of the source's own. The client's commits cannot move back after a truncation, and wait for
// the end of a rebalance, although the brokers accept them while the group waits for its members.
func (s *source) newCommitRequest(client *kgo.Client) kmsg.OffsetCommitRequest {
	request := kmsg.NewOffsetCommitRequest()
	request.Group = s.group
	request.MemberID, request.Generation = client.GroupMetadata()
	if instanceID, _ := client.OptValue(kgo.InstanceID).(string); instanceID != "" {
		request.InstanceID = &instanceID
	}
	return request
}

// sendCommits returns the error of each partition that the brokers have rejected.
func (s *source) sendCommits(
	ctx context.Context, client *kgo.Client, request kmsg.OffsetCommitRequest, commits map[partitionID]commit,
) (map[partitionID]error, error) {
	if len(commits) == 0 {
		return nil, nil
	}
	if request.Generation < 0 { // the brokers would take it for the commit of a tool, which needs no membership
		return nil, kerr.UnknownMemberID
	}
	omitsMetadata, partitions := s.omitsMetadata.Load(), map[string][]kmsg.OffsetCommitRequestTopicPartition{}
	for id, next := range commits {
		entry := kmsg.NewOffsetCommitRequestTopicPartition()
		if entry.Partition, entry.Offset, entry.LeaderEpoch = id.number, next.Offset, next.Epoch; !omitsMetadata {
			entry.Metadata = &next.metadata
		}
		partitions[id.topic] = append(partitions[id.topic], entry)
	}
	request.Topics = nil
	for topic, entries := range partitions {
		request.Topics = append(request.Topics, kmsg.OffsetCommitRequestTopic{Topic: topic, Partitions: entries})
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}
	rejections := map[partitionID]error{}
	for _, topic := range response.Topics {
		for _, result := range topic.Partitions {
			err := kerr.ErrorForCode(result.ErrorCode)
			if !omitsMetadata && (errors.Is(err, kerr.OffsetMetadataTooLarge) || errors.Is(err, kerr.InvalidCommitOffsetSize)) {
				s.omitsMetadata.Store(true)
				s.stage.GetLogger().Warn("commits now omit their metadata, so a restart repeats all records after the offset", "error", err.Error())
				return s.sendCommits(ctx, client, request, commits)
			}
			if err != nil {
				rejections[partitionID{topic.Topic, result.Partition}] = err
			}
		}
	}
	return rejections, nil
}
