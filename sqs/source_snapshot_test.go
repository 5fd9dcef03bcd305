package sqs_test

import (
	"context"
	"testing"
	"time"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

const attributesCall = "GetQueueAttributes"

func TestTheDepthIsReadOnlyWhileSnapshotsAreRead(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(100)
		env.addConsumer(24*time.Hour, 10, sqs.MaxInFlight(10))
		env.startPipeline()
		time.Sleep(time.Hour)
		env.Equal(env.countCalls(attributesCall), 1)

		start := time.Now()
		_, isReported := env.getSourceSnapshot().Counters["backlog_visible"]
		env.True(!isReported)                       // the only value is an hour old
		env.Equal(time.Since(start), 0*time.Second) // the snapshot does not wait for the call
		for range 59 {
			time.Sleep(time.Second)
			counters := env.getSourceSnapshot().Counters
			env.Equal([]int64{counters["backlog_visible"], counters["backlog_in_flight"]}, []int64{90, 10})
		}
		time.Sleep(time.Hour)
		env.assertAtMost("calls", float64(env.countCalls(attributesCall)), 1+7+7)
	})
}

func TestADeniedDepthIsOmittedAndRarelyRetried(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.server.SetFault(sqstest.Deny(attributesCall))
		env.addConsumer(0, 1)
		env.startPipeline()
		for range 300 {
			time.Sleep(time.Second)
			snapshot := env.getSourceSnapshot()
			_, isReported := snapshot.Counters["backlog_visible"]
			env.True(!isReported && snapshot.Trouble == "")
		}
		env.Equal(env.countCalls(attributesCall), 2)
	})
}

func TestTheOldestAgeCoversLeasedAndFailedMessages(t *testing.T) {
	for _, offset := range []time.Duration{0, 20 * time.Minute} {
		runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
			env.server.SetClockOffset(offset)
			env.queue.Send("old")
			time.Sleep(time.Hour)
			stages.AckSink(env.addSource(), func(_ context.Context, m sqs.Message) error {
				if m.Body == "old" && m.ReceiveCount == 1 {
					time.Sleep(10 * time.Minute)
					return stream.RetryAfter(errHandler, 10*time.Minute)
				}
				return nil
			}, stream.Workers(2))
			env.startPipeline()
			for _, expectedMinutes := range []time.Duration{67, 74, 0} {
				time.Sleep(6 * time.Minute)
				env.queue.Send("new")
				time.Sleep(time.Minute)
				age := time.Duration(env.getSourceSnapshot().Counters["oldest_age_ms"]) * time.Millisecond
				env.Equal(age.Round(time.Minute), expectedMinutes*time.Minute)
			}
		})
	}
}

func TestTheSnapshotNamesTheTransport(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.addConsumer(0, 1)
		env.Equal(env.getSourceSnapshot().Settings["transport"], "direct")
	})
}
