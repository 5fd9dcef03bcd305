package sqs_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

var mergeFuncs = map[string]func([]messageStream) messageStream{
	"Merge": func(ins []messageStream) messageStream { return stages.Merge(ins[0], ins[1], ins[2:]...) },
	"MergeWeighted": func(ins []messageStream) messageStream {
		return stages.MergeWeighted(ins, slices.Repeat([]int{1}, len(ins)))
	},
	"MergePriority": func(ins []messageStream) messageStream { return stages.MergePriority(ins) },
}

// addQueueSources creates queueCount queues, and adds a source for each.
func (env *testEnv) addQueueSources(queueCount int) (queues []*sqstest.Queue, ins []messageStream) {
	queues = env.createTenantQueues(queueCount)
	for _, queue := range queues {
		ins = append(ins, sqs.Source(env.pipeline, env.client, queue.URL()))
	}
	return queues, ins
}

// fillQueues sends messageCount messages to each queue. Their body is the queue's name.
func fillQueues(queues []*sqstest.Queue, messageCount int) {
	for _, queue := range queues {
		queue.Send(slices.Repeat([]string{queue.Name()}, messageCount)...)
	}
}

func samplePeakInFlightOfQueues(queues []*sqstest.Queue, d time.Duration) (peak int) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(time.Second) {
		inFlightCount := 0
		for _, queue := range queues {
			inFlightCount += queue.Stats().InFlight
		}
		peak = max(peak, inFlightCount)
	}
	return peak
}

func TestMergedQueuesShareOneDemand(t *testing.T) {
	flowtest.SkipIfShort(t)
	for name, merge := range mergeFuncs {
		limit := 250.0
		if name == "MergePriority" {
			limit += 8 * 32 // each of the first eight inputs can fill the reserve before an earlier one has a backlog
		}
		for _, idleTime := range []time.Duration{0, time.Minute} {
			t.Run(fmt.Sprint(name, " after ", idleTime), func(t *testing.T) {
				runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
					queues, ins := env.addQueueSources(100)
					stages.AckSink(merge(ins), env.newHandler(20*time.Second), stream.Workers(16))
					env.startPipeline()
					time.Sleep(idleTime)
					fillQueues(queues, 50)
					env.assertAtMost("in flight", float64(samplePeakInFlightOfQueues(queues, 101*time.Second)), limit)
					env.True(env.handled.countAll() >= 16*4) // the workers stay busy
				})
			})
		}
	}
}

func TestIdleQueuesLeaveTheirShareToABusyOne(t *testing.T) {
	flowtest.SkipIfShort(t)
	for name, merge := range mergeFuncs {
		t.Run(name, func(t *testing.T) {
			runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
				queues, ins := env.addQueueSources(50)
				fillQueues(queues[49:], 3000)
				stages.AckSink(merge(ins), env.newHandler(500*time.Millisecond), stream.Workers(64))
				env.runFor(20 * time.Second)
				env.assertAtMost("idle share", 1-float64(env.handled.countAll())/(64*40), 0.05)
				env.assertAtMost("receives", float64(env.countCalls(receiveCall)), 2*50+64*40/8)
			})
		})
	}
}

func TestMergePriorityServesALaterQueueOnlyWhileEarlierOnesAreEmpty(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		queues, ins := env.addQueueSources(3)
		fillQueues(queues[2:], 1000)
		stages.AckSink(stages.MergePriority(ins), env.newHandler(time.Second), stream.Workers(10))
		env.startPipeline()
		time.Sleep(10 * time.Second)
		fillQueues(queues[:2], 300)
		time.Sleep(80 * time.Second)
		handled := env.handled.listEntries()
		first := slices.Index(handled, "tenant-0")
		env.assertAtMost("index of the first urgent message", float64(first), 120)
		env.Equal(slices.Compact(handled[first+20:first+280]), []string{"tenant-0"})
		env.Equal(slices.Compact(handled[first+320:first+580]), []string{"tenant-1"})
		env.Equal(slices.Compact(handled[first+620:]), []string{"tenant-2"})
	})
}
