//go:build synctests

package kafka_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/kafka"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

var seedCount = flag.Int("seeds", 6, "the number of seeds that each simulation runs")

const (
	simulatedPartitionCount, simulatedRecordCount = 4, 150
	smallTopic                                    = "small"
)

// simulation checks the consumers of one group against what every one of them has completed.
type simulation struct {
	*cluster
	keys [simulatedPartitionCount][]string

	mu      sync.Mutex
	random  *rand.Rand
	isDone  [simulatedPartitionCount][simulatedRecordCount]bool
	hasSink bool // the records then go through kafka.Sink
}

// isOversized reports whether the output topic rejects the record at offset.
func isOversized(offset int64) bool { return offset%50 == 49 }

// TestSimulation starts, drains, kills and disconnects consumers while callbacks and sends fail and leaders move.
// No commit may pass a record
// that is not done, no record may start before its key's earlier ones are done, and in the end everything must be committed.
func TestSimulation(t *testing.T) {
	for seed := range flowtest.LimitIfShort(*seedCount, 3) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			runWithCluster(t, simulatedPartitionCount, func(c *cluster) {
				(&simulation{cluster: c, random: rand.New(rand.NewPCG(uint64(seed), 0)), hasSink: seed%3 == 2}).run()
			})
		})
	}
}

func (s *simulation) drawInt(limit int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.random.IntN(limit)
}

func (s *simulation) run() {
	keyCount := 1 + s.drawInt(12)
	for partition := range s.keys {
		for range simulatedRecordCount {
			s.keys[partition] = append(s.keys[partition], []string{"", "a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"}[s.drawInt(keyCount+1)])
		}
		s.put(int32(partition), s.keys[partition]...)
	}
	s.ControlKey(int16(kmsg.OffsetCommit), s.checkCommit)
	s.ControlKey(int16(kmsg.OffsetForLeaderEpoch), s.answerEpochEnd)
	if s.hasSink {
		s.NoErr(s.CreateTopic(smallTopic, 2, map[string]string{"max.message.bytes": "5000"}))
	}
	go s.enforceGroupTimeouts()
	config := consumerConfig{sourceOptions: []stream.Option{kafka.MaxInFlight([]int{20, 200, 10_000}[s.drawInt(3)])}}
	// The protocols are the cooperative one, one that revokes every partition in each rebalance, and that of Kafka 4.
	config.clientOptions = [][]kgo.Opt{nil, {kgo.Balancers(kgo.RangeBalancer())}, {kgo.ServerSideBalancer()}}[s.drawInt(3)]
	members := []*consumer{s.startMember(config)}
	for range 12 {
		if s.hasSink && s.drawInt(2) == 0 {
			err := []*kerr.Error{kerr.NotEnoughReplicas, kerr.RequestTimedOut, kerr.NotLeaderForPartition, kerr.TopicAuthorizationFailed}[s.drawInt(4)]
			s.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: smallTopic, Partitions: []int32{int32(s.drawInt(2))}, Err: err, Count: 1 + s.drawInt(4)})
		}
		time.Sleep(time.Duration(s.drawInt(8000)) * time.Millisecond)
		index := s.drawInt(len(members))
		switch member, event := members[index], s.drawInt(6); {
		case event <= 1 || len(members) == 1 && event <= 3:
			members = append(members, s.startMember(config))
		case event <= 3:
			member.setDisconnected(event == 3) // a consumer that cannot commit or leave is as good as killed
			go func() { _ = member.stop() }()
			members = slices.Delete(members, index, index+1)
		case event == 4:
			member.setDisconnected(true)
			timer := time.AfterFunc(time.Duration(s.drawInt(30))*time.Second, func() { member.setDisconnected(false) })
			defer timer.Stop()
		default:
			s.ShufflePartitionLeaders()
		}
	}
	members = append(members, s.startMember(config))
	defer func() {
		for _, member := range members {
			s.t.Logf("the final state of a source: %+v", member.getSource())
		}
	}()
	for partition := range s.keys { // each wait has a timeout of five minutes
		s.waitForCommit(int32(partition), simulatedRecordCount)
	}
	if s.hasSink {
		s.checkOutput()
	}
	time.Sleep(time.Minute)
	for _, member := range members {
		s.waitUntil("every consumer is healthy and empty", func() bool {
			source := member.getSource()
			return source.Trouble == "" && source.Counters["backlog_in_flight"] == 0
		})
	}
}

func (s *simulation) startMember(config consumerConfig) *consumer {
	workers, batchSize := stream.Workers(1+s.drawInt(8)), []int{1, 1, 10}[s.drawInt(3)]
	if s.hasSink {
		config.pipelineOptions = []stream.Option{stream.Intercept(kafka.DeadLetter(s.newClient(), deadTopic, 100))}
	}
	return s.start(config, func(records stream.Stream[*kgo.Record]) {
		switch {
		case s.hasSink:
			kafka.Sink(stages.Map(records, s.buildOutput, workers), s.newClient(kgo.ProducerBatchCompression(kgo.NoCompression())), smallTopic)
		case batchSize == 1:
			stages.AckSink(records, func(ctx context.Context, r *kgo.Record) error { return s.process(ctx, []*kgo.Record{r}) }, workers)
		default:
			stages.AckSink(stages.Batch(records, batchSize, time.Second), s.process, workers)
		}
	})
}

// buildOutput returns a record whose value starts with its origin, in the form of the header DeadLetterSource.
func (s *simulation) buildOutput(ctx context.Context, r *kgo.Record) (*kgo.Record, error) {
	padding := 500
	if isOversized(r.Offset) {
		padding = 6000
	}
	output := kgo.SliceRecord(fmt.Appendf(nil, "%s/%d/%d%*s", r.Topic, r.Partition, r.Offset, padding, ""))
	if r.Key != nil {
		output.Key = fmt.Appendf(nil, "%d-%s", r.Partition, r.Key)
	}
	return output, s.process(ctx, []*kgo.Record{r})
}

// checkOutput checks that exactly the oversized records are dead letters, and that the others first appear in the order of their key.
func (s *simulation) checkOutput() {
	var (
		origins     = map[string]bool{}
		lastOffsets = map[string]int64{}
		partition   int
		offset      int64
	)
	addOrigin := func(text []byte) (isNew bool) {
		origin := strings.TrimSpace(string(text))
		_, err := fmt.Sscanf(origin, inputTopic+"/%d/%d", &partition, &offset)
		s.NoErr(err)
		isNew, origins[origin] = !origins[origin], true
		return isNew
	}
	for _, r := range s.read(smallTopic) {
		if addOrigin(r.Value) && r.Key != nil {
			s.True(offset >= lastOffsets[string(r.Key)])
			lastOffsets[string(r.Key)] = offset
		}
	}
	for _, r := range s.read(deadTopic) {
		addOrigin(r.Headers[1].Value)
		s.True(isOversized(offset))
	}
	s.Equal(len(origins), simulatedPartitionCount*simulatedRecordCount)
}

func (s *simulation) process(ctx context.Context, records []*kgo.Record) error {
	s.mu.Lock()
	for _, r := range records {
		for offset, key := range s.keys[r.Partition][:r.Offset] {
			if key != "" && key == string(r.Key) && !s.isDone[r.Partition][offset] {
				s.t.Errorf("partition %d: offset %d has started before offset %d of its key is done", r.Partition, r.Offset, offset)
			}
		}
	}
	s.mu.Unlock()
	duration := time.Duration(s.drawInt(1000)) * time.Millisecond
	if s.drawInt(150) == 0 {
		duration = 40 * time.Second // outlasts a revocation
	}
	select {
	case <-time.After(duration):
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.drawInt(10) == 0 {
		return errFailed
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range records {
		s.isDone[r.Partition][r.Offset] = true
	}
	return nil
}

// checkCommit observes a commit, and leaves the response to the cluster.
func (s *simulation) checkCommit(request kmsg.Request) (kmsg.Response, error, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, topic := range request.(*kmsg.OffsetCommitRequest).Topics {
		for _, commit := range topic.Partitions {
			if offset := slices.Index(s.isDone[commit.Partition][:commit.Offset], false); offset >= 0 {
				s.t.Errorf("partition %d is committed at %d, but offset %d is not done", commit.Partition, commit.Offset, offset)
			}
		}
	}
	return nil, nil, false
}

// answerEpochEnd answers as Kafka does for an epoch after which nothing was written: it ends at the end of the log. kfake says that
// the epoch is unknown, which the client takes for a truncation.
func (s *simulation) answerEpochEnd(request kmsg.Request) (kmsg.Response, error, bool) {
	response := request.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
	for _, topic := range request.(*kmsg.OffsetForLeaderEpochRequest).Topics {
		if topic.Topic != inputTopic {
			return nil, nil, false
		}
		answer := kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			answer.Partitions = append(answer.Partitions,
				kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: p.Partition, LeaderEpoch: p.LeaderEpoch, EndOffset: simulatedRecordCount})
		}
		response.Topics = append(response.Topics, answer)
	}
	s.KeepControl()
	return response, nil, true
}

// enforceGroupTimeouts does, after two minutes, what a broker does by its timeouts and kfake omits. kfake never expires a member whose
// connection was closed during its join, and it restarts the rebalance timeout at each join, so that retried joins never complete.
func (s *simulation) enforceGroupTimeouts() {
	var lastSeen sync.Map
	syncedAt := time.Now()
	s.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		switch request := request.(type) {
		case *kmsg.SyncGroupRequest:
			syncedAt = time.Now()
		case *kmsg.JoinGroupRequest:
			if lastSeen.Store(request.MemberID, time.Now()); time.Since(syncedAt) > 2*time.Minute {
				request.RebalanceTimeoutMillis = 100
			}
		case *kmsg.HeartbeatRequest:
			lastSeen.Store(request.MemberID, time.Now())
		}
		return nil, nil, false
	})
	for ctx := s.t.Context(); ; {
		select {
		case <-time.After(10 * time.Second):
		case <-ctx.Done():
			return
		}
		for memberID, seenAt := range lastSeen.Range {
			if time.Since(seenAt.(time.Time)) > 2*time.Minute {
				lastSeen.Delete(memberID)
				leave := kmsg.LeaveGroupRequest{Group: group, Members: []kmsg.LeaveGroupRequestMember{{MemberID: memberID.(string)}}}
				_, _ = leave.RequestWith(ctx, s.client)
			}
		}
	}
}
