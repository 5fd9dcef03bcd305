package sqs_test

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"sync"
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

// newFailOnceHandler returns a handler that fails the first attempt of each listed body, and records all other attempts.
func (env *testEnv) newFailOnceHandler(bodies ...string) func(context.Context, sqs.Message) error {
	var attempts recorder
	return func(_ context.Context, m sqs.Message) error {
		if slices.Contains(bodies, m.Body) && attempts.add(m.Body) == 1 {
			return errHandler
		}
		env.handled.add(m.Body)
		return nil
	}
}

// toMapFunc converts a handler to a Map callback that returns its input.
func toMapFunc(handle func(context.Context, sqs.Message) error) func(context.Context, sqs.Message) (sqs.Message, error) {
	return func(ctx context.Context, m sqs.Message) (sqs.Message, error) { return m, handle(ctx, m) }
}

// toBatchHandler converts a handler to a batch sink. If run is true, it stops at the first failure.
func toBatchHandler(handle func(context.Context, sqs.Message) error, run bool) func(context.Context, []sqs.Message) error {
	return func(ctx context.Context, batch []sqs.Message) error {
		errs := map[int]error{}
		for i, m := range batch {
			if errs[i] = handle(ctx, m); errs[i] != nil && run {
				break
			}
		}
		return stream.Partial(errs)
	}
}

func acceptItem[T any](context.Context, T) error { return nil }

func TestGroupsRunConcurrentlyAndEachGroupSequentially(t *testing.T) {
	runInEnv(t, "q.fifo", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendGroups(5, 100)
		var running sync.Map
		var overlaps atomic.Int32
		stages.AckSink(stages.Map(env.addSource(), toMapFunc(func(ctx context.Context, m sqs.Message) error {
			if _, busy := running.LoadOrStore(m.GroupID, true); busy {
				overlaps.Add(1)
			}
			defer running.Delete(m.GroupID)
			return env.newHandler(time.Duration(crc32.ChecksumIEEE([]byte(m.Body))%100)*time.Millisecond)(ctx, m)
		}), stream.Workers(16)), acceptItem)
		env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 7) // one at a time would take 25
		env.assertGroupOrder(env.handled.listEntries(), 5, 100)
		env.Equal(overlaps.Load(), int32(0))
	})
}

func TestNoSuccessorOvertakesAFailedMessage(t *testing.T) {
	for name, build := range map[string]func(*testEnv, func(context.Context, sqs.Message) error){
		"in the first stage": func(env *testEnv, h func(context.Context, sqs.Message) error) {
			stages.AckSink(stages.Map(env.addSource(), toMapFunc(h), stream.Workers(4)), acceptItem)
		},
		"in a later stage": func(env *testEnv, h func(context.Context, sqs.Message) error) {
			stages.AckSink(stages.Map(env.addSource(), toMapFunc(acceptItem), stream.Workers(4)), h, stream.Workers(4))
		},
		"in a batch": func(env *testEnv, h func(context.Context, sqs.Message) error) {
			stages.AckSink(stages.Batch(env.addSource(), 10, 50*time.Millisecond), toBatchHandler(h, false))
		},
		"in a run": func(env *testEnv, h func(context.Context, sqs.Message) error) {
			stages.AckSink(sqs.SourceRuns(env.pipeline, env.client, "q.fifo"), toBatchHandler(h, true))
		},
		"in a batch of runs": func(env *testEnv, h func(context.Context, sqs.Message) error) {
			stages.AckSink(stages.Batch(sqs.SourceRuns(env.pipeline, env.client, "q.fifo"), 10, 50*time.Millisecond), func(ctx context.Context, runs [][]sqs.Message) error {
				errs := map[int]error{}
				for i, run := range runs {
					errs[i] = toBatchHandler(h, true)(ctx, run)
				}
				return stream.Partial(errs)
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			runInEnv(t, "q.fifo", sqstest.QueueConfig{}, func(env *testEnv) {
				env.sendToGroups("A-0", "A-1", "A-2", "B-0", "B-1", "B-2")
				build(env, env.newFailOnceHandler("A-1"))
				env.startPipeline()
				time.Sleep(time.Second)
				env.Equal(env.handled.listSorted(), []string{"A-0", "B-0", "B-1", "B-2"})
				env.Equal(listBodies(env.queue), []string{"A-1", "A-2"})
				env.runUntilEmpty()
				env.assertGroupOrder(env.handled.listEntries(), 2, 3)
			})
		})
	}
}

func TestManyGroupsWithFailuresLoseRepeatAndReorderNothing(t *testing.T) {
	runInEnv(t, "q.fifo", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendGroups(200, 50)
		var failing []string
		for i := range 100 {
			failing = append(failing, fmt.Sprintf("g%d-%d", i*7%200, i*13%50))
		}
		stages.AckSink(env.addSource(), env.newFailOnceHandler(failing...), stream.Workers(64))
		env.runUntilEmpty()
		env.assertGroupOrder(env.handled.listEntries(), 200, 50)
		env.assertAtMost("requests per message", float64(env.server.Requests().Total)/10_000, 0.3)
	})
}

func TestAllSixStagesOnFewGroupsDoNotWaitForTheBatchTimer(t *testing.T) {
	runInEnv(t, "q.fifo", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendGroups(4, 500)
		msgs := stages.Map(env.addSource(), toMapFunc(acceptItem))
		msgs = ordering.GroupBy(msgs, func(m sqs.Message) string { return m.GroupID })
		msgs = stages.Throttle(msgs, 500, time.Second)
		msgs = stages.Map(msgs, toMapFunc(acceptItem), stream.Workers(16))
		stages.AckSink(stages.Batch(msgs, 100, time.Second), toBatchHandler(env.newHandler(0), false))
		env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 2000/200)
		env.assertGroupOrder(env.handled.listEntries(), 4, 500)
	})
}

func TestABatchFillsAcrossGroupsButDoesNotWaitForOne(t *testing.T) {
	for _, groups := range []int{40, 1} {
		runInEnv(t, "q.fifo", sqstest.QueueConfig{}, func(env *testEnv) {
			env.sendGroups(groups, 30)
			var sizes recorder
			stages.AckSink(stages.Batch(env.addSource(), 40, time.Second), func(ctx context.Context, batch []sqs.Message) error {
				sizes.add(strconv.Itoa(len(batch)))
				// Groups run out of messages in different rounds, by the size of their first response. Before a sink that takes no time,
				// the others would run ten rounds during one refill, and the number of batches would depend on the scheduler.
				time.Sleep(25 * time.Millisecond)
				return toBatchHandler(env.newHandler(0), false)(ctx, batch)
			})
			env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 1.5)
			env.assertGroupOrder(env.handled.listEntries(), groups, 30)
			env.Equal(sizes.listEntries()[0], strconv.Itoa(groups))
			env.assertAtMost("batches", float64(sizes.countAll()), 40)
		})
	}
}

func TestABatchDoesNotWaitForAGroupWhenResponsesAreShort(t *testing.T) {
	for _, wait := range []time.Duration{0, time.Minute} {
		runInEnv(t, "q.fifo", sqstest.QueueConfig{}, func(env *testEnv) {
			env.server.SetResponseSize(1, 3, 1)
			env.sendGroups(1, 100)
			stages.AckSink(stages.Batch(env.addSource(), 50, wait), toBatchHandler(env.newHandler(0), false))
			env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 10)
			env.assertGroupOrder(env.handled.listEntries(), 1, 100)
		})
	}
}

func TestBatchesStayFullBeforeASlowSink(t *testing.T) {
	flowtest.SkipIfShort(t)
	for _, wait := range []time.Duration{50 * time.Millisecond, time.Second} {
		runInEnv(t, "q.fifo", sqstest.QueueConfig{}, func(env *testEnv) {
			env.sendGroups(640, 5)
			batches := 0
			stages.AckSink(stages.Batch(env.addSource(), 64, wait), func(ctx context.Context, batch []sqs.Message) error {
				batches++
				time.Sleep(300 * time.Millisecond)
				return toBatchHandler(env.newHandler(0), false)(ctx, batch)
			})
			env.runUntilEmpty()
			env.assertGroupOrder(env.handled.listEntries(), 640, 5)
			env.assertAtMost("batches", float64(batches), 70) // 50 full batches and a few at the end; nearly 100 if a partial batch followed each
		})
	}
}

func TestEveryOutcomeEndsTheLeasesOfAGroup(t *testing.T) {
	head := func(fail func(context.Context) error) func(stream.Stream[sqs.Message]) {
		return func(in stream.Stream[sqs.Message]) {
			stages.AckSink(in, func(ctx context.Context, _ sqs.Message) error { return fail(ctx) }, stream.Intercept(stages.Timeout(time.Second)))
		}
	}
	for name, build := range map[string]func(stream.Stream[sqs.Message]){
		"error":   head(func(context.Context) error { return errHandler }),
		"panic":   head(func(context.Context) error { panic("handler panic") }),
		"timeout": head(func(ctx context.Context) error { return sleepContext(ctx, time.Hour) }),
		"decode":  func(in stream.Stream[sqs.Message]) { stages.AckSink(stages.Map(in, sqs.JSON[int]), acceptItem) },
		"filter": func(in stream.Stream[sqs.Message]) {
			stages.AckSink(stages.Filter(in, func(sqs.Message) bool { return false }), acceptItem)
		},
		"never settled": func(in stream.Stream[sqs.Message]) {
			go func(items <-chan stream.Item[sqs.Message]) {
				for range items {
				}
			}(stream.ToChan(in))
		},
	} {
		t.Run(name, func(t *testing.T) {
			runInEnv(t, "q.fifo", sqstest.QueueConfig{Visibility: 4 * time.Second, MaxReceives: 1}, func(env *testEnv) {
				env.sendToGroups("A-0", "A-1", "A-2")
				build(env.addSource(sqs.MaxLease(10 * time.Second)))
				// Receives are sized by demand, so each successor may come alone, and then takes one visibility timeout.
				env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 10+2*4)
				env.Equal(env.countLogged("leak") > 0, name == "never settled")
			})
		})
	}
}

func TestOnlyThePoisonMessageIsDeadLettered(t *testing.T) {
	for name, c := range map[string]struct {
		redrive, clientSide, size int
	}{"by a redrive policy": {3, 0, 10}, "by a redrive policy, one at a time": {3, 0, 1}, "by the client": {10, 3, 10}} {
		t.Run(name, func(t *testing.T) {
			runInEnv(t, "q.fifo", sqstest.QueueConfig{MaxReceives: c.redrive}, func(env *testEnv) {
				env.sendToGroups("g-A", "g-B", "g-C")
				if c.clientSide > 0 {
					env.resetPipeline(stream.Intercept(sqs.DeadLetter(env.client, env.getDeadLetterQueue().Name(), c.clientSide)))
				}
				stages.AckSink(env.addSource(sqs.ReceiveSize(c.size)), func(_ context.Context, m sqs.Message) error {
					if m.Body == "g-B" {
						return errHandler
					}
					env.handled.add(m.Body)
					return nil
				})
				env.runUntilEmpty()
				env.Equal(listBodies(env.getDeadLetterQueue()), []string{"g-B"})
				env.Equal(env.handled.listEntries(), []string{"g-A", "g-C"})
			})
		})
	}
}

func TestSuccessorsWaitIfTheRedrivePolicyWasRaisedOrIsUnreadable(t *testing.T) {
	for name, change := range map[string]func(*testEnv){
		"raised":     func(env *testEnv) { env.setRedrivePolicy(50) },
		"unreadable": func(env *testEnv) { env.server.SetFault(sqstest.Deny(attributesCall)) },
	} {
		t.Run(name, func(t *testing.T) {
			runInEnv(t, "q.fifo", sqstest.QueueConfig{MaxReceives: 2}, func(env *testEnv) {
				env.sendToGroups("g-0", "g-bad", "g-1")
				stages.AckSink(env.addSource(), func(ctx context.Context, m sqs.Message) error {
					if m.Body == "g-bad" {
						return errHandler
					}
					return env.newHandler(0)(ctx, m)
				})
				time.AfterFunc(10*time.Second, func() { change(env) })
				env.runFor(5 * time.Minute)
				env.Equal(env.handled.listEntries(), []string{"g-0"})
			})
		})
	}
}

func TestThroughTeeFlatMapAndMergeAMessageIsDeletedOnlyAfterEveryPart(t *testing.T) {
	runInEnv(t, "q.fifo", sqstest.QueueConfig{Visibility: 2 * time.Second}, func(env *testEnv) {
		env.sendGroups(8, 25)
		var succeeded sync.Map
		var attempts, deleted, deletedEarly recorder
		env.queue.OnDelete(func(m sqstest.Record) {
			deleted.add(m.Body)
			for part := range 4 {
				if _, ok := succeeded.Load(fmt.Sprint(m.Body, "/", part)); !ok {
					deletedEarly.add(m.Body)
				}
			}
		})
		a, b := stages.Tee(env.addSource())
		three := stages.FlatMap(a, func(_ context.Context, m sqs.Message, emit func(string) error) error {
			return errors.Join(emit(m.Body+"/0"), emit(m.Body+"/1"), emit(m.Body+"/2"))
		}, stream.Workers(4))
		one := stages.Map(b, func(_ context.Context, m sqs.Message) (string, error) { return m.Body + "/3", nil })
		stages.AckSink(stages.Merge(three, one), func(_ context.Context, part string) error {
			hash := crc32.ChecksumIEEE([]byte(part))
			time.Sleep(time.Duration(hash%7) * time.Millisecond)
			if attempts.add(part) == 1 && hash%20 == 0 {
				return errHandler
			}
			if _, again := succeeded.LoadOrStore(part, true); !again {
				env.handled.add(part)
			}
			return nil
		}, stream.Workers(16))
		env.runUntilEmpty()
		env.Equal(deletedEarly.countAll(), 0)
		env.True(attempts.countAll() > 800)
		var bodies []string // each message's four first successes must all come before the next one's
		parts := map[string]int{}
		for _, part := range env.handled.listEntries() {
			body, _, _ := strings.Cut(part, "/")
			group, n, _ := strings.Cut(body, "-")
			env.Equal(n, strconv.Itoa(parts[group]/4))
			if parts[group]++; parts[group]%4 == 0 {
				bodies = append(bodies, body)
			}
		}
		env.assertGroupOrder(bodies, 8, 25)
	})
}

func TestALostResponseIsRequestedAgainAndLocksNoGroup(t *testing.T) {
	runInEnv(t, "q.fifo", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendGroups(1, 10)
		env.injectFaultOnNthCall(receiveCall, 1, sqstest.Fault{DropResponse: true})
		env.addConsumer(0, 1)
		env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 1)
		env.assertGroupOrder(env.handled.listEntries(), 1, 10)
	})
}

func TestAGroupIDOnAStandardQueueOrdersNothing(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendGroups(1, 10)
		env.addConsumer(time.Second, 10)
		env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 1.5)
	})
}
