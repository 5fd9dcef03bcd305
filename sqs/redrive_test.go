package sqs_test

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// runRedriveTest runs test with the source env.queue and a destination, which are both FIFO if suffix is ".fifo".
func runRedriveTest(t *testing.T, suffix string, test func(env *testEnv, destination *sqstest.Queue)) {
	t.Helper()
	runInEnv(t, "from"+suffix, sqstest.QueueConfig{}, func(env *testEnv) {
		test(env, env.server.CreateQueue("to"+suffix, sqstest.QueueConfig{ContentDeduplication: suffix != ""}))
	})
}

func (env *testEnv) redriveTo(destination *sqstest.Queue, config sqs.RedriveConfig) (sqs.ScanStats, error) {
	return sqs.Redrive(env.t.Context(), env.client, env.queue.ARN(), destination.URL(), config)
}

func hasBodySuffix(suffix string) func(sqs.Message) bool {
	return func(m sqs.Message) bool { return strings.HasSuffix(m.Body, suffix) }
}

func TestRedriveMovesMatchesAndLeavesTheRestVisible(t *testing.T) {
	runRedriveTest(t, "", func(env *testEnv, destination *sqstest.Queue) {
		env.sendNumbered(1000)
		env.server.SetResponseSize(1, 10, 1)
		var progress sqs.ScanStats
		stats, err := env.redriveTo(destination, sqs.RedriveConfig{Match: hasBodySuffix("7"), OnProgress: func(s sqs.ScanStats) { progress = s }})
		env.NoErr(err)
		env.Equal(stats, sqs.ScanStats{Total: 1000, Examined: 1000, Matched: 100, Moved: 100})
		env.Equal(progress, stats)
		env.assertAllVisible(900)
		env.Equal(len(listBodies(destination)), 100)
		env.True(!slices.ContainsFunc(listBodies(destination), func(body string) bool { return !strings.HasSuffix(body, "7") }))
	})
}

func TestRedriveRunsRequestsConcurrently(t *testing.T) {
	runRedriveTest(t, "", func(env *testEnv, destination *sqstest.Queue) {
		env.sendNumbered(5000)
		start := time.Now()
		stats, err := env.redriveTo(destination, sqs.RedriveConfig{})
		env.NoErr(err)
		env.Equal(stats.Moved, 5000)
		env.assertAtMost("seconds", time.Since(start).Seconds(), 2.5)
		env.assertAtMost("requests per message", float64(env.server.Requests().Total)/5000, 0.32)
	})
}

func TestRedriveCopiesAttributesGroupAndTraceHeader(t *testing.T) {
	runRedriveTest(t, "", func(env *testEnv, destination *sqstest.Queue) {
		original := sqstest.Message{Body: "é\r\n", GroupID: "tenant", TraceHeader: "Root=1", Attributes: map[string]types.MessageAttributeValue{
			"raw": {DataType: new("Binary.Protobuf"), BinaryValue: []byte{0, 255}},
		}}
		env.queue.Put(original)
		_, err := env.redriveTo(destination, sqs.RedriveConfig{})
		env.NoErr(err)
		moved := destination.Messages()[0].Message
		moved.ID = ""
		env.Equal(moved, original)
	})
}

func TestRedriveDryRunMovesNothing(t *testing.T) {
	runRedriveTest(t, "", func(env *testEnv, destination *sqstest.Queue) {
		env.sendNumbered(50)
		stats, err := env.redriveTo(destination, sqs.RedriveConfig{Match: hasBodySuffix("7"), DryRun: true})
		env.NoErr(err)
		env.Equal(stats, sqs.ScanStats{Total: 50, Examined: 50, Matched: 5})
		env.assertAllVisible(50)
		env.Equal(env.countCalls(sendCall), 0)
	})
}

func TestRedriveKeepsItsRateAndExtendsWhatItHolds(t *testing.T) {
	flowtest.SkipIfShort(t)
	for _, messagesPerSecond := range []float64{0.5, 25, 400} {
		runRedriveTest(t, "", func(env *testEnv, destination *sqstest.Queue) {
			env.sendNumbered(2000)
			stats, err := env.redriveTo(destination, sqs.RedriveConfig{Match: hasBodySuffix("0"), Rate: messagesPerSecond})
			env.NoErr(err)
			env.Equal(stats.Moved, 200)
			env.assertAllVisible(1800)
			moved := destination.History()
			seconds := moved[199].Events[0].At.Sub(moved[0].Events[0].At).Seconds()
			env.assertAtMost("rate over limit", 190/seconds/messagesPerSecond, 1)
			env.assertAtMost("excess seconds", seconds-200/messagesPerSecond, 5)
		})
	}
}

func TestRedriveKeepsFIFOOrderThroughTransientFaults(t *testing.T) {
	for seed := range uint64(5) {
		runRedriveTest(t, ".fifo", func(env *testEnv, destination *sqstest.Queue) {
			env.sendGroups(5, 45)
			env.server.SetResponseSize(1, 10, seed)
			injectTransientFault := sqstest.Flaky(seed, 0.1)
			env.server.SetFault(func(c sqstest.Call) sqstest.Fault {
				fault := injectTransientFault(c)
				fault.DropResponse = c.N%17 == 0
				return fault
			})
			stats, err := env.redriveTo(destination, sqs.RedriveConfig{})
			env.NoErr(err)
			env.Equal(stats.Moved, 225)
			env.assertAllVisible(0)
			env.assertGroupOrder(listBodies(destination), 5, 45)
		})
	}
}

func TestRedriveIsNotDeduplicatedByTheDestination(t *testing.T) {
	runRedriveTest(t, ".fifo", func(env *testEnv, destination *sqstest.Queue) {
		destination.Put(sqstest.Message{Body: "same", DeduplicationID: "id"})
		env.queue.Put(sqstest.Message{Body: "same", DeduplicationID: "id"})
		env.queue.Send("same", "same")
		for range 2 { // there and back within the five minutes of deduplication
			_, err := env.redriveTo(destination, sqs.RedriveConfig{})
			env.NoErr(err)
			env.Equal(len(destination.Messages()), 4)
			env.queue, destination = destination, env.queue
		}
	})
}

func TestRedriveMovesBetweenStandardAndFIFOQueues(t *testing.T) {
	runInEnv(t, "standard", sqstest.QueueConfig{}, func(env *testEnv) {
		env.queue.Send("same", "same")
		destination := env.server.CreateQueue("q.fifo", sqstest.QueueConfig{})
		for range 2 {
			_, err := env.redriveTo(destination, sqs.RedriveConfig{})
			env.NoErr(err)
			env.Equal(listBodies(destination), []string{"same", "same"})
			env.queue, destination = destination, env.queue
		}
	})
}

func TestRedriveReportsHiddenMessages(t *testing.T) {
	for expectedText, test := range map[string]struct {
		queue  string
		config sqstest.QueueConfig
		denied string
	}{
		`about 20 on queue "q.fifo" are hidden, because a FIFO queue`: {queue: "q.fifo"},
		`queue "q.fifo" may have more`:                                {queue: "q.fifo", denied: "GetQueueAttributes"},
		"at its limit of messages in flight":                          {queue: "q", config: sqstest.QueueConfig{MaxInFlight: 15}},
		`about 30 on queue "q" are hidden, because they are delayed`:  {queue: "q", config: sqstest.QueueConfig{Delay: time.Minute}},
	} {
		runInEnv(t, test.queue, test.config, func(env *testEnv) {
			destination := env.server.CreateQueue("to", sqstest.QueueConfig{})
			env.server.SetFault(sqstest.Deny(test.denied))
			env.sendGroups(1, 30)
			stats, err := env.redriveTo(destination, sqs.RedriveConfig{Match: hasBodySuffix("-29"), Force: true})
			env.True(errors.Is(err, sqs.ErrIncompleteScan))
			env.True(strings.Contains(err.Error(), expectedText))
			env.Equal(stats.Moved, 0)
			env.Equal(env.queue.Stats().InFlight, 0)
		})
	}
}

func TestRedriveMovesAFIFOMessageBehindOneThatStays(t *testing.T) {
	runRedriveTest(t, ".fifo", func(env *testEnv, destination *sqstest.Queue) {
		env.sendGroups(2, 3)
		_, err := env.redriveTo(destination, sqs.RedriveConfig{Match: hasBodySuffix("-1")})
		env.NoErr(err)
		env.Equal(listBodies(env.queue), []string{"g0-0", "g1-0", "g0-2", "g1-2"})
		env.assertAllVisible(4)
	})
}

func TestRedriveEndsWhileMovedMessagesKeepReturning(t *testing.T) {
	runRedriveTest(t, "", func(env *testEnv, destination *sqstest.Queue) {
		env.sendNumbered(20)
		env.queue.OnDelete(func(m sqstest.Record) { env.queue.Send(m.Body) })
		stats, err := env.redriveTo(destination, sqs.RedriveConfig{Rate: 1})
		env.NoErr(err)
		env.Equal(stats.Late, 20)
		env.assertAllVisible(20)
	})
}

func TestRedriveRejectsBadArgumentsBeforeItReceives(t *testing.T) {
	runRedriveTest(t, "", func(env *testEnv, destination *sqstest.Queue) {
		env.server.CreateQueue("protected", sqstest.QueueConfig{DeadLetterQueue: destination})
		for _, test := range []struct {
			from, to     string
			rate         float64
			expectedText string
		}{
			{"from", "from", 0, "must differ"},
			{env.queue.ARN(), env.queue.URL(), 0, "must differ"},
			{"from", destination.URL() + "-missing", 0, "NonExistentQueue"},
			{"missing", "to", 0, "NonExistentQueue"},
			{"from", "not a name", 0, "not a name"},
			{"protected", "to", 0, "has a redrive policy"},
			{"from", "to", -1, "Rate is -1"},
			{"from", "to", math.NaN(), "Rate is NaN"},
		} {
			_, err := sqs.Redrive(env.t.Context(), env.client, test.from, test.to, sqs.RedriveConfig{Rate: test.rate})
			env.True(err != nil && strings.Contains(err.Error(), test.expectedText))
		}
		env.Equal(env.countCalls(receiveCall), 0)
	})
}

func TestCanceledRedriveNeitherLosesNorDuplicates(t *testing.T) {
	for _, suffix := range []string{"", ".fifo"} {
		for timeout := 5 * time.Millisecond; timeout < 400*time.Millisecond; timeout += 30 * time.Millisecond {
			runRedriveTest(t, suffix, func(env *testEnv, destination *sqstest.Queue) {
				env.sendGroups(30, 10)
				ctx, cancel := context.WithTimeout(env.t.Context(), timeout)
				defer cancel()
				stats, err := sqs.Redrive(ctx, env.client, env.queue.Name(), destination.Name(), sqs.RedriveConfig{
					Match: func(m sqs.Message) bool { return !strings.HasSuffix(m.Body, "3") },
				})
				env.True(errors.Is(err, context.DeadlineExceeded))
				env.assertAllVisible(300 - stats.Moved)
				bodies := slices.Sorted(slices.Values(append(listBodies(env.queue), listBodies(destination)...)))
				env.Equal([]int{len(bodies), len(slices.Compact(bodies))}, []int{300, 300})
			})
		}
	}
}

func TestRedriveLeavesARejectedMessageAndItsFIFOSuccessors(t *testing.T) {
	for _, messagesPerSecond := range []float64{0, 1} {
		runInEnv(t, "from.fifo", sqstest.QueueConfig{}, func(env *testEnv) {
			destination := env.server.CreateQueue("to.fifo", sqstest.QueueConfig{MaxMessageSize: 1024})
			oversized := "a-" + strings.Repeat("x", 1024)
			env.sendToGroups("a-0", oversized, "a-2", "b-0")
			stats, err := env.redriveTo(destination, sqs.RedriveConfig{Rate: messagesPerSecond})
			env.True(errors.Is(err, sqs.ErrInvalidMessage))
			env.Equal(stats, sqs.ScanStats{Total: 4, Examined: 4, Matched: 4, Moved: 2})
			env.Equal(listBodies(env.queue), []string{oversized, "a-2"})
			env.assertAllVisible(2)
		})
	}
}

func TestRedriveStopsWhenAPermissionIsMissing(t *testing.T) {
	for _, action := range []string{"ReceiveMessage", "SendMessage", "DeleteMessage"} {
		runRedriveTest(t, "", func(env *testEnv, destination *sqstest.Queue) {
			env.sendNumbered(1000)
			env.server.SetFault(sqstest.Deny(action))
			stats, err := env.redriveTo(destination, sqs.RedriveConfig{})
			env.True(strings.Contains(err.Error(), "sqs:"+action))
			env.Equal(stats.Moved, 0)
			env.assertAtMost("examined", float64(stats.Examined), 200)
			env.assertAllVisible(1000)
		})
	}
}

func TestRepeatedRedriveMakesNoFIFODuplicateAfterAFailedDelete(t *testing.T) {
	runRedriveTest(t, ".fifo", func(env *testEnv, destination *sqstest.Queue) {
		env.sendGroups(1, 5)
		env.server.SetFault(sqstest.Deny("DeleteMessage"))
		_, err := env.redriveTo(destination, sqs.RedriveConfig{})
		env.True(strings.Contains(err.Error(), "on both queues"))
		env.server.SetFault(nil)
		_, err = env.redriveTo(destination, sqs.RedriveConfig{})
		env.NoErr(err)
		env.assertGroupOrder(listBodies(destination), 1, 5)
	})
}

func TestRedriveDeletesACopiedMessageThatReturns(t *testing.T) {
	runRedriveTest(t, "", func(env *testEnv, destination *sqstest.Queue) {
		env.sendNumbered(20)
		env.injectFaultOnNthCall(deleteCall, 1, sqstest.Fault{Entries: map[int]sqstest.EntryFault{0: {Code: "ReceiptHandleIsInvalid"}}})
		stats, err := env.redriveTo(destination, sqs.RedriveConfig{Rate: 0.05}) // slow enough for the first message to return
		env.NoErr(err)
		env.Equal([]int{stats.Moved, len(destination.Messages())}, []int{20, 20})
		env.assertAllVisible(0)
	})
}

func TestRedriveComparesSendTimesOnTheServersClock(t *testing.T) {
	runRedriveTest(t, "", func(env *testEnv, destination *sqstest.Queue) {
		env.server.SetClockOffset(10 * time.Minute)
		env.sendNumbered(5)
		stats, err := env.redriveTo(destination, sqs.RedriveConfig{})
		env.NoErr(err)
		env.Equal(stats.Moved, 5)
	})
}

func TestRedriveDoesNotLoopWhenCopiesAreDeadLetteredImmediately(t *testing.T) {
	runRedriveTest(t, "", func(env *testEnv, destination *sqstest.Queue) {
		const messageCount = 16
		env.server.SetLatency(5 * time.Millisecond)
		env.sendNumbered(messageCount)
		p := stream.New(stream.Logger(slog.New(slog.DiscardHandler)), stream.Intercept(sqs.DeadLetter(env.client, env.queue.URL(), 1)))
		stages.AckSink(sqs.Source(p, env.client, destination.URL()), func(context.Context, sqs.Message) error {
			return stream.Permanent(errors.New("invalid message"))
		})
		ctx, cancel := context.WithCancel(env.t.Context())
		defer cancel()
		runResult := make(chan error, 1)
		go func() { runResult <- p.Run(ctx) }()

		stats, err := env.redriveTo(destination, sqs.RedriveConfig{})
		cancel()
		env.NoErr(<-runResult)
		env.NoErr(err)
		env.True(stats.Moved >= messageCount)
		env.assertAtMost("moved", float64(stats.Moved), 2*messageCount)
		env.assertAllVisible(messageCount)
	})
}

func TestRedriveCompletesUnderARateQuota(t *testing.T) {
	config := sqstest.QueueConfig{CallsPerSecond: 30}
	runInEnv(t, "from.fifo", config, func(env *testEnv) {
		destination := env.server.CreateQueue("to.fifo", config)
		env.server.SetResponseSize(1, 3, 1)
		env.sendGroups(50, 10)
		_, err := env.redriveTo(destination, sqs.RedriveConfig{})
		env.NoErr(err)
		env.True(env.server.Requests().Throttled > 0)
		env.assertGroupOrder(listBodies(destination), 50, 10)
	})
}

func TestRedriveReportsTheMessagesOfALostResponse(t *testing.T) {
	runRedriveTest(t, "", func(env *testEnv, destination *sqstest.Queue) {
		env.sendNumbered(25)
		env.injectFaultOnNthCall(receiveCall, 1, sqstest.Fault{DropResponse: true})
		stats, err := env.redriveTo(destination, sqs.RedriveConfig{})
		env.True(errors.Is(err, sqs.ErrIncompleteScan))
		env.Equal(stats.Moved, 15)
		time.Sleep(2 * time.Minute)
		env.assertAllVisible(10)
	})
}
