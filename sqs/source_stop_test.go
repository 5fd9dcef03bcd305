package sqs_test

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestEveryFinishedMessageIsDeletedAtAnyShutdownTime(t *testing.T) {
	random := rand.New(rand.NewPCG(17, 0))
	for range 1000 {
		runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
			env.sendNumbered(13)
			env.addConsumer(5*time.Millisecond, 2, sqs.DeleteBatch(10, time.Hour), sqs.WaitTime(time.Second))
			after := time.Duration(random.IntN(150_000)) * time.Microsecond
			start := time.Now()
			env.runFor(after)
			env.Equal(env.queue.Stats().Deleted, env.handled.countAll())
			env.Equal(env.queue.Stats().InFlight, 0)
			env.True(time.Since(start) < after+1200*time.Millisecond)
		})
	}
}

func TestAShutdownUnderLoadLeavesNothingInFlightOrUndeleted(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(10_000)
		stages.AckSink(stages.Batch(stages.Map(env.addSource(), toMapFunc(env.newHandler(20*time.Millisecond)), stream.Workers(64)), 100, time.Minute), acceptItem)
		start := time.Now()
		env.runFor(time.Second)
		env.assertAtMost("seconds to stop", time.Since(start).Seconds()-1, 0.5)
		env.Equal(env.queue.Stats().InFlight, 0)
		env.Equal(env.queue.Stats().Deleted, env.handled.countAll())
	})
}

func TestWorkThatHasBegunKeepsItsLeaseAndIsDeleted(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{Visibility: time.Second}, func(env *testEnv) {
		env.sendNumbered(5)
		env.addConsumer(5*time.Second, 5)
		env.startPipeline()
		time.Sleep(time.Second)
		env.cancel()
		env.assertAtMost("seconds until deleted", env.waitUntilEmpty().Seconds(), 4.2) // an open poll does not delay the deletes
		env.NoErr(env.stopPipeline())
		env.Equal(env.queue.Stats().Received, 5)
	})
}

func TestRunEndsAtTheDrainTimeoutAndNamesWhatItAbandons(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.queue.Send("stuck", "cancellable", "quick")
		env.resetPipeline(stream.DrainTimeout(2 * time.Second))
		unblock := make(chan struct{})
		defer close(unblock)
		stages.AckSink(env.addSource(), func(ctx context.Context, m sqs.Message) error {
			switch m.Body {
			case "stuck":
				<-unblock
			case "cancellable":
				return sleepContext(ctx, time.Hour)
			}
			return sleepContext(ctx, 1200*time.Millisecond)
		}, stream.Workers(3), stream.Name("save"))
		env.startPipeline()
		time.Sleep(time.Second)
		start := time.Now()
		err := env.stopPipeline()
		env.True(errors.Is(err, stream.ErrDrainTimeout) && strings.Contains(err.Error(), `ignore cancellation, in stage "save"`))
		env.assertAtMost("seconds", time.Since(start).Seconds(), 2.3)
		env.Equal(listBodies(env.queue), []string{"stuck", "cancellable"})
		env.Equal(listVisibilityChanges(env.queue.History()[1]), []time.Duration{0})
	})
}

func TestAShutdownWaitsForAnOpenPollUnlessAbandonPollsIsSet(t *testing.T) {
	for _, abandon := range []bool{false, true} {
		runInEnv(t, "q", sqstest.QueueConfig{Visibility: 200 * time.Second}, func(env *testEnv) {
			if abandon {
				env.addConsumer(0, 1, sqs.AbandonPolls())
			} else {
				env.addConsumer(0, 1)
			}
			env.startPipeline()
			time.Sleep(time.Second)
			time.AfterFunc(100*time.Millisecond, func() { env.queue.Send("late") })
			start := time.Now()
			env.NoErr(env.stopPipeline())
			env.Equal(time.Since(start) < 50*time.Millisecond, abandon)
			time.Sleep(time.Second)
			env.Equal(env.queue.Stats().InFlight == 1, abandon) // the abandoned poll received it
			env.Equal(env.countLogged("waiting for open polls") == 1, !abandon)
			env.Equal(env.handled.countAll(), 0)
		})
	}
}

func TestUnstartedMessagesAreReleasedWithoutCopiesOverRestarts(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(32)
		for restart := range 5 {
			env.resetPipeline()
			msgs := ordering.GroupBy(env.addSource(), func(sqs.Message) int { return 0 }) // the idle worker draws them all
			stages.AckSink(msgs, env.newHandler(time.Second), stream.Workers(2))
			before := env.queue.Stats().Received
			env.runFor(500 * time.Millisecond)
			stats := env.queue.Stats()
			env.Equal(stats.Received-before, 32-restart) // all were received once, and none by the open poll after its release
			env.Equal(stats.Deleted, restart+1)
			env.Equal(stats.Visible+stats.Deleted, 32)
		}
		env.Equal(env.countCalls(sendCall)+env.countCalls("SendMessage"), 0)
	})
}

func TestADrainFinishesAMessageOnItsFinalReceive(t *testing.T) {
	for _, queue := range []string{"q", "q.fifo"} {
		runInEnv(t, queue, sqstest.QueueConfig{MaxReceives: 1}, func(env *testEnv) {
			env.sendGroups(2, 4)
			stages.AckSink(stages.Throttle(env.addSource(), 10, time.Second), env.newHandler(200*time.Millisecond), stream.Workers(8))
			time.AfterFunc(3*time.Second, func() { env.sendToGroups("g2-0") })
			env.runFor(500 * time.Millisecond)
			time.Sleep(5 * time.Second)
			env.Equal(env.queue.Stats().Deleted, env.queue.Stats().Received)
			env.True(env.handled.countAll() >= 8)
		})
	}
}

func TestNoLongJobIsStartedOnlyToBeCancelled(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(20)
		stages.AckSink(stages.Map(env.addSource(), toMapFunc(acceptItem)), env.newHandler(20*time.Second))
		env.runFor(30 * time.Second) // with no ErrDrainTimeout
		env.Equal(env.handled.countAll(), 2)
		env.Equal(env.queue.Stats().InFlight, 0)
	})
}

func TestAfterAFatalErrorNothingRunsAndTheRestIsReleased(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(1000)
		var running atomic.Int32
		stages.AckSink(env.addSource(), func(ctx context.Context, m sqs.Message) error {
			running.Add(1)
			defer running.Add(-1)
			if m.Body == "10" {
				return stream.Fatal(errHandler)
			}
			return env.newHandler(100*time.Millisecond)(ctx, m)
		}, stream.Workers(4))
		env.True(errors.Is(env.pipeline.Run(env.t.Context()), errHandler))
		env.Equal(running.Load(), int32(0))
		calls := env.server.Requests().Total
		time.Sleep(time.Second)
		env.Equal(env.server.Requests().Total, calls)
		env.Equal(env.queue.Stats().Deleted, env.handled.countAll())
		env.Equal(env.queue.Stats().InFlight, 1) // the one that failed
	})
}

func TestTakeStopsItsSourceAndReleasesTheRest(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(100)
		stages.AckSink(stages.Take(env.addSource(), 15), env.newHandler(time.Second))
		env.NoErr(env.pipeline.Run(env.t.Context()))
		env.Equal(env.queue.Stats().Deleted, 15)
		env.Equal(env.queue.Stats().Visible, 85)
	})
}

func TestAnUnboundedDrainTimeoutStillWaitsForPollsAndDeletes(t *testing.T) {
	for _, timeout := range []time.Duration{math.MaxInt64, 100 * 365 * 24 * time.Hour} {
		runInEnv(t, "q", sqstest.QueueConfig{Visibility: time.Hour}, func(env *testEnv) {
			env.resetPipeline(stream.DrainTimeout(timeout))
			env.sendNumbered(3)
			env.addConsumer(time.Second, 3)
			time.AfterFunc(2*time.Second, func() { env.queue.Send("late") })
			env.runFor(500 * time.Millisecond)
			time.Sleep(5 * time.Second)
			env.Equal(env.queue.Stats().Deleted, 3)
			env.Equal(env.queue.Stats().InFlight, 0)
		})
	}
}

func TestABatchDoesNotWaitForASourceWhoseLastPollHasEnded(t *testing.T) {
	runInEnv(t, "q.fifo", sqstest.QueueConfig{MaxReceives: 1}, func(env *testEnv) {
		stages.AckSink(stages.Batch(env.addSource(), 10, 0), acceptItem)
		time.AfterFunc(2*time.Second, func() { env.sendToGroups("a-0", "a-1") }) // to the poll that the drain waits for
		start := time.Now()
		env.runFor(time.Second)
		env.assertAtMost("seconds", time.Since(start).Seconds(), 2.2)
		env.Equal(env.queue.Stats().Deleted, env.queue.Stats().Received)
		env.True(env.queue.Stats().Deleted > 0)
	})
}
