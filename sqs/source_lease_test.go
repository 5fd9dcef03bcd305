package sqs_test

import (
	"context"
	"errors"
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

func TestSlowWorkRunsOnceBesideAnotherConsumer(t *testing.T) {
	for _, c := range []struct{ visibility, job time.Duration }{{2 * time.Second, 3 * time.Second}, {3 * time.Second, 10 * time.Second}, {time.Second, time.Minute}} {
		runInEnv(t, "q", sqstest.QueueConfig{Visibility: c.visibility}, func(env *testEnv) {
			env.addConsumer(c.job, 4)
			env.addConsumer(c.job, 4)
			env.startPipeline()
			time.Sleep(15 * time.Second) // the polls have been open for longer than the visibility timeout
			env.sendNumbered(40)
			env.runUntilEmpty()
			env.Equal(env.handled.countAll(), 40)
			env.Equal(env.queue.Stats().Received, 40)
		})
	}
}

func TestQuickWorkIsNeverExtended(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(100)
		env.addConsumer(15*time.Second, 100)
		env.runUntilEmpty()
		env.Equal(env.countCalls(visibilityCall), 0)
	})
}

// waitForCancellation is a handler that records whether its context ended with ErrLeaseLost, and after how many seconds.
func (env *testEnv) waitForCancellation(ctx context.Context, m sqs.Message) error {
	if m.ReceiveCount > 1 {
		return nil
	}
	start := time.Now()
	<-ctx.Done()
	env.handled.add(fmt.Sprint(errors.Is(context.Cause(ctx), sqs.ErrLeaseLost), time.Since(start).Round(time.Second)))
	return ctx.Err()
}

func TestMaxLeaseCancelsTheCallbackAndEndsTheExtensions(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{Visibility: 3 * time.Second}, func(env *testEnv) {
		env.sendNumbered(1)
		stages.AckSink(env.addSource(sqs.MaxLease(6*time.Second)), env.waitForCancellation)
		env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 8)
		env.Equal(env.handled.listEntries(), []string{"true 6s"})
		env.Equal(env.getSourceSnapshot().Counters["lost_leases"], int64(1))
	})
}

func TestALeaseEndsInsideTheTwelveHoursThatSQSAllows(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{Visibility: 5 * time.Hour}, func(env *testEnv) {
		env.sendNumbered(1)
		stages.AckSink(env.addSource(), env.waitForCancellation)
		env.runFor(13 * time.Hour)
		env.Equal(env.handled.listEntries(), []string{"true 11h59m0s"})
		env.Equal(env.countLogged("release of a lease failed"), 0)
	})
}

func TestALostLeaseCancelsItsCallbackAndAnExpiredMessageIsNotStarted(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{Visibility: 4 * time.Second}, func(env *testEnv) {
		messages := env.addSource(sqs.WaitTime(time.Second))
		stages.AckSink(messages, func(ctx context.Context, m sqs.Message) error {
			if m.Body == "short" {
				return nil
			}
			return env.waitForCancellation(ctx, m)
		})
		env.queue.Send(slices.Repeat([]string{"short"}, 20)...) // so that the next ten are received together
		env.startPipeline()
		env.waitUntilEmpty()
		messages.Pause()
		time.Sleep(2 * time.Second)
		env.injectFaultFor(5*time.Second, sqstest.Fault{Code: "InternalError"}, visibilityCall)
		env.queue.Send(slices.Repeat([]string{"long"}, 10)...)
		messages.Resume()
		env.runUntilEmpty()
		env.Equal(env.handled.listEntries(), []string{"true 4s"})
	})
}

func TestThousandsOfLeasesAreExtendedInBatchesAndNeverShortened(t *testing.T) {
	flowtest.SkipIfShort(t)
	for _, c := range []struct {
		visibility time.Duration
		denied     bool
	}{{300 * time.Second, false}, {30 * time.Second, false}, {300 * time.Second, true}} {
		runInEnv(t, "q", sqstest.QueueConfig{Visibility: c.visibility}, func(env *testEnv) {
			env.server.SetLatency(100 * time.Millisecond)
			job := c.visibility * 3 / 2
			if c.denied {
				job = 45 * time.Second
				env.injectFaultFor(time.Hour, sqstest.Fault{Code: "AccessDenied"}, "GetQueueAttributes")
			}
			env.sendNumbered(5000)
			env.addConsumer(job, 5000)
			env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), job.Seconds()+5)
			env.Equal(env.queue.Stats().Lapsed, 0)
			env.assertAtMost("calls for each extension", float64(env.countCalls(visibilityCall))/float64(env.getSourceSnapshot().Counters["extensions"]), 0.11)
			env.Equal(env.countLogged("the role lacks") == 1, c.denied)
			for _, m := range env.queue.History() {
				for _, timeout := range listVisibilityChanges(m) {
					env.Equal(timeout, m.Events[1].Visibility) // as long as the receive's
				}
			}
		})
	}
}

func TestARoleThatMayOnlyReceiveAndDeleteWorksWithOneWarning(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{Visibility: 300 * time.Second}, func(env *testEnv) {
		env.injectFaultFor(time.Hour, sqstest.Fault{Code: "AccessDenied"}, "GetQueueUrl", "GetQueueAttributes", visibilityCall)
		env.sendNumbered(20)
		stages.AckSink(sqs.Source(env.pipeline, env.client, env.queue.URL()), env.newHandler(time.Minute), stream.Workers(20))
		env.runUntilEmpty()
		env.Equal(env.handled.countAll(), 20) // after a denied extension, receives use the queue's visibility timeout
		env.Equal(env.countLogged("the role lacks"), 1)
	})
}

func TestALeaseFollowsItsMessageThroughChangesOfType(t *testing.T) {
	runInEnv(t, "q.fifo", sqstest.QueueConfig{Visibility: 5 * time.Second}, func(env *testEnv) {
		env.sendGroups(1, 10)
		raw := stages.Map(env.addSource(), func(_ context.Context, m sqs.Message) ([]byte, error) { return []byte(m.Body), nil })
		rebuilt := stages.Map(raw, func(_ context.Context, b []byte) (sqs.Message, error) { return sqs.Message{Body: string(b)}, nil })
		stages.AckSink(rebuilt, env.newHandler(2*time.Second), stream.Workers(4))
		env.runUntilEmpty()
		env.assertGroupOrder(env.handled.listEntries(), 1, 10)
		env.Equal(env.queue.Stats().Received, 10)
	})
}

func TestADuplicateDeliveryDoesNotCancelTheJoinThatHoldsTheFirst(t *testing.T) {
	for name, c := range map[string]struct{ settlesDuplicate, rejectsOldHandle bool }{
		"joined": {}, "deleted first": {settlesDuplicate: true}, "the old receipt handle is rejected": {rejectsOldHandle: true},
	} {
		t.Run(name, func(t *testing.T) {
			runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
				id := env.queue.Put(sqstest.Message{Body: "twice"})
				env.sendNumbered(9)
				time.AfterFunc(5*time.Second, func() { env.queue.Duplicate(id) })
				env.server.SetFault(func(call sqstest.Call) (fault sqstest.Fault) {
					index := slices.IndexFunc(call.Entries, func(e sqstest.Entry) bool { return e.MessageID == id })
					if c.rejectsOldHandle && call.Action == visibilityCall && call.Nth == 1 {
						fault.Entries = map[int]sqstest.EntryFault{index: {Code: "ReceiptHandleIsInvalid"}}
					}
					return fault
				})
				stages.AckSink(stream.Via(env.addSource(), func(_ context.Context, in <-chan stream.Item[sqs.Message], out chan<- stream.Item[int]) error {
					var items []stream.Item[sqs.Message]
					for range 10 {
						items = append(items, <-in)
					}
					if duplicate := <-in; c.settlesDuplicate {
						duplicate.Done(nil)
					} else {
						items = append(items, duplicate)
					}
					time.Sleep(2 * time.Minute)
					out <- stream.Join(items, len(items))
					for range in {
					}
					return nil
				}), func(context.Context, int) error { env.handled.add("joined"); return nil })
				env.runUntilEmpty()
				env.Equal(env.handled.countAll(), 1)
				env.Equal(env.queue.Stats().Received, 11)
				env.Equal(env.countLogged("leak")+env.countLogged("lease was lost"), 0)
			})
		})
	}
}

func TestALateExtensionDoesNotReplaceTheOutcome(t *testing.T) {
	for _, outcome := range []error{nil, stream.RetryAfter(errHandler, 100*time.Second)} {
		runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
			env.sendNumbered(1)
			env.injectFaultOnNthCall(visibilityCall, 1, sqstest.Fault{Delay: 3 * time.Second})
			stages.AckSink(env.addSource(), func(context.Context, sqs.Message) error {
				time.Sleep(19 * time.Second) // the extension has been sent, and is delayed
				return outcome
			})
			env.runFor(time.Minute)
			if m := env.queue.History()[0]; outcome == nil {
				env.Equal(env.queue.Stats().Deleted, 1)
				env.Equal(env.countLogged("level=WARN")+env.countLogged("level=ERROR"), 0)
			} else {
				env.Equal(listVisibilityChanges(m), []time.Duration{30 * time.Second, 100 * time.Second})
				env.Equal(m.ReceiveCount, 1)
			}
		})
	}
}
