package sqs_test

import (
	"context"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// samplePeakInFlight returns the queue's highest in-flight count during the next d.
func (env *testEnv) samplePeakInFlight(d time.Duration) (peak int) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(7 * time.Millisecond) {
		peak = max(peak, env.queue.Stats().InFlight)
	}
	return peak
}

func TestABacklogCostsAFifthOfARequestPerMessage(t *testing.T) {
	flowtest.SkipIfShort(t)
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(10_000)
		env.addConsumer(10*time.Millisecond, 64)
		env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 1.25*10_000*0.010/64)
		env.Equal(env.handled.countAll(), 10_000)
		env.assertAtMost("requests per message", float64(env.server.Requests().Total)/10_000, 0.21)
	})
}

func TestUnevenJobsKeepTheWorkersBusy(t *testing.T) {
	flowtest.SkipIfShort(t)
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(6000)
		var busy atomic.Int64
		stages.AckSink(env.addSource(), func(ctx context.Context, m sqs.Message) error {
			d := 5 * time.Millisecond
			if n, _ := strconv.ParseUint(m.Body, 10, 64); rand.New(rand.NewPCG(n, 1)).IntN(20) == 0 {
				d = time.Second
			}
			busy.Add(int64(d))
			return sleepContext(ctx, d)
		}, stream.Workers(16))
		elapsed := env.runUntilEmpty()
		env.assertAtMost("idle share", 1-float64(busy.Load())/16/float64(elapsed), 0.1)
		env.assertAtMost("requests per message", float64(env.server.Requests().Total)/6000, 0.22)
	})
}

func TestSlowWorkersHoldFewMessages(t *testing.T) {
	for _, queue := range []string{"q", "q.fifo"} {
		runInEnv(t, queue, sqstest.QueueConfig{}, func(env *testEnv) {
			env.sendGroups(50, 20)
			identity := func(_ context.Context, m sqs.Message) (sqs.Message, error) { return m, nil }
			stages.AckSink(stages.Map(env.addSource(), identity), env.newHandler(time.Second), stream.Workers(2))
			env.startPipeline()
			env.assertAtMost("in flight", float64(env.samplePeakInFlight(time.Minute)), 10)
			env.True(env.handled.countAll() >= 116)
		})
	}
}

func TestAnEmptyQueueAfterABurstIsPolledRarely(t *testing.T) {
	flowtest.SkipIfShort(t)
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(5000)
		env.addConsumer(0, 64)
		env.startPipeline()
		env.waitUntilEmpty()
		time.Sleep(100 * time.Millisecond)
		before := env.server.Requests().Total
		time.Sleep(21 * time.Second)
		env.assertAtMost("requests", float64(env.server.Requests().Total-before), 5)
	})
}

func TestAnIdleSourceKeepsOneLongPollAndScalesUpUnderABurst(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.addConsumer(0, 200)
		env.startPipeline()
		time.Sleep(time.Hour)
		env.assertAtMost("receives", float64(env.countCalls(receiveCall)), 181)
		env.queue.Send("one")
		time.Sleep(30 * time.Millisecond)
		env.Equal(env.handled.countAll(), 1)
		env.sendNumbered(5000)
		env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 1.5) // one poll at a time would take ten
	})
}

func TestReceiveConcurrencyRecoversAfterSlowResponsesAndFailures(t *testing.T) {
	flowtest.SkipIfShort(t)
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(30_000)
		env.addConsumer(0, 64)
		env.startPipeline()
		time.Sleep(130 * time.Millisecond)
		env.server.SetLatency(100 * time.Millisecond) // simulates CPU saturation
		time.Sleep(500 * time.Millisecond)
		env.injectFaultFor(500*time.Millisecond, sqstest.Fault{Code: "InternalError"}, receiveCall)
		time.Sleep(500 * time.Millisecond)
		env.server.SetLatency(20 * time.Millisecond)
		env.True(env.queue.Stats().Visible > 10_000)
		env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 3) // one poll at a time would take over 20
	})
}

func TestEachBurstIsConsumedAsFastAsTheFirst(t *testing.T) {
	flowtest.SkipIfShort(t)
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.addConsumer(0, 64)
		env.startPipeline()
		for _, gap := range []time.Duration{time.Second, 300 * time.Millisecond, 300 * time.Millisecond, time.Minute, time.Second} {
			time.Sleep(gap)
			for range 20 { // not all at one instant, so that open polls get short responses
				env.sendNumbered(97)
				time.Sleep(time.Millisecond)
			}
			env.assertAtMost("seconds", env.waitUntilEmpty().Seconds(), 0.7)
		}
	})
}

func TestShortPollsOfAnEmptyQueueDoNotSpin(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.addConsumer(0, 1, sqs.WaitTime(0))
		env.runFor(time.Minute)
		env.assertAtMost("receives", float64(env.countCalls(receiveCall)), 125)
	})
}

func TestLimitsBoundTheMessagesInFlight(t *testing.T) {
	for name, c := range map[string]struct {
		options []sqs.SourceOption
		workers int
		maxHeld float64
	}{
		"count":    {[]sqs.SourceOption{sqs.MaxInFlight(25)}, 500, 25},
		"one":      {[]sqs.SourceOption{sqs.MaxInFlight(1)}, 500, 1},
		"bytes":    {[]sqs.SourceOption{sqs.MaxBytes(40_000)}, 500, 40},
		"prefetch": {[]sqs.SourceOption{sqs.Prefetch(3), sqs.DeleteBatch(1, 0)}, 2, 7},
		"weight":   {[]sqs.SourceOption{sqs.MaxBytes(4e6), sqs.Weigh(func(sqs.Message) int { return 1e5 })}, 500, 40},
	} {
		t.Run(name, func(t *testing.T) {
			runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
				for range 300 {
					env.queue.Send(strings.Repeat("x", 1000))
				}
				env.addConsumer(time.Second, c.workers, c.options...)
				env.startPipeline()
				env.assertAtMost("held", float64(env.samplePeakInFlight(5*time.Second)), c.maxHeld)
				env.runUntilEmpty()
				env.Equal(env.handled.countAll(), 300)
			})
		})
	}
}

func TestABatchLargerThanMaxInFlightFlushesWhenTheSourceIsAtCapacity(t *testing.T) {
	for name, c := range map[string]struct {
		wait time.Duration
		keys int
	}{"timer": {10 * time.Second, 0}, "no timer": {0, 0}, "GroupBy": {10 * time.Second, 40}, "GroupBy, no timer": {0, 40}} {
		t.Run(name, func(t *testing.T) {
			runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
				env.sendNumbered(1000)
				msgs := env.addSource(sqs.MaxInFlight(50))
				if c.keys > 0 {
					msgs = ordering.GroupBy(msgs, func(m sqs.Message) int { n, _ := strconv.Atoi(m.Body); return n % c.keys })
				}
				stages.AckSink(stages.Batch(msgs, 100, c.wait), func(context.Context, []sqs.Message) error { return nil })
				env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), c.wait.Seconds()+3) // only the tail may wait for the timer
			})
		})
	}
}

func TestEmptyQueuesDoNotStarveABusyOne(t *testing.T) {
	var baseline time.Duration
	for _, idle := range []int{0, 10} {
		runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
			env.sendNumbered(2000)
			msgs := env.addSource()
			for i := range idle {
				msgs = stages.Merge(msgs, sqs.Source(env.pipeline, env.client, env.server.CreateQueue("idle"+strconv.Itoa(i), sqstest.QueueConfig{}).URL()))
			}
			stages.AckSink(msgs, env.newHandler(20*time.Millisecond), stream.Workers(10))
			if elapsed := env.runUntilEmpty(); idle == 0 {
				baseline = elapsed
			} else {
				env.assertAtMost("slowdown", float64(elapsed)/float64(baseline), 1.1)
			}
		})
	}
}

func TestBusyQueuesShareWorkersByWeightThroughAnyStages(t *testing.T) {
	flowtest.SkipIfShort(t)
	for _, c := range []struct{ maps, workers int }{{0, 10}, {5, 10}, {0, 1}, {5, 1}} {
		runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
			env.sendNumbered(3000)
			low := env.server.CreateQueue("low", sqstest.QueueConfig{})
			for range 3000 {
				low.Send("low")
			}
			ins := []stream.Stream[sqs.Message]{env.addSource(), sqs.Source(env.pipeline, env.client, "low")}
			merged := stages.MergeWeighted(ins, []int{3, 1})
			for range c.maps {
				merged = stages.Map(merged, func(_ context.Context, m sqs.Message) (sqs.Message, error) { return m, nil })
			}
			stages.AckSink(merged, env.newHandler(100*time.Millisecond), stream.Workers(c.workers))
			env.runFor(200 * time.Second / time.Duration(c.workers))
			ratio := float64(env.queue.Stats().Deleted) / float64(low.Stats().Deleted)
			env.assertAtMost("ratio", ratio, 3.3)
			env.True(ratio > 2.7)
		})
	}
}

func TestThrottleAndPauseLimitPolling(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{Visibility: 10 * time.Second}, func(env *testEnv) {
		env.sendNumbered(10_000)
		msgs := env.addSource()
		stages.AckSink(stages.Throttle(msgs, 5, time.Second), env.newHandler(0), stream.Workers(8))
		env.startPipeline()
		env.assertAtMost("held", float64(env.samplePeakInFlight(20*time.Second)), 25)
		env.assertAtMost("handled", float64(env.handled.countAll()), 101)
		env.True(env.handled.countAll() >= 97)

		msgs.Pause()
		time.Sleep(time.Second)
		polls := env.countCalls(receiveCall)
		time.Sleep(time.Minute)
		env.Equal(env.countCalls(receiveCall), polls)

		before := env.handled.countAll()
		msgs.Resume()
		time.Sleep(2 * time.Second)
		env.assertAtMost("handled on resume", float64(env.handled.countAll()-before), 11)
		env.True(env.handled.countAll() > before+8)
		env.Equal(env.getSourceSnapshot().Counters["redeliveries"], int64(0))
	})
}

func TestCompetingConsumersShareSlowJobsEvenly(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(1600)
		ctx, cancel := context.WithCancel(env.t.Context())
		var shares [4]atomic.Int64
		ended := make(chan error)
		for i := range shares {
			env.resetPipeline()
			stages.AckSink(env.addSource(), func(ctx context.Context, _ sqs.Message) error {
				shares[i].Add(1)
				return sleepContext(ctx, time.Second)
			}, stream.Workers(8))
			go func(p *stream.Pipeline) { ended <- p.Run(ctx) }(env.pipeline)
		}
		elapsed := env.waitUntilEmpty()
		cancel()
		for range shares {
			env.NoErr(<-ended)
		}
		env.assertAtMost("seconds", elapsed.Seconds(), 1600/32*1.06)
		for i := range shares {
			env.assertAtMost("share", float64(shares[i].Load()), 420)
		}
	})
}
