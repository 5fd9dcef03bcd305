package sqslambda_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqslambda"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/memstore"
	"github.com/sluice/sluice/stream"
)

func TestByDefaultAnUnfinishedMessageIsAFunctionError(t *testing.T) {
	runInBubble(t, func(is *is.I) {
		var r recorder
		handler := sqslambda.NewHandler(buildSink(r.handleMessage), discardLogs)
		response, err := handler(context.Background(), newEvent(standardARN, "a", "b"))
		is.NoErr(err)
		is.Equal(listIDs(response), nil)

		_, err = handler(context.Background(), newEvent(standardARN, "c", "d!", "e"))
		is.True(errors.Is(err, errHandler))
		is.True(containsText(err, "1 of 3 messages are not done"))
		is.Equal(r.listBodies(""), []string{"a", "b", "c", "d!", "e"})

		release := buildSink(func(context.Context, sqs.Message) error { return stream.ErrReleased })
		_, err = sqslambda.NewHandler(release)(context.Background(), newEvent(standardARN, "a"))
		is.True(containsText(err, "1 of 1 messages are not done"))
	})
}

func TestTheListHasEveryMessageThatIsNotDone(t *testing.T) {
	runInBubble(t, func(is *is.I) {
		results := map[string]error{
			"failed": errHandler, "permanent": stream.Permanent(errHandler), "delayed": stream.RetryAfter(errHandler, time.Hour),
			"released": stream.ErrReleased, "discarded": stream.Discard(errHandler),
		}
		event := newEvent(standardARN, "done", "failed", "permanent", "delayed", "released", "discarded", "panics")
		ids, err := invokeHandler(time.Minute, event, buildSink(func(_ context.Context, m sqs.Message) error {
			if m.Body == "panics" {
				panic("bug")
			}
			return results[m.Body]
		}))
		is.NoErr(err)
		is.Equal(ids, []string{"failed", "permanent", "delayed", "released", "panics"})
	})
}

func TestAFIFOFailureStopsOnlyItsGroup(t *testing.T) {
	for name, arn := range map[string]string{"FIFO queue": fifoARN, "no ARN": ""} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(is *is.I) {
				r, start := recorder{jobDuration: time.Second}, time.Now()
				event := newEvent(arn, "a1", "b1", "a2!", "b2", "a3", "b3", "c1", "a4")
				ids, err := invokeHandler(time.Minute, event, buildSink(r.handleMessage, stream.Workers(8)))
				is.NoErr(err)
				is.Equal(ids, []string{"a2!", "a3", "a4"})
				is.Equal(r.listBodies("a"), []string{"a1", "a2!"})
				is.Equal(r.listBodies("b"), []string{"b1", "b2", "b3"})
				is.Equal(time.Since(start), 3*time.Second) // groups are concurrent, and each is sequential
			})
		})
	}
}

func TestGroupsOfAStandardQueueAreNotOrdered(t *testing.T) {
	runInBubble(t, func(is *is.I) {
		ids, err := invokeHandler(time.Minute, newEvent(standardARN, "a1!", "a2"), buildSink(new(recorder).handleMessage))
		is.NoErr(err)
		is.Equal(ids, []string{"a1!"})
	})
}

func TestBatchesAreFlushedAndTheirFailuresIsolated(t *testing.T) {
	for arn, expected := range map[string][]string{standardARN: {"a2!"}, fifoARN: {"a2!", "a3"}} {
		runInBubble(t, func(is *is.I) {
			start, largestSize := time.Now(), 0
			ids, err := invokeHandler(time.Minute, newEvent(arn, "a1", "b1", "a2!", "b2", "a3", "c1"), func(in stream.Stream[sqs.Message]) {
				stages.AckSink(stages.Batch(in, 100, time.Hour), func(_ context.Context, batch []sqs.Message) error {
					largestSize = max(largestSize, len(batch))
					if slices.ContainsFunc(batch, func(m sqs.Message) bool { return m.Body == "a2!" }) {
						return errHandler
					}
					return nil
				})
			})
			is.NoErr(err)
			is.Equal(ids, expected)
			is.True(largestSize >= 3)
			is.True(time.Since(start) < 100*time.Millisecond)
		})
	}
}

func TestWindowsAreFlushedInMemoryAndRejectedInAStore(t *testing.T) {
	runInBubble(t, func(is *is.I) {
		memberCount := 0
		buildWindow := func(opts ...stream.Option) buildFunc {
			return func(in stream.Stream[sqs.Message]) {
				results := window.Collect(in, window.Tumbling(time.Hour), func(m sqs.Message) string { return m.GroupID },
					func(sqs.Message) time.Time { return time.Now() }, opts...)
				stages.AckSink(results, func(_ context.Context, r window.Result[string, []sqs.Message]) error {
					memberCount += len(r.Value)
					return nil
				})
			}
		}
		event, start := newEvent(standardARN, "a1", "a2", "b1"), time.Now()
		ids, err := invokeHandler(time.Minute, event, buildWindow(window.InMemory()))
		is.NoErr(err)
		is.Equal(ids, nil)
		is.Equal(memberCount, 3)
		is.True(time.Since(start) < 100*time.Millisecond)

		_, err = invokeHandler(time.Minute, event, buildWindow(window.InStore(memstore.New()), stream.Name("totals")))
		is.True(containsText(err, "InStore"))
	})
}

func TestADuplicatedIDIsListedOnceIfAnyCopyIsNotDone(t *testing.T) {
	runInBubble(t, func(is *is.I) {
		event := newEvent(standardARN, "a", "a", "b!", "b!", "c", "c")
		event.Records[1].Body = "a!"
		ids, err := invokeHandler(time.Minute, event, buildSink(new(recorder).handleMessage))
		is.NoErr(err)
		is.Equal(ids, []string{"a", "b!"})
	})
}

func TestTheLargestBatch(t *testing.T) {
	runInBubble(t, func(is *is.I) {
		var all, failing []string
		for i := range 10_000 {
			id := strconv.Itoa(i)
			if i%1000 == 7 {
				id += "!"
				failing = append(failing, id)
			}
			all = append(all, id)
		}
		r := recorder{jobDuration: 10 * time.Millisecond}
		ids, err := invokeHandler(time.Minute, newEvent(standardARN, all...), buildSink(r.handleMessage, stream.Workers(100)))
		is.NoErr(err)
		is.Equal(ids, failing)
		is.Equal(len(r.listBodies("")), len(all))
	})
}

func TestInvocationsMayBeConcurrent(t *testing.T) {
	runInBubble(t, func(is *is.I) {
		r := recorder{jobDuration: time.Second}
		handler := sqslambda.NewHandler(buildSink(r.handleMessage), discardLogs, sqslambda.ReportBatchItemFailures())
		var invocations sync.WaitGroup
		results := make([][]string, 8)
		for i := range results {
			invocations.Go(func() {
				response, _ := handler(context.Background(), newEvent(standardARN, "a", strconv.Itoa(i)+"!"))
				results[i] = listIDs(response)
			})
		}
		invocations.Wait()
		for i, ids := range results {
			is.Equal(ids, []string{strconv.Itoa(i) + "!"})
		}
	})
}

func TestFaultsOfTheFunctionAreErrorsEvenWithTheList(t *testing.T) {
	succeed, event := buildSink(new(recorder).handleMessage), newEvent(standardARN, "a")
	for expectedError, test := range map[string]struct {
		event events.SQSEvent
		build buildFunc
		opts  []sqslambda.Option
	}{
		"build function is nil": {event: event},
		"option is nil":         {event, succeed, []sqslambda.Option{nil}},
		"Workers has no effect": {event, succeed, []sqslambda.Option{sqslambda.Pipeline(stream.Workers(2))}},
		"DrainTimeout is 1m0s":  {event, succeed, []sqslambda.Option{sqslambda.Pipeline(stream.DrainTimeout(time.Minute))}},
		"sqslambda.Source":      {event: event, build: func(stream.Stream[sqs.Message]) {}},
		"panic: bug":            {event: event, build: func(stream.Stream[sqs.Message]) { panic("bug") }},
		"handler failed":        {event: event, build: buildSink(func(context.Context, sqs.Message) error { return stream.Fatal(errHandler) })},
		"has no messageId":      {event: events.SQSEvent{Records: []events.SQSMessage{{EventSource: "aws:s3"}}}, build: succeed},
	} {
		t.Run(expectedError, func(t *testing.T) {
			runInBubble(t, func(*is.I) {
				if _, err := invokeHandler(time.Minute, test.event, test.build, test.opts...); !containsText(err, expectedError) {
					t.Errorf("the handler returned %v", err)
				}
			})
		})
	}
}

func TestAnEmptyEventSucceeds(t *testing.T) {
	runInBubble(t, func(is *is.I) {
		ids, err := invokeHandler(time.Minute, events.SQSEvent{}, buildSink(new(recorder).handleMessage))
		is.NoErr(err)
		is.Equal(ids, nil)
	})
}

func TestDeadLetterMovesAMessageAndItsGroupContinues(t *testing.T) {
	runInBubble(t, func(is *is.I) {
		server := sqstest.New()
		deadLetters := server.CreateQueue("dead.fifo", sqstest.QueueConfig{})
		option := sqslambda.Pipeline(stream.Intercept(sqs.DeadLetter(server.Client(), deadLetters.URL(), 3)))
		event := newEvent(fifoARN, "a1!", "a2")
		var r recorder
		for receiveCount, expected := range [][]string{{"a1!", "a2"}, {"a1!", "a2"}, nil} {
			for _, record := range event.Records {
				record.Attributes["ApproximateReceiveCount"] = strconv.Itoa(receiveCount + 1)
			}
			ids, err := invokeHandler(time.Minute, event, buildSink(r.handleMessage), option)
			is.NoErr(err)
			is.Equal(ids, expected)
		}
		is.Equal(strings.Join(r.listBodies(""), " "), "a1! a1! a1! a1! a1! a2") // the last invocation cannot know that the earlier attempts were its own
		is.Equal(len(deadLetters.Messages()), 1)
		is.Equal(deadLetters.Messages()[0].Body, "a1!")

		server.SetFault(sqstest.Deny("SendMessage"))
		ids, err := invokeHandler(time.Minute, event, buildSink(r.handleMessage), option)
		is.NoErr(err)
		is.Equal(ids, []string{"a1!", "a2"}) // it was not stored, so Lambda must not delete it
	})
}

func TestSuccessorOfADeadLetteredMessageGetsItsOwnAttempts(t *testing.T) {
	runInBubble(t, func(is *is.I) {
		server := sqstest.New()
		deadLetters := server.CreateQueue("dead.fifo", sqstest.QueueConfig{})
		event := newEvent(fifoARN, "a1", "a2")
		for _, record := range event.Records {
			record.Attributes["ApproximateReceiveCount"] = "3"
		}
		successorCallCount := 0
		ids, err := invokeHandler(time.Minute, event, buildSink(func(_ context.Context, m sqs.Message) error {
			if m.Body == "a2" {
				if successorCallCount++; successorCallCount > 1 {
					return nil
				}
			}
			return errHandler
		}), sqslambda.Pipeline(stream.Intercept(sqs.DeadLetter(server.Client(), deadLetters.URL(), 3))))
		is.NoErr(err)
		is.Equal(ids, nil)
		is.Equal(len(deadLetters.Messages()), 1)
		is.Equal(deadLetters.Messages()[0].Body, "a1")
	})
}

func TestDeadLetterLeavesAMessageOfTheDeadLetterQueueThere(t *testing.T) {
	runInBubble(t, func(is *is.I) {
		server := sqstest.New()
		deadLetters := server.CreateQueue("dead", sqstest.QueueConfig{})
		option := sqslambda.Pipeline(stream.Intercept(sqs.DeadLetter(server.Client(), deadLetters.URL(), 1)))
		ids, err := invokeHandler(time.Minute, newEvent(deadLetters.ARN(), "a!"), buildSink(new(recorder).handleMessage), option)
		is.NoErr(err)
		is.Equal(ids, []string{"a!"})
		is.Equal(deadLetters.Stats().Sent, 0)
	})
}

func TestARedeliveredBatchSendsNoDuplicateToAFIFOQueue(t *testing.T) {
	runInBubble(t, func(is *is.I) {
		server := sqstest.New()
		output := server.CreateQueue("output.fifo", sqstest.QueueConfig{})
		for range 2 {
			ids, err := invokeHandler(time.Minute, newEvent(standardARN, "a", "b"), func(in stream.Stream[sqs.Message]) {
				sqs.Sink(stages.FlatMap(in, func(_ context.Context, _ sqs.Message, emit func(sqs.Outgoing) error) error {
					outgoing := sqs.Outgoing{Body: "equal", GroupID: "group"}
					return errors.Join(emit(outgoing), emit(outgoing))
				}), server.Client(), output.URL())
			})
			is.NoErr(err)
			is.Equal(ids, nil)
		}
		is.Equal(output.Stats().Sent, 4)
		is.Equal(output.Stats().Deduplicated, 4)
	})
}
