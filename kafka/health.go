package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/stream/operator"
)

const (
	// monitorInterval is the time between two checks of the brokers, which also refresh the backlog.
	monitorInterval = 5 * time.Second
	// minLogInterval is the minimum time between two log records about one subject.
	minLogInterval = 10 * time.Second
	// latestOffset asks a ListOffsets request for the end of a partition.
	latestOffset = -1
)

// What can fail, apart from the fetches of each partition.
const (
	subjectBrokers = "checking the brokers"
	subjectGroup   = "membership of the group"
	subjectCommit  = "committing offsets"
)

func (id partitionID) getFetchSubject() string { return "fetching partition " + id.String() }

// configurationErrors are those with which a broker rejects a consumer's settings or identity. A retry cannot succeed.
var configurationErrors = []error{
	kerr.UnknownTopicOrPartition, kerr.InvalidTopicException, kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed,
	kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.InvalidSessionTimeout, kerr.InconsistentGroupProtocol,
}

func isAnyOf(err error, targets []error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// health holds the last error of each subject that is failing.
type health struct {
	stage *operator.Stage

	mu       sync.Mutex
	failures map[string]healthFailure
}

type healthFailure struct {
	err      error
	loggedAt time.Time
}

// record records the result of an attempt. A nil err clears the subject.
func (h *health) record(subject string, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err == nil {
		delete(h.failures, subject)
		return
	}
	if h.failures == nil {
		h.failures = map[string]healthFailure{}
	}
	loggedAt := h.failures[subject].loggedAt
	if time.Since(loggedAt) >= minLogInterval {
		loggedAt = time.Now()
		h.stage.GetLogger().Warn("a Kafka operation has failed", "operation", subject, "error", err.Error())
	}
	h.failures[subject] = healthFailure{fmt.Errorf("%s: %w", subject, err), loggedAt}
}

func (h *health) clear(subject string) { h.record(subject, nil) }

func (s *source) checkHealth() error {
	errs := []error{s.ledger.checkCommitProgress(s.stuckAfter)}
	s.health.mu.Lock()
	defer s.health.mu.Unlock()
	for _, subject := range slices.Sorted(maps.Keys(s.health.failures)) {
		errs = append(errs, s.health.failures[subject].err)
	}
	return errors.Join(errs...)
}

// recordResult updates the health. Until the source has joined its group, an error in its configuration ends Run.
func (s *source) recordResult(subject string, err error) {
	if isAnyOf(err, configurationErrors) && !s.wasAssigned.Load() {
		s.stage.DrainWithError(fmt.Errorf("kafka: %s: %w", subject, err))
	}
	s.health.record(subject, err)
}

func (s *source) recordFetch(id partitionID, err error) {
	if _, ok := errors.AsType[*kgo.ErrDataLoss](err); ok {
		s.stage.GetLogger().Error("the brokers have lost records, and fetching continues", "error", err.Error())
	} else if _, ok := errors.AsType[*kgo.ErrGroupSession](err); ok {
		s.recordResult(subjectGroup, err)
	} else if id.topic == "" || id.number < 0 {
		s.recordResult(subjectBrokers, err)
	} else {
		s.health.record(id.getFetchSubject(), err)
	}
}

func (s *source) recordCommit(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, err error) {
	if err == nil {
		for _, topic := range response.Topics {
			for _, partition := range topic.Partitions {
				if partition.ErrorCode != 0 {
					err = kerr.ErrorForCode(partition.ErrorCode)
				}
			}
		}
	}
	if !isAnyOf(err, []error{context.Canceled, kerr.RebalanceInProgress}) { // both are normal in a rebalance
		s.health.record(subjectCommit, err)
	}
}

// monitorBrokers checks the brokers until a drain starts. The client retries a failed fetch silently and without limit, so
// nothing else would show that a broker is gone.
func (s *source) monitorBrokers(client *kgo.Client) {
	draining, _ := s.stage.GetContexts()
	for isFirst := true; ; isFirst = false {
		ctx, cancel := context.WithTimeout(draining, requestTimeout)
		var err error
		if ids := s.ledger.listPartitions(); !isFirst && len(ids) > 0 {
			err = s.refreshBacklog(ctx, client, ids)
		} else if client.OptValue(kgo.ConsumeRegex).(bool) {
			err = client.Ping(ctx)
		} else if err = checkTopics(ctx, client, s.topics...); isFirst && isAnyOf(err, configurationErrors) {
			s.stage.DrainWithError(fmt.Errorf("kafka: %w", err)) // although another topic may have been assigned already
		}
		if cancel(); draining.Err() != nil {
			return
		}
		s.recordResult(subjectBrokers, err)
		select {
		case <-time.After(monitorInterval):
		case <-draining.Done():
			return
		}
	}
}

// refreshBacklog asks the leader of each partition for its end.
func (s *source) refreshBacklog(ctx context.Context, client *kgo.Client, ids []partitionID) error {
	request, topicIndexes := kmsg.NewPtrListOffsetsRequest(), map[string]int{}
	for _, id := range ids {
		if _, ok := topicIndexes[id.topic]; !ok {
			topicIndexes[id.topic], request.Topics = len(request.Topics), append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: id.topic})
		}
		partition := kmsg.NewListOffsetsRequestTopicPartition()
		partition.Partition, partition.Timestamp = id.number, latestOffset
		topic := &request.Topics[topicIndexes[id.topic]]
		topic.Partitions = append(topic.Partitions, partition)
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	s.ledger.setStartOffsets(client.CommittedOffsets())
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			if id := (partitionID{topic.Topic, partition.Partition}); partition.ErrorCode != 0 {
				err = fmt.Errorf("partition %s: %w", id, kerr.ErrorForCode(partition.ErrorCode))
			} else if s.ledger.setEndOffset(id, partition.Offset) {
				s.health.clear(id.getFetchSubject()) // the client does not report a successful fetch that has no records
			}
		}
	}
	return err
}

// checkTopics returns an error unless every topic exists and may be used.
func checkTopics(ctx context.Context, client *kgo.Client, topics ...string) error {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = client.OptValue(kgo.AllowAutoTopicCreation).(bool)
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	for _, topic := range response.Topics {
		if topic.ErrorCode != 0 && topic.Topic != nil {
			return fmt.Errorf("topic %q: %w", *topic.Topic, kerr.ErrorForCode(topic.ErrorCode))
		}
	}
	return nil
}
