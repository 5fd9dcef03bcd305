//go:build synctests

package kafka_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/kafka"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

const (
	incidentStart, incidentEnd = 30 * time.Second, 150 * time.Second
	// healthyTimeout is the time in which a valid record must be done once its key is free, unless a call for it has failed.
	healthyTimeout = 30 * time.Second
	// recoveryTimeout is the time after the incident in which every other valid record must be done. The longest backoff is 5 min.
	recoveryTimeout = 6 * time.Minute
	// maxPoisonCount is how many failing records a replica takes for poison, before it knows that there is an incident.
	maxPoisonCount = 25
)

// incidents decide whether a call for a valid record fails, at some time within the incident. sample is uniform in [0, 1).
var incidents = []struct {
	name  string
	fails func(elapsed time.Duration, replica int, sample float64) bool
}{
	{"poison", func(time.Duration, int, float64) bool { return false }},
	{"outage", func(time.Duration, int, float64) bool { return true }},
	{"half of the calls", func(_ time.Duration, _ int, sample float64) bool { return sample < 0.5 }},
	{"most calls", func(_ time.Duration, _ int, sample float64) bool { return sample < 0.9 }},
	{"flapping", func(elapsed time.Duration, _ int, _ float64) bool { return elapsed%(30*time.Second) < 25*time.Second }},
	{"failing replica", func(_ time.Duration, replica int, _ float64) bool { return replica == 0 }},
}

// trackedRecord is the history of one record. Its value is its index.
type trackedRecord struct {
	predecessor         *trackedRecord // the last earlier one with its key
	sentAt, resolvedAt  time.Time      // resolvedAt is when it was first done or dead-lettered
	isPoison, hasFailed bool
	resemblesPoison     bool // at its last failure, at most maxPoisonCount records had failed in its replica
}

type incidentSimulation struct {
	*cluster
	fails     func(time.Duration, int, float64) bool
	isPartial bool // some calls succeed among those that fail
	startedAt time.Time

	mu        sync.Mutex
	random    *rand.Rand
	records   []*trackedRecord
	lastOfKey map[int]*trackedRecord
}

// TestIncidentSimulation sends steady traffic to two replicas, through an incident, runs of poison and sometimes a deploy. Each
// valid record must be done within healthyTimeout or recoveryTimeout. One may be dead-lettered only if all its attempts fail while
// a partial outage still resembles poison.
func TestIncidentSimulation(t *testing.T) {
	for seed := range flowtest.LimitIfShort(*seedCount, 2) {
		incident := incidents[seed%len(incidents)]
		t.Run(fmt.Sprintf("seed=%d/%s", seed, incident.name), func(t *testing.T) {
			t.Parallel()
			runWithCluster(t, simulatedPartitionCount, func(c *cluster) {
				(&incidentSimulation{
					cluster: c, fails: incident.fails, isPartial: strings.HasSuffix(incident.name, "calls"),
					startedAt: time.Now(), random: rand.New(rand.NewPCG(uint64(seed), 1)), lastOfKey: map[int]*trackedRecord{},
				}).run(incident.name == "poison" || seed/len(incidents)%2 == 1)
			})
		})
	}
}

func (s *incidentSimulation) run(hasPoison bool) {
	keyCount, maxInFlight := []int{0, 40, 1000}[s.random.IntN(3)], []int{100, 10_000}[s.random.IntN(2)]
	poisonCount, hasDeploy := 1+s.random.IntN(30), s.random.IntN(3) == 0
	s.t.Logf("keyCount=%d maxInFlight=%d poisonCount=%d hasPoison=%t hasDeploy=%t", keyCount, maxInFlight, poisonCount, hasPoison, hasDeploy)
	replicas := []*consumer{s.startReplica(0, maxInFlight), s.startReplica(1, maxInFlight)}
	deadLetters := s.newClient(kgo.ConsumeTopics(deadTopic))
	for elapsed := time.Duration(0); elapsed < incidentEnd+time.Minute || !s.isResolved(); elapsed = time.Since(s.startedAt) {
		s.send(6, keyCount, false)
		if hasPoison && elapsed > incidentStart {
			s.send(poisonCount, keyCount*10, true)
			hasPoison = false
		}
		if hasDeploy && elapsed > (incidentStart+incidentEnd)/2 {
			s.NoErr(replicas[1].stop())
			s.startReplica(1, maxInFlight)
			hasDeploy = false
		}
		time.Sleep(2 * time.Second)
		s.check(deadLetters.PollFetches(nil).Records()) //nolint:staticcheck // a nil context makes the poll return at once
	}
}

// send sends count records. A keyCount of zero stands for no keys.
func (s *incidentSimulation) send(count, keyCount int, isPoison bool) {
	var outgoing []*kgo.Record
	s.mu.Lock()
	for range count {
		tracked := &trackedRecord{sentAt: time.Now(), isPoison: isPoison}
		r := &kgo.Record{Topic: inputTopic, Partition: s.random.Int32N(simulatedPartitionCount), Value: []byte(strconv.Itoa(len(s.records)))}
		if keyCount > 0 {
			key := s.random.IntN(keyCount)
			r.Key, r.Partition = []byte(strconv.Itoa(key)), int32(key%simulatedPartitionCount)
			tracked.predecessor, s.lastOfKey[key] = s.lastOfKey[key], tracked
		}
		s.records, outgoing = append(s.records, tracked), append(outgoing, r)
	}
	s.mu.Unlock()
	s.NoErr(s.client.ProduceSync(s.t.Context(), outgoing...).FirstErr())
}

func (s *incidentSimulation) getTracked(r *kgo.Record) *trackedRecord {
	index, _ := strconv.Atoi(string(r.Value))
	return s.records[index]
}

func (s *incidentSimulation) startReplica(replica, maxInFlight int) *consumer {
	failed := map[*trackedRecord]bool{}
	return s.start(consumerConfig{
		pipelineOptions: []stream.Option{stream.Intercept(kafka.DeadLetter(s.newClient(), deadTopic, 5))},
		sourceOptions:   []stream.Option{kafka.MaxInFlight(maxInFlight)},
	}, func(records stream.Stream[*kgo.Record]) {
		stages.AckSink(records, func(_ context.Context, r *kgo.Record) error {
			time.Sleep(20 * time.Millisecond)
			s.mu.Lock()
			defer s.mu.Unlock()
			tracked, elapsed := s.getTracked(r), time.Since(s.startedAt)
			if tracked.isPoison || elapsed >= incidentStart && elapsed < incidentEnd && s.fails(elapsed, replica, s.random.Float64()) {
				tracked.hasFailed, failed[tracked] = true, true
				tracked.resemblesPoison = s.isPartial && len(failed) <= maxPoisonCount
				return errFailed
			}
			if tracked.resolvedAt.IsZero() {
				tracked.resolvedAt = time.Now()
			}
			return nil
		}, stream.Workers(8))
	})
}

// isResolved reports whether all records from before the end of the incident are done or dead-lettered.
func (s *incidentSimulation) isResolved() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !slices.ContainsFunc(s.records, func(r *trackedRecord) bool { return r.resolvedAt.IsZero() && r.sentAt.Sub(s.startedAt) < incidentEnd })
}

func (s *incidentSimulation) check(deadLetters []*kgo.Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range deadLetters {
		tracked := s.getTracked(r)
		if tracked.resolvedAt = time.Now(); !tracked.isPoison {
			s.t.Logf("the valid record %s was dead-lettered after %v", r.Value, time.Since(s.startedAt))
			s.True(tracked.resemblesPoison)
		}
	}
	for index, r := range s.records {
		if !r.resolvedAt.IsZero() || r.predecessor != nil && r.predecessor.resolvedAt.IsZero() {
			continue
		}
		freeAt := r.sentAt
		if r.predecessor != nil && r.predecessor.resolvedAt.After(freeAt) {
			freeAt = r.predecessor.resolvedAt
		}
		if time.Since(freeAt) > healthyTimeout && !r.hasFailed || time.Since(freeAt) > recoveryTimeout && time.Since(s.startedAt) > incidentEnd+recoveryTimeout {
			s.t.Fatalf("record %d is not resolved after %v, although its key has been free for %v: %+v", index, time.Since(s.startedAt), time.Since(freeAt), r)
		}
	}
}

func TestKeysThatStartWithPoisonDoNotStopOtherRecords(t *testing.T) {
	runWithCluster(t, 2, func(c *cluster) {
		c.put(0, buildKeys(12*201, 12)...)
		var done recordLog
		config := consumerConfig{
			pipelineOptions: []stream.Option{stream.Intercept(kafka.DeadLetter(c.newClient(), deadTopic, 3))},
			sourceOptions:   []stream.Option{kafka.MaxInFlight(200)}, // which the suspended records must not use up
		}
		c.startHandler(config, 8, func(ctx context.Context, r *kgo.Record) error {
			if r.Partition == 0 && r.Offset < 12 {
				return errFailed
			}
			return done.add(ctx, r)
		})
		time.Sleep(time.Minute)
		for partition := range int32(2) {
			c.put(partition, "other")
			time.Sleep(10 * time.Second)
			c.Equal(len(done.listOffsets("other")), int(partition)+1)
		}
		c.waitUntil("the poison records are dead-lettered", func() bool {
			c.put(1, "")
			time.Sleep(time.Second)
			return c.getCommit(0) == 12*201+1
		})
		c.Equal(c.PartitionInfo(deadTopic, 0).HighWatermark+c.PartitionInfo(deadTopic, 1).HighWatermark, int64(12))
	})
}

func TestAnOutageWithLittleTrafficDeadLettersNothing(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		recoversAt := time.Now().Add(time.Minute)
		config := consumerConfig{pipelineOptions: []stream.Option{stream.Intercept(kafka.DeadLetter(c.newClient(), deadTopic, 3))}}
		c.startHandler(config, 8, func(context.Context, *kgo.Record) error {
			if time.Now().Before(recoversAt) {
				return errFailed
			}
			return nil
		})
		for _, key := range buildKeys(6, 6) {
			c.put(0, key)
			time.Sleep(10 * time.Second)
		}
		c.waitForCommit(0, 6)
		c.Equal(c.PartitionInfo(deadTopic, 0).HighWatermark, int64(0))
	})
}

func TestTheLastAttemptOfARecordOutlastsABriefFailure(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		recoversAt := time.Now().Add(25 * time.Second)
		config := consumerConfig{pipelineOptions: []stream.Option{stream.Intercept(kafka.DeadLetter(c.newClient(), deadTopic, 3))}}
		c.startHandler(config, 8, func(_ context.Context, r *kgo.Record) error {
			if r.Offset == 0 && time.Now().Before(recoversAt) {
				return errFailed
			}
			return nil
		})
		c.put(0, buildKeys(100, 100)...)
		c.waitForCommit(0, 100)
		c.Equal(c.PartitionInfo(deadTopic, 0).HighWatermark, int64(0))
	})
}
