package sqs_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func (env *testEnv) createTenantQueues(queueCount int) (queues []*sqstest.Queue) {
	for i := range queueCount {
		queues = append(queues, env.server.CreateQueue("tenant-"+strconv.Itoa(i), sqstest.QueueConfig{}))
	}
	return queues
}

// addPrefixConsumer adds a source for the prefix "tenant-", and a sink that sleeps for d and records the message's queue.
func (env *testEnv) addPrefixConsumer(d time.Duration, workers int, opts ...sqs.SourceOption) messageStream {
	messages := sqs.SourceByPrefix(env.pipeline, env.client, "tenant-", opts...)
	handle := env.newHandler(d)
	stages.AckSink(messages, func(ctx context.Context, m sqs.Message) error { return handle(ctx, sqs.Message{Body: m.Queue}) }, stream.Workers(workers))
	return messages
}

func (env *testEnv) deleteQueue(queue *sqstest.Queue) {
	_, err := env.client.DeleteQueue(env.t.Context(), &awssqs.DeleteQueueInput{QueueUrl: new(queue.URL())})
	env.NoErr(err)
}

// denyQueue denies action on one queue.
func (env *testEnv) denyQueue(name, action string) {
	deny := sqstest.Deny(action)
	env.server.SetFault(func(c sqstest.Call) sqstest.Fault {
		if c.Queue == name {
			return deny(c)
		}
		return sqstest.Fault{}
	})
}

func TestPrefixSourceFollowsQueuesThatComeAndGo(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.queue.Send("another prefix")
		var log callLog
		stages.AckSink(sqs.SourceByPrefix(env.pipeline, env.client, "tenant-"), log.recordCall)
		env.startPipeline()
		time.Sleep(time.Minute) // no queue matches yet
		steady := env.server.CreateQueue("tenant-steady", sqstest.QueueConfig{})
		time.Sleep(11 * time.Second)
		for i := range 1500 {
			switch i % 750 {
			case 0:
				env.server.CreateQueue("tenant-new", sqstest.QueueConfig{}).Send("new")
			case 120:
				env.deleteQueue(env.server.Queue("tenant-new"))
			}
			steady.Send("steady")
			time.Sleep(100 * time.Millisecond)
		}
		counts := map[string]int{}
		for _, call := range log.listCalls() {
			counts[call.Queue+" "+call.Body]++
			env.True(call.Body == "new" || call.at.Sub(call.SentAt) < 100*time.Millisecond)
		}
		env.Equal(counts, map[string]int{"tenant-steady steady": 1500, "tenant-new new": 2})
		env.Equal(env.getSourceSnapshot().Counters["queues"], int64(1))
		env.NoErr(env.stopPipeline())
		env.Equal(env.countLogged("level=ERROR")+env.countLogged("level=WARN"), 0)
	})
}

func TestPrefixSourceReadsEveryPageOfTheListing(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		fillQueues(env.createTenantQueues(2100), 1)
		env.addPrefixConsumer(0, 1, sqs.UntilEmpty(), sqs.MatchQueues(func(name string) bool { return strings.HasSuffix(name, "99") }))
		env.NoErr(env.pipeline.Run(env.t.Context()))
		env.Equal(env.handled.countDistinct(), 21)
		env.Equal(env.countCalls("ListQueues"), 3)
	})
}

func TestDeniedQueueStopsNoOtherAndRecovers(t *testing.T) {
	for _, action := range []string{receiveCall, "DeleteMessage", "ListDeadLetterSourceQueues"} {
		runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
			queues := env.createTenantQueues(3)
			env.denyQueue("tenant-1", action)
			fillQueues(queues, 5)
			env.addPrefixConsumer(0, 1)
			env.startPipeline()
			time.Sleep(45 * time.Second)
			fillQueues(queues, 5)
			time.Sleep(time.Second)
			env.Equal([]int{queues[0].Stats().Deleted, queues[1].Stats().Deleted, queues[2].Stats().Deleted}, []int{10, 0, 10})
			snapshot := env.getSourceSnapshot()
			env.Equal(snapshot.Counters["failing_queues"], int64(1))
			env.Equal(snapshot.Trouble, "")
			env.True(env.countLogged("tenant-1") > 0)

			env.server.SetFault(nil)
			time.Sleep(5 * time.Minute)
			env.Equal(queues[1].Stats().Deleted, 10)
			env.Equal(env.getSourceSnapshot().Counters["failing_queues"], int64(0))
			env.NoErr(env.stopPipeline())
		})
	}
}

func TestPrefixSourceReportsWhenNoQueueCanBeRead(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.createTenantQueues(2)
		env.server.SetFault(sqstest.Deny("ListDeadLetterSourceQueues"))
		env.addPrefixConsumer(0, 1)
		env.startPipeline()
		time.Sleep(time.Second)
		env.True(strings.Contains(env.getSourceSnapshot().Trouble, "ListDeadLetterSourceQueues"))
		env.NoErr(env.stopPipeline())

		env.resetPipeline()
		env.addPrefixConsumer(0, 1, sqs.UntilEmpty())
		env.True(strings.Contains(fmt.Sprint(env.pipeline.Run(env.t.Context())), "tenant-1"))

		env.resetPipeline()
		env.server.SetFault(sqstest.Deny("ListQueues"))
		env.addPrefixConsumer(0, 1)
		env.True(strings.Contains(fmt.Sprint(env.pipeline.Run(env.t.Context())), "sqs:ListQueues"))
	})
}

func TestFailedListingStopsNoQueue(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		queues := env.createTenantQueues(2)
		env.injectFaultFor(3*time.Second, sqstest.Fault{Code: "InternalError"})
		env.addPrefixConsumer(0, 1)
		env.startPipeline()
		time.Sleep(15 * time.Second)
		env.server.SetFault(sqstest.Deny("ListQueues"))
		time.Sleep(time.Minute)
		fillQueues(queues, 1)
		time.Sleep(time.Second)
		env.Equal(env.handled.countAll(), 2)
		env.Equal(env.getSourceSnapshot().Trouble, "")
		env.NoErr(env.stopPipeline())
	})
}

func TestPrefixSourceSkipsDeadLetterTargets(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		createQueue := env.server.CreateQueue
		ofOutsider, ofInterceptor, ofLatePolicy := createQueue("tenant-dead", sqstest.QueueConfig{}), createQueue("tenant-rejected", sqstest.QueueConfig{}),
			createQueue("tenant-late-dead", sqstest.QueueConfig{})
		createQueue("outsider", sqstest.QueueConfig{DeadLetterQueue: ofOutsider, MaxReceives: 1})
		fillQueues([]*sqstest.Queue{ofOutsider, ofInterceptor}, 1)
		stages.AckSink(sqs.SourceByPrefix(env.pipeline, env.client, "tenant-"), func(_ context.Context, m sqs.Message) error {
			env.handled.add(m.Queue)
			return errHandler
		}, stream.Intercept(sqs.DeadLetter(env.client, "tenant-rejected", 100)))
		env.startPipeline()
		time.Sleep(time.Minute)
		createQueue("tenant-late", sqstest.QueueConfig{DeadLetterQueue: ofLatePolicy, MaxReceives: 1}).Send("poison")
		time.Sleep(10 * time.Minute)
		env.Equal(slices.Compact(env.handled.listEntries()), []string{"tenant-late"})
		env.Equal(ofLatePolicy.Stats().Visible, 1)
		env.Equal(ofOutsider.Stats().Received+ofInterceptor.Stats().Received, 0)
		env.Equal(env.getSourceSnapshot().Counters["queues"], int64(1))
	})
}

func TestPrefixSourceKeepsTheGroupsOfEachFIFOQueueApartAndInOrder(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		for g, name := range []string{"tenant-a.fifo", "tenant-b.fifo"} {
			queue := env.server.CreateQueue(name, sqstest.QueueConfig{Visibility: 2 * time.Second})
			for i := range 50 {
				queue.Put(sqstest.Message{Body: fmt.Sprintf("g%d-%d", g, i), GroupID: "same"})
			}
		}
		var attempts recorder
		handle := env.newHandler(100 * time.Millisecond)
		stages.AckSink(sqs.SourceByPrefix(env.pipeline, env.client, "tenant-"), func(ctx context.Context, m sqs.Message) error {
			if m.Body == "g0-3" && attempts.add(m.Body) == 1 {
				return errHandler
			}
			return handle(ctx, m)
		}, stream.Workers(8))
		env.runFor(9 * time.Second) // one after the other, the groups would take 10 s
		env.assertGroupOrder(env.handled.listEntries(), 2, 50)
	})
}

func TestPrefixQueuesShareOneDemandEvenly(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		queues := env.createTenantQueues(100)
		fillQueues(queues, 50)
		env.addPrefixConsumer(20*time.Second, 16)
		env.startPipeline()
		env.assertAtMost("in flight", float64(samplePeakInFlightOfQueues(queues, 301*time.Second)), 250)
		env.True(env.handled.countAll() >= 16*14)
		env.Equal(env.handled.countDistinct(), 100)
	})
}

func TestOneBusyQueueAmongIdleOnesRunsAsFastAndCheaplyAsASource(t *testing.T) {
	flowtest.SkipIfShort(t)
	for _, jobDuration := range []time.Duration{10 * time.Millisecond, 500 * time.Millisecond} {
		runInEnv(t, "tenant-busy", sqstest.QueueConfig{}, func(env *testEnv) {
			env.createTenantQueues(30)
			env.sendNumbered(5000)
			env.addPrefixConsumer(jobDuration, 64)
			env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 0.5+1.1*5000*jobDuration.Seconds()/64)
			env.assertAtMost("requests per message", float64(env.server.Requests().Total)/5000, 0.26)
		})
	}
}

func TestPrefixQueuesShareMaxInFlightAndAPause(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		queues := env.createTenantQueues(10)
		fillQueues(queues, 100)
		messages := env.addPrefixConsumer(time.Second, 500, sqs.MaxInFlight(40))
		messages.Pause()
		env.startPipeline()
		time.Sleep(5 * time.Second)
		env.Equal(env.countCalls(receiveCall), 0)
		messages.Resume()
		env.assertAtMost("in flight", float64(samplePeakInFlightOfQueues(queues, 10*time.Second)), 40+11*4) // one receive for each queue, and one that races
		env.Equal(env.handled.countDistinct(), 10)
		time.Sleep(25 * time.Second)
		env.Equal(env.handled.countAll(), 1000)
	})
}

func TestBatchesFillFromManyQueuesAndEndWithThem(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		fillQueues(env.createTenantQueues(10), 105)
		var sizes []int
		batches := stages.Batch(sqs.SourceByPrefix(env.pipeline, env.client, "tenant-", sqs.UntilEmpty()), 100, time.Hour)
		stages.AckSink(batches, func(ctx context.Context, batch []sqs.Message) error {
			sizes = append(sizes, len(batch))
			return sleepContext(ctx, 50*time.Millisecond)
		})
		start := time.Now()
		env.NoErr(env.pipeline.Run(env.t.Context()))
		env.Equal(sizes, append(slices.Repeat([]int{100}, 10), 50))
		env.assertAtMost("seconds", time.Since(start).Seconds(), 10)
	})
}

func TestInvalidPrefixOrOptionFailsRun(t *testing.T) {
	for prefix, expected := range map[string]string{"": "every queue", "tenant-*": "no wildcard", "https://sqs.example/1/tenant-": "URL"} {
		runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
			stages.AckSink(sqs.SourceByPrefix(env.pipeline, env.client, prefix), env.newHandler(0))
			env.addConsumer(0, 1, sqs.MatchQueues(func(string) bool { return true }))
			text := fmt.Sprint(env.pipeline.Run(env.t.Context()))
			env.True(strings.Contains(text, expected) && strings.Contains(text, "only to SourceByPrefix"))
		})
	}
}
