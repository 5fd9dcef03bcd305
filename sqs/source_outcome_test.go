package sqs_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/streamtest"
)

// recordDeletes returns an OnDelete option that records each result.
func recordDeletes(r *recorder) sqs.SourceOption {
	return sqs.OnDelete(func(m sqs.Message, err error) { r.add(fmt.Sprintf("%s %t", m.Body, err == nil)) })
}

func TestOnlyWorkThatSucceededIsDeleted(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.queue.Send("ok", "error", "panic", "slow", "goexit")
		stages.AckSink(env.addSource(), func(ctx context.Context, m sqs.Message) error {
			env.handled.add(m.Body)
			switch m.Body {
			case "error":
				return errHandler
			case "panic":
				panic("handler panic")
			case "slow":
				return sleepContext(ctx, time.Hour)
			case "goexit":
				runtime.Goexit()
			}
			return nil
		}, stream.Intercept(stages.Timeout(time.Second)))
		env.runFor(35 * time.Second)
		env.Equal(listBodies(env.queue), []string{"error", "panic", "slow", "goexit"})
		env.Equal(env.handled.countAll(), 9) // each failed message was redelivered once, after its visibility timeout
	})
}

func TestEachDeleteEntrysResultIsRead(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(10)
		var attempts, results recorder
		env.server.SetFault(func(c sqstest.Call) (f sqstest.Fault) {
			if c.Action != deleteCall {
				return f
			}
			f.Entries = map[int]sqstest.EntryFault{}
			for i, e := range c.Entries {
				if first := attempts.add(e.Body) == 1; first && (e.Body == "1" || e.Body == "2") {
					f.Entries[i] = sqstest.EntryFault{Code: "InternalError", Omit: e.Body == "2"}
				} else if e.Body == "3" {
					f.Entries[i] = sqstest.EntryFault{Code: "ReceiptHandleIsInvalid"}
				}
			}
			return f
		})
		env.addConsumer(0, 1, recordDeletes(&results))
		env.runFor(5 * time.Second)
		env.Equal(attempts.countAll(), 12) // only the two were retried
		env.Equal(listBodies(env.queue), []string{"3"})
		env.Equal(results.countAll(), 10)
		env.Equal(results.counts["3 false"], 1)
		env.Equal(env.getSourceSnapshot().Counters["deleted"], int64(9))
		env.Equal(env.getSourceSnapshot().Counters["failed_deletes"], int64(1))
	})
}

func TestADuplicateDeliveryDoesNotFailItsDeleteBatch(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.queue.Duplicate(env.queue.Put(sqstest.Message{Body: "twice"}))
		env.sendNumbered(8)
		env.addConsumer(0, 1)
		env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 1)
		env.Equal(env.handled.counts["twice"], 2)
		env.Equal(env.countCalls(deleteCall), 1)
	})
}

func TestAPartlyFailedBatchDeletesTheRestOnceItsHandlerHasEnded(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(100)
		stages.AckSink(stages.Batch(env.addSource(), 100, time.Minute), func(_ context.Context, batch []sqs.Message) error {
			time.Sleep(time.Second)
			env.handled.add(fmt.Sprint(len(batch), env.queue.Stats().Deleted))
			errs := map[int]error{}
			for i, m := range batch {
				if m.Body == "9" || m.Body == "50" {
					errs[i] = errHandler
				}
			}
			return stream.Partial(errs)
		})
		env.runFor(5 * time.Second)
		env.Equal(env.handled.listEntries(), []string{"100 0"})
		env.Equal(listBodies(env.queue), []string{"9", "50"})
	})
}

func TestOnlyFailedMessagesReturnThroughAUsersStageAndToChan(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{Visibility: 5 * time.Second}, func(env *testEnv) {
		env.sendNumbered(100)
		pairs := stream.Via(env.addSource(sqs.ReceiveSize(10)), func(_ context.Context, in <-chan stream.Item[sqs.Message], out chan<- stream.Item[string]) error {
			for first := range in {
				if second, ok := <-in; ok {
					out <- stream.Join([]stream.Item[sqs.Message]{first, second}, first.Value.Body+" "+second.Value.Body)
				} else {
					out <- stream.Carry(first, first.Value.Body)
				}
			}
			return nil
		})
		var failed recorder
		go func(items <-chan stream.Item[string]) {
			for it := range items {
				var err error
				bodies := strings.Fields(it.Value)
				if slices.Contains(bodies, "42") && failed.countAll() == 0 {
					err = errHandler
					failed.add(bodies[0])
					failed.add(bodies[1])
				}
				it.Done(err)
			}
		}(stream.ToChan(pairs))
		env.runUntilEmpty()
		for _, m := range env.queue.History() {
			env.Equal(m.ReceiveCount, 1+failed.counts[m.Body])
		}
		env.Equal(failed.countAll(), 2)
	})
}

func TestBackoffGrowsWithTheReceiveCountAndHoldsNoSlot(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(5)
		recoveryTime := time.Now().Add(time.Minute)
		stages.AckSink(env.addSource(sqs.MaxInFlight(1), sqs.Redeliver(sqs.Exponential(10*time.Second, time.Hour))), func(context.Context, sqs.Message) error {
			if time.Now().Before(recoveryTime) {
				return errHandler
			}
			return nil
		})
		env.runUntilEmpty()
		env.Equal(env.queue.Stats().Deleted, 5)
		for _, m := range env.queue.History() {
			env.Equal(listVisibilityChanges(m), []time.Duration{10 * time.Second, 20 * time.Second, 40 * time.Second})
		}
	})
}

func listVisibilityChanges(m sqstest.Record) (timeouts []time.Duration) {
	for _, e := range m.Events {
		if e.Kind == sqstest.VisibilityChanged {
			timeouts = append(timeouts, e.Visibility)
		}
	}
	return timeouts
}

func TestBackoffsCannotOverflow(t *testing.T) {
	is := is.New(t)
	is.Equal(sqs.Immediately()(7), time.Duration(0))
	is.Equal(sqs.Linear(100*time.Second, 2*time.Second)(4), 106*time.Second)
	is.Equal(sqs.Linear(time.Hour, time.Hour)(math.MaxInt), time.Duration(1<<62))
	is.Equal(sqs.Exponential(time.Second, time.Hour)(math.MaxInt), time.Hour)
	is.Equal(sqs.Exponential(time.Second, math.MaxInt64)(1000), time.Duration(math.MaxInt64))
	for range 100 {
		d := sqs.Linear(time.Minute, 0).Jitter()(1)
		is.True(d >= 30*time.Second && d <= time.Minute)
	}
}

func TestAnErrorOrACallbackChoosesWhenItsMessageReturns(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.queue.Send("error", "callback")
		stages.AckSink(env.addSource(), func(ctx context.Context, m sqs.Message) error {
			switch {
			case m.ReceiveCount > 1:
				return nil
			case m.Body == "error":
				return stream.RetryAfter(errHandler, 89500*time.Millisecond)
			}
			return errors.Join(sqs.ChangeVisibility(ctx, 5*time.Second), errHandler)
		})
		env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 91)
		env.Equal(listVisibilityChanges(env.queue.History()[0]), []time.Duration{90 * time.Second})
		env.Equal(listVisibilityChanges(env.queue.History()[1]), []time.Duration{5 * time.Second})
		env.True(sqs.ChangeVisibility(env.t.Context(), time.Second) != nil) // not a callback's context
	})
}

func TestAPanickingHookChangesNoOutcome(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(3)
		var results recorder
		env.addConsumer(0, 1, sqs.OnDelete(func(sqs.Message, error) { panic("hook") }), recordDeletes(&results))
		env.runUntilEmpty()
		env.Equal(results.listSorted(), []string{"0 true", "1 true", "2 true"})
		env.Equal(env.countLogged(`msg="a delete hook failed"`), 3)
	})
}

func TestMessageFromReturnsTheMessageInALaterStage(t *testing.T) {
	runInEnv(t, "q.fifo", sqstest.QueueConfig{}, func(env *testEnv) {
		sent := time.Now()
		id := env.queue.Put(sqstest.Message{ID: "not-a-uuid", Body: "7", GroupID: "g", DeduplicationID: "d", TraceHeader: "Root=1-5759e988-bd862e3fe1be46a994272793"})
		var got sqs.Message
		stages.AckSink(stages.Map(env.addSource(), sqs.JSON[int]), func(ctx context.Context, _ int) error {
			got, _ = sqs.MessageFrom(ctx)
			return nil
		})
		env.runUntilEmpty()
		env.True(got.SentAt.Equal(sent) && got.SequenceNumber != "")
		env.Equal(got, sqs.Message{
			ID: id, Body: "7", Queue: "q.fifo", ReceiveCount: 1, SentAt: got.SentAt, GroupID: "g", DeduplicationID: "d",
			SequenceNumber: got.SequenceNumber, TraceHeader: "Root=1-5759e988-bd862e3fe1be46a994272793",
		})
		fromContext, ok := sqs.MessageFrom(streamtest.Context(env.t.Context(), got))
		env.True(ok && fromContext.ID == id)
	})
}
