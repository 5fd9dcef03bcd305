package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// monitorInterval is the time between two checks of the brokers, which also refresh the backlog.
const monitorInterval = 5 * time.Second

// topicState is what the monitor knows about a topic's name.
type topicState struct {
	identity     topicIdentity
	wasRecreated bool
}

// monitorBrokers checks the brokers until a drain starts. The client retries a failed fetch silently and without limit, so
// nothing else would show that a broker is gone.
func (s *source) monitorBrokers(client *kgo.Client) {
	draining, _ := s.stage.GetContexts()
	if !client.OptValue(kgo.ConsumeRegex).(bool) {
		if err := checkTopics(draining, client, s.topics...); isAnyOf(err, configurationErrors) {
			s.stage.DrainWithError(fmt.Errorf("kafka: %w", err)) // although another topic may have been assigned already
		}
	}
	for {
		ctx, cancel := context.WithTimeout(draining, requestTimeout)
		err := cmp.Or(s.refreshTopics(ctx, client), s.refreshLogRanges(ctx, client))
		if cancel(); draining.Err() != nil {
			return
		}
		s.recordResult(subjectBrokers, err)
		select {
		case <-time.After(monitorInterval):
		case <-s.assigned:
		case <-draining.Done():
			return
		}
	}
}

// refreshTopics has the client subscribe again to each topic that was recreated. It would otherwise fetch the deleted one forever.
func (s *source) refreshTopics(ctx context.Context, client *kgo.Client) error {
	topics, err := describeTopics(ctx, client, client.GetConsumeTopics())
	for name, topic := range topics {
		if topic.err != nil {
			if !client.OptValue(kgo.ConsumeRegex).(bool) && !isBeingCreated(client, topic.err) {
				err = topic.err
			}
			continue
		}
		if known, _ := s.topicStates.LoadOrStore(name, topicState{identity: topic.identity}); topic.identity.replaces(known.(topicState).identity) {
			s.stage.GetLogger().Error("a topic was deleted and recreated, so it is consumed from its start", "topic", name)
			s.topicStates.Store(name, topicState{identity: topic.identity, wasRecreated: true})
			s.tracker.markDeleted(name, topic.identity)
			client.PurgeTopicsFromClient(name)
			client.AddConsumeTopics(name)
		}
	}
	return err
}

func (s *source) wasRecreated(topic topicDescription) bool {
	known, ok := s.topicStates.Load(topic.name)
	return ok && (known.(topicState).wasRecreated || topic.identity.replaces(known.(topicState).identity))
}

// refreshLogRanges asks the leader of each partition for the start and the end of its log.
func (s *source) refreshLogRanges(ctx context.Context, client *kgo.Client) error {
	t := s.tracker
	t.mu.Lock()
	ids := slices.Collect(maps.Keys(t.partitions))
	t.mu.Unlock()
	if len(ids) == 0 {
		return nil
	}
	starts, startErr := listOffsets(ctx, client, ids, earliestOffset)
	ends, endErr := listOffsets(ctx, client, ids, latestOffset)
	for _, id := range ids {
		start, hasStart := starts[id]
		end, hasEnd := ends[id]
		if !hasStart || !hasEnd {
			start, end = 0, -1
		}
		lostCount, fetchErr := t.setLogRange(id, start, end, client.BufferedFetchRecords() == 0)
		s.reportExpiry(id, lostCount)
		s.health.Record(id.getFetchSubject(), fetchErr) // after some errors the client stops the partition, and says so only once
	}
	return cmp.Or(startErr, endErr)
}

// setLogRange records the range of a partition's log, whose end is -1 if it is unknown. It returns how many offsets have
// expired unread, and the error with which the partition's fetches still fail.
//
// No fetch shows that the position has expired if the partition is paused or its log is empty. The position then moves to the
// start of the log here, at the second such check, when no response with the missing records can be in transit any more.
func (t *tracker) setLogRange(id partitionID, start, end int64, isClientBufferEmpty bool) (lostCount int64, fetchErr error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.partitions[id]
	if p == nil {
		return 0, nil
	}
	p.logStart, p.logEnd, t.listedAt = start, end, time.Now()
	switch position := p.position.Offset; {
	case position < 0 || position >= start || p.isDeleted || !p.isPaused && !isClientBufferEmpty:
		p.expiredPosition = -1
	case position != p.expiredPosition:
		p.expiredPosition = position
	default:
		lostCount, p.position, p.inherited = start-position, kgo.EpochOffset{Epoch: -1, Offset: start}, nil
		t.lostCount += lostCount
	}
	if !p.hasBacklog() || p.isPaused { // the client does not report a successful fetch that has no records
		p.fetchErr = nil
	}
	return lostCount, p.fetchErr
}
