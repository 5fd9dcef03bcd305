package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/wakeup"
)

type (
	startOffsets = map[string]map[int32]kgo.Offset
	adjustFunc   = func(context.Context, startOffsets) (startOffsets, error)
)

// startPartitions decides where the client starts to fetch newly assigned partitions. adjust is the user's function, or nil.
func (s *source) startPartitions(
	ctx context.Context, client *kgo.Client, fetched *kmsg.OffsetFetchResponse, offsets startOffsets, adjust adjustFunc,
) (startOffsets, error) {
	topics, err := describeTopics(ctx, client, slices.Collect(maps.Keys(offsets)))
	if err != nil {
		return nil, err
	}
	commits := readCommits(fetched, topics)
	for name, partitions := range offsets {
		topic := topics[name]
		if topic.err != nil && !isAnyOf(topic.err, configurationErrors) {
			return nil, topic.err
		}
		if err := s.resolveStartOffsets(ctx, client, topic, partitions, commits); err != nil {
			return nil, fmt.Errorf("finding the start of topic %q: %w", name, err)
		}
	}
	if adjust != nil {
		if offsets, err = adjust(ctx, offsets); err != nil {
			return nil, err
		}
	}
	for name, partitions := range offsets {
		for number, offset := range partitions {
			id := partitionID{name, number}
			start, isCommitted := commits[id]
			if !isCommitted || offset.WithEpoch(-1) != kgo.NewOffset().At(start.Offset) {
				start = commit{EpochOffset: kgo.EpochOffset{Epoch: -1, Offset: -1}}
			}
			s.tracker.startPartition(id, topics[name].identity, start)
		}
	}
	wakeup.Send(s.assigned)
	return offsets, nil
}

// resolveStartOffsets replaces each offset of one topic that would skip records, and updates commits to match.
//
// A start offset that depends on the time, such as AtEnd, is resolved once for the whole topic, and committed. A partition that
// has no commit although another of its topic has one was therefore added later, and is read from its start.
func (s *source) resolveStartOffsets(
	ctx context.Context, client *kgo.Client, topic topicDescription, offsets map[int32]kgo.Offset, commits map[partitionID]commit,
) error {
	var uncommitted []int32
	for number := range offsets {
		id := partitionID{topic.name, number}
		if c := parseCheckpoint(commits[id]); c != nil && topic.identity.replaces(c.topic) {
			delete(commits, id) // a late commit for the deleted topic has reached its successor
			offsets[number] = kgo.NewOffset().AtStart()
		} else if _, isCommitted := commits[id]; !isCommitted {
			uncommitted = append(uncommitted, number)
		}
	}
	timestamp, dependsOnTime := getStartTimestamp(client)
	if len(uncommitted) == 0 || !dependsOnTime || topic.err != nil {
		return nil
	}
	groupCommits, err := s.fetchCommits(ctx, client, topic)
	if err != nil {
		return err
	}
	if len(groupCommits) == 0 {
		if s.wasRecreated(topic) {
			timestamp = earliestOffset
		}
		if groupCommits, err = s.commitStart(ctx, client, topic, timestamp); err != nil {
			return err
		}
	}
	for _, number := range uncommitted {
		id := partitionID{topic.name, number}
		if start, isCommitted := groupCommits[id]; isCommitted {
			commits[id], offsets[number] = start, kgo.NewOffset().At(start.Offset)
		} else {
			offsets[number] = kgo.NewOffset().AtStart()
		}
	}
	return nil
}

// getStartTimestamp returns the ListOffsets timestamp of the client's start offset, if that is AtEnd or AfterMilli.
func getStartTimestamp(client *kgo.Client) (timestamp int64, ok bool) {
	start := client.OptValue(kgo.ConsumeStartOffset).(kgo.Offset)
	timestamp = start.EpochOffset().Offset
	return timestamp, start == start.AtEnd().Relative(0) || timestamp >= 0 && start == start.AfterMilli(timestamp)
}

// commitStart commits the offset at timestamp for every partition of topic, also for those of other members, in one request.
func (s *source) commitStart(ctx context.Context, client *kgo.Client, topic topicDescription, timestamp int64) (map[partitionID]commit, error) {
	offsets, err := listOffsets(ctx, client, topic.partitions, latestOffset)
	if err != nil {
		return nil, err
	}
	matches := offsets
	if timestamp != latestOffset {
		if matches, err = listOffsets(ctx, client, topic.partitions, timestamp); err != nil {
			return nil, err
		}
	}
	commits := map[partitionID]commit{}
	for id, offset := range offsets {
		if matches[id] >= 0 { // no record has the timestamp otherwise
			offset = matches[id]
		}
		commits[id] = newStartCommit(topic.identity, offset)
	}
	rejections, err := s.sendCommits(ctx, client, s.newCommitRequest(client), commits)
	for _, rejection := range rejections {
		err = rejection
	}
	return commits, err
}

// fetchCommits returns the group's commits for all partitions of topic.
func (s *source) fetchCommits(ctx context.Context, client *kgo.Client, topic topicDescription) (map[partitionID]commit, error) {
	request, group := kmsg.NewPtrOffsetFetchRequest(), kmsg.NewOffsetFetchRequestGroup()
	group.Group = s.group
	group.Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: topic.name, Partitions: groupByTopic(topic.partitions)[topic.name]}}
	request.Groups = append(request.Groups, group)
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}
	for _, group := range response.Groups {
		if err := kerr.ErrorForCode(group.ErrorCode); err != nil {
			return nil, err
		}
	}
	return readCommits(response, map[string]topicDescription{topic.name: topic}), nil
}

func readCommits(response *kmsg.OffsetFetchResponse, topics map[string]topicDescription) map[partitionID]commit {
	namesByID := map[[16]byte]string{}
	for name, topic := range topics {
		namesByID[topic.id] = name
	}
	commits := map[partitionID]commit{}
	for _, group := range response.Groups {
		for _, topic := range group.Topics {
			if topic.Topic == "" {
				topic.Topic = namesByID[topic.TopicID]
			}
			for _, stored := range topic.Partitions {
				found := commit{EpochOffset: kgo.EpochOffset{Epoch: stored.LeaderEpoch, Offset: stored.Offset}}
				if stored.Metadata != nil {
					found.metadata = *stored.Metadata
				}
				if stored.ErrorCode == 0 && stored.Offset >= 0 {
					commits[partitionID{topic.Topic, stored.Partition}] = found
				}
			}
		}
	}
	return commits
}
