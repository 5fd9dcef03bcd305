package sqs_test

import (
	"context"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// listBatchSizes runs the pipeline until the queue is empty, and returns the size of each batch.
func (env *testEnv) listBatchSizes(batches stream.Stream[[]sqs.Message]) (sizes []int) {
	stages.AckSink(batches, func(ctx context.Context, batch []sqs.Message) error {
		sizes = append(sizes, len(batch))
		return sleepContext(ctx, 5*time.Second)
	})
	env.runUntilEmpty()
	return sizes
}

func TestBatchLargerThanTheDefaultMaxInFlightFills(t *testing.T) {
	flowtest.SkipIfShort(t)
	for name, addBatch := range map[string]func(messageStream) stream.Stream[[]sqs.Message]{
		"count": func(in messageStream) stream.Stream[[]sqs.Message] { return stages.Batch(in, 10_500, 5*time.Minute) },
		"weight": func(in messageStream) stream.Stream[[]sqs.Message] {
			return stages.BatchWeighted(in, func(sqs.Message) int { return 1000 }, 10_500_000, 5*time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			runInEnv(t, "q", sqstest.QueueConfig{Visibility: time.Hour}, func(env *testEnv) {
				env.sendNumbered(3 * 10_500)
				env.Equal(env.listBatchSizes(addBatch(env.addSource())), []int{10_500, 10_500, 10_500})
				env.Equal(env.countLogged("level=WARN"), 0)
			})
		})
	}
}

func TestBatchWaitsForTheCapacityThatDeletesFree(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(400)
		env.Equal(env.listBatchSizes(stages.Batch(env.addSource(sqs.MaxInFlight(150)), 100, time.Minute)), []int{100, 100, 100, 100})
	})
}

func TestLimitThatKeepsBatchesFromFillingIsNamedOnce(t *testing.T) {
	for name, option := range map[string]sqs.SourceOption{"sqs.MaxInFlight": sqs.MaxInFlight(50), "sqs.MaxBytes": sqs.MaxBytes(200)} {
		runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
			env.sendNumbered(500)
			env.True(env.listBatchSizes(stages.Batch(env.addSource(option), 200, time.Minute))[0] < 200)
			env.Equal(env.countLogged("option="+name), 1)
		})
	}
}
