package kafka

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// The timestamps with which a ListOffsets request asks for the ends of a partition.
	latestOffset, earliestOffset = -1, -2
	// readCommitted is the isolation level that hides the records of open and aborted transactions.
	readCommitted = 1
	// topicCreationTimeout is how long a topic may be unknown after a request that creates it.
	topicCreationTimeout = 10 * time.Second
)

// configurationErrors are those with which a broker rejects a client's settings or identity. A retry cannot succeed.
var configurationErrors = []error{
	kerr.UnknownTopicOrPartition, kerr.InvalidTopicException, kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed,
	kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.InvalidSessionTimeout, kerr.InconsistentGroupProtocol,
}

func isAnyOf(err error, targets []error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

func getIsolationLevel(client *kgo.Client) int8 {
	return client.OptValue(kgo.FetchIsolationLevel).(int8)
}

type topicDescription struct {
	name       string
	id         [16]byte
	identity   topicIdentity
	partitions []partitionID
	err        error
}

// replaces reports whether the topic was created after earlier, which had its name, was deleted.
func (i topicIdentity) replaces(earlier topicIdentity) bool {
	return i.clusterHash == earlier.clusterHash && i.topicHash != earlier.topicHash && i.topicHash != 0 && earlier.topicHash != 0
}

// describeTopics asks a broker, and not the client's cache.
func describeTopics(ctx context.Context, client *kgo.Client, names []string) (map[string]topicDescription, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = client.OptValue(kgo.AllowAutoTopicCreation).(bool)
	request.Topics = []kmsg.MetadataRequestTopic{} // nil would ask for every topic
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}
	var clusterHash uint32
	if response.ClusterID != nil {
		clusterHash = crc32.ChecksumIEEE([]byte(*response.ClusterID))
	}
	topics := map[string]topicDescription{}
	for _, found := range response.Topics {
		if found.Topic == nil {
			continue
		}
		topic := topicDescription{name: *found.Topic, id: found.TopicID, identity: topicIdentity{clusterHash, binary.BigEndian.Uint32(found.TopicID[:])}}
		if found.ErrorCode != 0 {
			topic.err = fmt.Errorf("topic %q: %w", topic.name, kerr.ErrorForCode(found.ErrorCode))
		}
		for _, partition := range found.Partitions {
			topic.partitions = append(topic.partitions, partitionID{topic.name, partition.Partition})
		}
		topics[topic.name] = topic
	}
	return topics, nil
}

// checkTopics returns an error unless every topic exists and may be used. If the client may create topics, it waits for that,
// because a broker answers UNKNOWN_TOPIC_OR_PARTITION to the very request that creates one.
func checkTopics(ctx context.Context, client *kgo.Client, names ...string) error {
	deadline := time.Now().Add(topicCreationTimeout)
	for failureCount := 1; ; failureCount++ {
		requestCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		topics, err := describeTopics(requestCtx, client, names)
		cancel()
		for _, name := range names {
			err = errors.Join(err, topics[name].err)
		}
		if !isBeingCreated(client, err) || time.Now().After(deadline) {
			return err
		}
		if err := requestBackoff.Sleep(ctx, failureCount); err != nil {
			return err
		}
	}
}

func isBeingCreated(client *kgo.Client, err error) bool {
	return errors.Is(err, kerr.UnknownTopicOrPartition) && client.OptValue(kgo.AllowAutoTopicCreation).(bool)
}

// listOffsets asks the leader of each partition for the offset at timestamp. After an error, it still returns the answers that it has.
func listOffsets(ctx context.Context, client *kgo.Client, ids []partitionID, timestamp int64) (map[partitionID]int64, error) {
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel = getIsolationLevel(client)
	for name, numbers := range groupByTopic(ids) {
		topic := kmsg.ListOffsetsRequestTopic{Topic: name}
		for _, number := range numbers {
			partition := kmsg.NewListOffsetsRequestTopicPartition()
			partition.Partition, partition.Timestamp = number, timestamp
			topic.Partitions = append(topic.Partitions, partition)
		}
		request.Topics = append(request.Topics, topic)
	}
	response, err := request.RequestWith(ctx, client)
	if response == nil {
		return nil, err
	}
	offsets := map[partitionID]int64{}
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			if id := (partitionID{topic.Topic, partition.Partition}); partition.ErrorCode != 0 {
				err = fmt.Errorf("partition %s: %w", id, kerr.ErrorForCode(partition.ErrorCode))
			} else {
				offsets[id] = partition.Offset
			}
		}
	}
	return offsets, err
}
