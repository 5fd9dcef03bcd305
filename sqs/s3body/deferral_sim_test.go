package s3body_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/s3body"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/memstore"
	"github.com/sluice/sluice/stream"
)

const (
	reminderCount = 40
	maxCrashCount = 8
)

var (
	seedCount  = flag.Int("seeds", 4, "the number of seeds of the crash simulation")
	errCrashed = errors.New("the process has crashed")
)

// reminder is a message that must not be counted before DueAt.
type reminder struct {
	Index   int
	DueAt   time.Time
	Padding string
}

// crashSimulation runs two replicas of a consumer that snoozes reminders and then collects them in stored windows. A replica can
// crash at its first delete after it has sent a copy, and a send can lose its response.
type crashSimulation struct {
	*testEnv
	windowStore window.Store

	mu         sync.Mutex
	random     *rand.Rand
	processes  map[string]*process // by the session token of their clients
	crashCount int
	sentIDs    map[int]string                          // the first ID that a callback saw for each reminder
	results    map[time.Time]window.Result[int, []int] // the highest revision of each window
	violations []string
}

type process struct {
	cancel                  context.CancelFunc
	hasSentCopy, hasCrashed bool
}

func TestCrashesBetweenTheCopyAndTheDeleteLoseNothing(t *testing.T) {
	for seed := range uint64(flowtest.LimitIfShort(*seedCount, 1)) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			runInEnv(t, s3body.Config{Threshold: 1000, Remove: true}, func(env *testEnv) {
				s := &crashSimulation{
					testEnv: env, windowStore: memstore.New(), random: rand.New(rand.NewPCG(seed, 0)),
					processes: map[string]*process{}, sentIDs: map[int]string{}, results: map[time.Time]window.Result[int, []int]{},
				}
				env.server.SetLatency(20 * time.Millisecond)
				// The retention period limits each copy's delay to three minutes.
				config := sqstest.QueueConfig{DeadLetterQueue: env.queue, MaxReceives: maxCrashCount + 1, Retention: 6 * time.Minute, Visibility: 10 * time.Second}
				env.queue = env.server.CreateQueue("reminders", config)
				s.sendReminders()
				env.server.SetFault(s.chooseFault)
				s.runReplicas(seed%2 == 0)

				env.Equal(s.violations, nil)
				var counted []int
				for result := range maps.Values(s.results) {
					counted = append(counted, result.Value...)
				}
				env.Equal(len(counted), reminderCount) // each exactly once
				env.Equal(len(slices.Compact(slices.Sorted(slices.Values(counted)))), reminderCount)
				env.True(s.crashCount > 0)
			})
		})
	}
}

// sendReminders sends each combination of an inline or S3 body, with or without an SNS envelope, and with or without DeliverAt.
func (s *crashSimulation) sendReminders() {
	for i := range reminderCount {
		value := reminder{Index: i, DueAt: time.Now().Add(2*time.Minute + time.Duration(s.random.Int64N(int64(7*time.Minute)))), Padding: strings.Repeat("x", i%2*2000)}
		outgoing, err := sqs.EncodeJSON(s.ctx, value)
		s.NoErr(err)
		if i/2%2 == 1 {
			outgoing = s.wrapInSNSEnvelope(outgoing, i)
		}
		if i/4%2 == 1 {
			outgoing.DeliverAt = value.DueAt
		}
		s.NoErr(s.sendMessages("reminders", outgoing))
	}
}

// wrapInSNSEnvelope returns what SNS delivers for outgoing after the publisher has offloaded it.
func (s *crashSimulation) wrapInSNSEnvelope(outgoing sqs.Outgoing, index int) sqs.Outgoing {
	topic := s.server.CreateQueue("topic-"+strconv.Itoa(index), sqstest.QueueConfig{})
	s.NoErr(s.sendMessages(topic.Name(), outgoing))
	published, attributes := topic.Messages()[0], map[string]map[string]string{}
	for name, attribute := range published.Attributes {
		attributes[name] = map[string]string{"Type": *attribute.DataType, "Value": *attribute.StringValue}
	}
	body, err := json.Marshal(map[string]any{
		"Type": "Notification", "TopicArn": "arn:aws:sns:us-east-1:123456789012:reminders", "Message": published.Body, "MessageAttributes": attributes,
	})
	s.NoErr(err)
	return sqs.Outgoing{Body: string(body)}
}

func (s *crashSimulation) chooseFault(call sqstest.Call) sqstest.Fault {
	s.mu.Lock()
	defer s.mu.Unlock()
	caller := s.processes[call.Token]
	switch {
	case caller.hasCrashed:
	case call.Action == "SendMessageBatch":
		caller.hasSentCopy = true
		return sqstest.Fault{DropResponse: s.random.IntN(20) == 0}
	case call.Action == "DeleteMessageBatch" && caller.hasSentCopy:
		if caller.hasSentCopy = false; s.crashCount < maxCrashCount && (s.crashCount == 0 || s.random.IntN(6) == 0) {
			caller.hasCrashed = true
			s.crashCount++
			caller.cancel()
		}
	}
	if caller.hasCrashed {
		return sqstest.Fault{Err: errCrashed}
	}
	return sqstest.Fault{}
}

// runReplicas restarts each replica after a crash, until the queue is empty and the last window has closed.
func (s *crashSimulation) runReplicas(usesDedup bool) {
	ctx, stop := context.WithCancel(s.ctx)
	var replicas sync.WaitGroup
	for range 2 {
		replicas.Go(func() {
			for ctx.Err() == nil {
				s.runProcess(ctx, usesDedup)
			}
		})
	}
	err := s.queue.WaitEmpty(ctx)
	time.Sleep(3 * time.Minute)
	stop()
	replicas.Wait()
	s.NoErr(err)
}

func (s *crashSimulation) runProcess(ctx context.Context, usesDedup bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.mu.Lock()
	token := strconv.Itoa(len(s.processes))
	s.processes[token] = &process{cancel: cancel}
	s.mu.Unlock()
	client := s.server.Client(func(o *awssqs.Options) {
		o.Credentials = credentials.NewStaticCredentialsProvider("id", "secret", token)
	})

	p := stream.New(stream.Logger(slog.New(slog.DiscardHandler)), stream.DrainTimeout(0))
	messages := sqs.Source(p, client, s.queue.URL())
	if usesDedup {
		messages = stages.Dedup(messages, func(m sqs.Message) string { return m.ID }, reminderCount, 24*time.Hour)
	}
	messages = stages.Map(stages.Map(messages, sqs.UnwrapSNSIfPresent()), s.store.Fetch)
	due := stages.Map(stages.Map(messages, sqs.JSON[reminder]), s.snoozeUntilDue)
	windows := window.Aggregate(due, window.Tumbling(time.Minute), func(reminder) int { return 0 }, func(r reminder) time.Time { return r.DueAt },
		func(indexes []int, r reminder) []int { return append(indexes, r.Index) }, nil, window.InStore(s.windowStore), stream.Name("due"))
	stages.AckSink(windows, func(_ context.Context, result window.Result[int, []int]) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if result.Revision > s.results[result.Start].Revision {
			s.results[result.Start] = result
		}
		return nil
	})
	if err := p.Run(ctx); ctx.Err() == nil {
		panic(fmt.Sprint("Run ended by itself: ", err))
	}
}

func (s *crashSimulation) snoozeUntilDue(ctx context.Context, r reminder) (reminder, error) {
	message, _ := sqs.MessageFrom(ctx)
	remaining := time.Until(r.DueAt)
	s.mu.Lock()
	defer s.mu.Unlock()
	if id, isSeen := s.sentIDs[r.Index]; isSeen && id != message.ID {
		s.violations = append(s.violations, fmt.Sprintf("reminder %d has the IDs %s and %s", r.Index, id, message.ID))
	}
	if s.sentIDs[r.Index] = message.ID; remaining <= 0 {
		return r, nil
	}
	if r.Index/4%2 == 1 {
		s.violations = append(s.violations, fmt.Sprintf("reminder %d was delivered %v before its DeliverAt", r.Index, remaining))
	}
	return r, stream.Snooze(remaining)
}
