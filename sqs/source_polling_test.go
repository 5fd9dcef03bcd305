package sqs_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func (env *testEnv) sendSized(messageCount, bodySize int) {
	body := strings.Repeat("x", bodySize)
	for range messageCount {
		env.queue.Send(body)
	}
}

func TestShortResponsesKeepTheWorkersBusy(t *testing.T) {
	flowtest.SkipIfShort(t)
	for _, c := range []struct {
		minSize, maxSize int
		clockOffset      time.Duration
	}{{9, 9, 0}, {1, 10, 0}, {1, 3, 0}, {1, 3, -3 * time.Minute}, {1, 1, 3 * time.Minute}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
				const messageCount = 8000
				env.server.SetResponseSize(c.minSize, c.maxSize, 1)
				env.server.SetClockOffset(c.clockOffset)
				env.sendNumbered(messageCount)
				env.addConsumer(10*time.Millisecond, 64, sqs.DeleteBatch(10, 10*time.Millisecond))
				env.assertAtMost("idle share", 1-messageCount*0.010/64/env.runUntilEmpty().Seconds(), 0.25)
			})
		})
	}
}

func TestJitterIsNotTakenForCongestion(t *testing.T) {
	flowtest.SkipIfShort(t)
	for _, meanDelay := range []time.Duration{10 * time.Millisecond, 40 * time.Millisecond} {
		runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
			const messageCount = 12_000
			env.server.SetLatency(10 * time.Millisecond)
			env.server.SetResponseSize(1, 10, 1)
			env.server.SetFault(func(c sqstest.Call) sqstest.Fault {
				return sqstest.Fault{Delay: time.Duration(rand.New(rand.NewPCG(1, uint64(c.N))).ExpFloat64() * float64(meanDelay))}
			})
			env.sendNumbered(messageCount)
			env.addConsumer(40*time.Millisecond, 64)
			env.assertAtMost("idle share", 1-messageCount*0.040/64/env.runUntilEmpty().Seconds(), 0.25)
		})
	}
}

func TestASteadyStreamIsNotSplitOverManyReceives(t *testing.T) {
	flowtest.SkipIfShort(t)
	for _, c := range []struct {
		interval, clockOffset time.Duration
		maxReceivesPerMessage float64
	}{
		{500 * time.Microsecond, 0, 0.2}, {500 * time.Microsecond, -time.Minute, 0.25}, {500 * time.Microsecond, time.Minute, 0.25},
		{time.Second, 0, 1.01},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
				messageCount := int(max(200, 3*time.Second/c.interval))
				env.server.SetClockOffset(c.clockOffset)
				env.addConsumer(10*time.Millisecond, 64)
				env.startPipeline()
				for range messageCount {
					time.Sleep(c.interval)
					env.queue.Send("m")
				}
				env.assertAtMost("seconds behind", env.runUntilEmpty().Seconds(), 0.4)
				env.assertAtMost("receives per message", float64(env.countCalls(receiveCall))/float64(messageCount), c.maxReceivesPerMessage)
			})
		})
	}
}

func TestASteadyStreamWithShortResponsesIsKeptUpWith(t *testing.T) {
	flowtest.SkipIfShort(t)
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.server.SetResponseSize(1, 3, 1)
		env.addConsumer(10*time.Millisecond, 64)
		env.startPipeline()
		peakVisible := 0
		for range 6000 {
			time.Sleep(500 * time.Microsecond)
			env.queue.Send("m")
			peakVisible = max(peakVisible, env.queue.Stats().Visible)
		}
		env.assertAtMost("seconds of backlog", float64(peakVisible)/2000, 0.25)
	})
}

func TestADeepBacklogIsReachedWithinAFewRoundTrips(t *testing.T) {
	flowtest.SkipIfShort(t)
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		const roundTrip = 150 * time.Millisecond
		env.server.SetLatency(roundTrip)
		env.sendNumbered(20_000)
		env.addConsumer(0, 64)
		env.assertAtMost("round trips", float64(env.runUntilEmpty())/float64(roundTrip), 16)
	})
}

func TestBusyWorkersHaveFewRoundTripsOfMessagesWaiting(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(10_000)
		env.addConsumer(10*time.Millisecond, 64)
		env.startPipeline()
		time.Sleep(500 * time.Millisecond)
		// A round trip is 128 messages. 64 are in the workers, 64 in responses and 64 in delete requests; the rest wait.
		env.assertAtMost("in flight", float64(env.samplePeakInFlight(500*time.Millisecond)), 3*64+3*128)
	})
}

func TestReceivesFollowAQuota(t *testing.T) {
	flowtest.SkipIfShort(t)
	for _, roundTrip := range []time.Duration{2 * time.Millisecond, 20 * time.Millisecond} {
		runInEnv(t, "q.fifo", sqstest.QueueConfig{CallsPerSecond: 100}, func(env *testEnv) {
			env.server.SetLatency(roundTrip)
			env.sendGroups(1000, 10)
			env.addConsumer(0, 64)
			env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 10/0.9)
			requests := env.server.Requests()
			env.assertAtMost("throttled share", float64(requests.Throttled)/float64(requests.Total), 0.1)
			env.assertGroupOrder(env.handled.listEntries(), 1000, 10)
		})
	}
}

func TestReceivesFollowTheBandwidth(t *testing.T) {
	flowtest.SkipIfShort(t)
	for _, c := range []struct{ messageCount, bodySize, bytesPerSecond int }{{1000, 25_000, 1_250_000}, {40, 200_000, 125_000}} {
		runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
			env.server.SetBandwidth(c.bytesPerSecond)
			env.sendSized(c.messageCount, c.bodySize)
			env.addConsumer(0, 1000)
			idealSeconds := float64(c.messageCount*c.bodySize) / float64(c.bytesPerSecond)
			env.assertAtMost("ratio to the transfer time", env.runUntilEmpty().Seconds()/idealSeconds, 1.1)
			env.Equal(env.queue.Stats().Received, c.messageCount)
		})
	}
}

func TestMaxBytesHoldsWhenMessagesSuddenlyGrow(t *testing.T) {
	flowtest.SkipIfShort(t)
	const maxBytes, bodySize = 4 << 20, 32 << 10
	for _, isWeighed := range []bool{false, true} {
		runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
			env.sendNumbered(3000)
			if isWeighed {
				env.sendSized(1000, 5)
			} else {
				env.sendSized(1000, bodySize)
			}
			weigh := func(m sqs.Message) int { return len(m.Body) / 5 * min(bodySize, bodySize*5/len(m.Body)) }
			stages.AckSink(env.addSource(sqs.MaxBytes(maxBytes), sqs.Weigh(weigh)), func(ctx context.Context, m sqs.Message) error {
				return sleepContext(ctx, time.Duration(min(len(m.Body)/5, 1))*100*time.Millisecond)
			}, stream.Workers(128))
			env.startPipeline()
			var peakBytes int64
			for env.queue.Stats().Deleted < 4000 {
				time.Sleep(5 * time.Millisecond)
				peakBytes = max(peakBytes, env.getSourceSnapshot().Counters["held_bytes"])
			}
			env.True(peakBytes > maxBytes/2)
			env.assertAtMost("bytes over the limit", float64(peakBytes-maxBytes), 11*bodySize)
			env.Equal(env.queue.Stats().Received, 4000)
		})
	}
}

func TestAResponseThatWaitsForMaxBytesDoesNotExpire(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{Visibility: 10 * time.Second}, func(env *testEnv) {
		env.sendNumbered(500)
		env.sendSized(100, 10_000)
		stages.AckSink(env.addSource(sqs.MaxBytes(200_000)), func(ctx context.Context, m sqs.Message) error {
			return sleepContext(ctx, time.Duration(len(m.Body)/10_000)*time.Minute)
		}, stream.Workers(64))
		env.startPipeline()
		env.waitUntilEmpty()
		env.Equal(env.queue.Stats().Received, 600)
	})
}

func TestABatchWithNoTimerFlushesWhenResponsesWaitForMaxBytes(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(500)
		env.sendSized(500, 10_000)
		stages.AckSink(stages.Batch(env.addSource(sqs.MaxBytes(500_000), sqs.UntilEmpty()), 10_000, 0), acceptItem)
		env.NoErr(env.pipeline.Run(env.t.Context()))
		env.Equal(env.queue.Stats().Received, 1000)
	})
}

func TestReceiveGoroutinesExitAfterABurst(t *testing.T) {
	countWorkers := func() int {
		stacks := make([]byte, 8<<20)
		return strings.Count(string(stacks[:runtime.Stack(stacks, true)]), "poll.(*Poller).runWorker(")
	}
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(5000)
		env.addConsumer(0, 64)
		env.startPipeline()
		env.waitUntilEmpty()
		env.True(countWorkers() > 20)
		time.Sleep(time.Minute)
		env.assertAtMost("goroutines", float64(countWorkers()), 2)
	})
}
