package sqs_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

type (
	messageStream  = stream.Stream[sqs.Message]
	messageHandler = func(context.Context, sqs.Message) error
)

// startConsumer runs a new pipeline that build has added stages to. The returned function drains it.
func (env *testEnv) startConsumer(build func(messageStream)) (stop func() error) {
	env.resetPipeline()
	build(env.addSource())
	ctx, cancel := context.WithCancel(env.t.Context())
	pipeline, result := env.pipeline, make(chan error, 1)
	go func() { result <- pipeline.Run(ctx) }()
	return func() error {
		cancel()
		return <-result
	}
}

func getMessageID(m sqs.Message) string { return m.ID }

// jobGraphs are pipelines in which workerCount workers call handle.
var jobGraphs = map[string]func(in messageStream, handle messageHandler, workers stream.Option){
	"sink": func(in messageStream, handle messageHandler, workers stream.Option) {
		stages.AckSink(in, handle, workers)
	},
	"after short stages": func(in messageStream, handle messageHandler, workers stream.Option) {
		in = stages.Filter(stages.Map(in, toMapFunc(acceptItem), stream.Workers(64)), func(sqs.Message) bool { return true })
		stages.AckSink(ordering.GroupBy(in, getMessageID), handle, workers)
	},
	"before a sink": func(in messageStream, handle messageHandler, workers stream.Option) {
		stages.AckSink(stages.Map(in, toMapFunc(handle), workers), acceptItem)
	},
	"before a batch": func(in messageStream, handle messageHandler, workers stream.Option) {
		stages.AckSink(stages.Batch(stages.Map(in, toMapFunc(handle), workers), 100, 10*time.Millisecond), acceptItem)
	},
	"on one branch": func(in messageStream, handle messageHandler, workers stream.Option) {
		jobs, audit := stages.Tee(in)
		stages.AckSink(jobs, handle, workers)
		stages.AckSink(audit, acceptItem, stream.Workers(64))
	},
}

func TestTenConsumersShareJobsOfAnyLength(t *testing.T) {
	flowtest.SkipIfShort(t)
	for name, build := range jobGraphs {
		for _, c := range []struct {
			duration                   time.Duration
			workerCount, jobsPerWorker int
		}{
			{10 * time.Minute, 1, 1}, {10 * time.Minute, 3, 2}, {time.Second, 1, 3}, {time.Second, 4, 10},
			{300 * time.Millisecond, 1, 20}, {10 * time.Millisecond, 1, 200},
		} {
			t.Run(fmt.Sprint(name, c), func(t *testing.T) {
				for _, queue := range []string{"q", "q.fifo"} {
					runInEnv(t, queue, sqstest.QueueConfig{}, func(env *testEnv) {
						env.sendGroups(10*c.workerCount*c.jobsPerWorker, 1)
						for range 10 {
							stop := env.startConsumer(func(in messageStream) { build(in, env.newHandler(c.duration), stream.Workers(c.workerCount)) })
							defer func() { env.NoErr(stop()) }()
						}
						env.assertAtMost("ratio to the ideal time", float64(env.waitUntilEmpty())/float64(c.duration)/float64(c.jobsPerWorker), 1.25)
					})
				}
			})
		}
	}
}

func TestRollingRestartsDeadLetterNoMessageThatWasNeverStarted(t *testing.T) {
	for name, build := range jobGraphs {
		t.Run(name, func(t *testing.T) {
			for _, queue := range []string{"q", "q.fifo"} {
				runInEnv(t, queue, sqstest.QueueConfig{MaxReceives: 3}, func(env *testEnv) {
					env.sendGroups(24, 2)
					var started recorder
					addJobs := func(in messageStream) {
						build(in, func(ctx context.Context, m sqs.Message) error {
							started.add(m.Body)
							return sleepContext(ctx, 6*time.Minute)
						}, stream.Workers(2))
					}
					var stops [10]func() error
					for i := range 4 * len(stops) {
						if stop := stops[i%len(stops)]; stop != nil {
							_ = stop() // the drain times out
						}
						stops[i%len(stops)] = env.startConsumer(addJobs)
						time.Sleep(5 * time.Second)
					}
					env.waitUntilEmpty()
					for _, stop := range stops {
						env.NoErr(stop())
					}
					env.Equal(started.countDistinct(), 48)
					env.Equal(started.countAll(), env.queue.Stats().Received) // every receive was an attempt
				})
			}
		})
	}
}

func TestManyWorkersWithLongJobsShareReceives(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(4000)
		stages.AckSink(env.addSource(), func(ctx context.Context, m sqs.Message) error {
			index, _ := strconv.Atoi(m.Body)
			return sleepContext(ctx, time.Second+time.Duration(index*37%1000)*time.Millisecond)
		}, stream.Workers(256))
		env.assertAtMost("ratio to the ideal time", env.runUntilEmpty().Seconds()/(4000*1.5/256), 1.15)
		env.assertAtMost("requests per message", float64(env.server.Requests().Total)/4000, 0.22)
	})
}

func TestReceivesShrinkWhenJobsBecomeLong(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(1050)
		stages.AckSink(env.addSource(), func(ctx context.Context, m sqs.Message) error {
			if len(m.Body) < 4 {
				return sleepContext(ctx, 10*time.Millisecond)
			}
			return sleepContext(ctx, time.Minute)
		})
		env.startPipeline()
		time.Sleep(30 * time.Minute)
		env.assertAtMost("in flight", float64(env.samplePeakInFlight(3*time.Minute)), 2) // one of them is being deleted
		env.runUntilEmpty()
	})
}

func TestStagesThatHoldOrDropMessagesDoNotKeepReceivesSmall(t *testing.T) {
	slowSink := func(ctx context.Context, _ sqs.Message) error { return sleepContext(ctx, 2*time.Second) }
	for name, build := range map[string]func(messageStream){
		"Filter": func(in messageStream) {
			stages.AckSink(stages.Filter(in, func(sqs.Message) bool { return false }), slowSink)
		},
		"Filter with one match": func(in messageStream) {
			stages.AckSink(stages.Filter(in, func(m sqs.Message) bool { return m.Body == "g100-0" }), slowSink)
		},
		"FlatMap": func(in messageStream) {
			stages.AckSink(stages.FlatMap(in, func(context.Context, sqs.Message, func(sqs.Message) error) error { return nil }), slowSink)
		},
		"Batch": func(in messageStream) {
			stages.AckSink(stages.Batch(in, 1000, time.Second), func(ctx context.Context, batch []sqs.Message) error { return slowSink(ctx, batch[0]) })
		},
		"GroupBy": func(in messageStream) {
			stages.AckSink(ordering.GroupBy(in, func(m sqs.Message) byte { return m.Body[1] }), acceptItem, stream.Workers(4))
		},
		"Via": func(in messageStream) {
			stages.AckSink(stream.Via(in, func(_ context.Context, items <-chan stream.Item[sqs.Message], _ chan<- stream.Item[sqs.Message]) error {
				for item := range items {
					item.Done(nil)
				}
				return nil
			}), slowSink)
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, queue := range []string{"q", "q.fifo"} {
				runInEnv(t, queue, sqstest.QueueConfig{}, func(env *testEnv) {
					env.sendGroups(2000, 1)
					build(env.addSource())
					env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 5)
					requests := env.server.Requests()
					env.assertAtMost("receives per message", float64(requests.ByAction[receiveCall]-requests.EmptyReceives)/2000, 0.11)
				})
			}
		})
	}
}

func TestRestartsOfATakeDeadLetterNothing(t *testing.T) {
	for name, take := range map[string]func(messageStream) messageStream{
		"one":   func(in messageStream) messageStream { return stages.Take(in, 1) },
		"seven": func(in messageStream) messageStream { return stages.Take(in, 7) },
		"after a Map and a GroupBy": func(in messageStream) messageStream {
			in = stages.Map(in, toMapFunc(func(ctx context.Context, _ sqs.Message) error { return sleepContext(ctx, 50*time.Millisecond) }), stream.Workers(8))
			return stages.Take(ordering.GroupBy(in, func(sqs.Message) int { return 0 }), 7)
		},
		"after a Filter": func(in messageStream) messageStream {
			return stages.Take(stages.Filter(in, func(m sqs.Message) bool { return m.Body[len(m.Body)-1] == '9' }), 1)
		},
		"after a Batch": func(in messageStream) messageStream {
			return stages.Map(stages.Take(stages.Batch(in, 5, time.Second), 2), func(_ context.Context, batch []sqs.Message) (sqs.Message, error) { return batch[0], nil })
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, queue := range []string{"q", "q.fifo"} {
				if name == "after a Batch" && queue == "q.fifo" {
					continue // the remainder assumes full batches, and one group fills none
				}
				runInEnv(t, queue, sqstest.QueueConfig{MaxReceives: 1}, func(env *testEnv) {
					env.sendGroups(7, 10)
					for env.queue.Stats().Visible > 0 {
						env.resetPipeline()
						stages.AckSink(take(env.addSource()), env.newHandler(10*time.Millisecond), stream.Workers(16))
						ctx, cancel := context.WithTimeout(env.t.Context(), time.Minute) // the last run may lack messages
						env.NoErr(env.pipeline.Run(ctx))
						cancel()
					}
					env.Equal(env.queue.Stats().Deleted, 70)
				})
			}
		})
	}
}

func TestATakeAfterASelectiveFilterUsesFullReceives(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{MaxReceives: 3}, func(env *testEnv) {
		env.sendNumbered(3000)
		stages.AckSink(stages.Take(stages.Filter(env.addSource(), func(m sqs.Message) bool { return m.Body == "2000" }), 1), acceptItem)
		env.NoErr(env.pipeline.Run(env.t.Context()))
		env.assertAtMost("receives", float64(env.countCalls(receiveCall)), 240)
		env.assertAtMost("released", float64(env.queue.Stats().Received-env.queue.Stats().Deleted), 9)
	})
}
