package sqslambda_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqslambda"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestTheScheduleBeforeTheDeadline(t *testing.T) {
	const ms = time.Millisecond
	for _, test := range []struct {
		timeout, drainAt, cancelAt time.Duration
		opts                       []stream.Option
	}{
		{timeout: time.Second, drainAt: 600 * ms, cancelAt: 800 * ms},
		{timeout: 3 * time.Second, drainAt: 2100 * ms, cancelAt: 2700 * ms},
		{timeout: 30 * time.Second, drainAt: 22 * time.Second, cancelAt: 28 * time.Second},
		{timeout: 900 * time.Second, drainAt: 873 * time.Second, cancelAt: 898 * time.Second},
		{timeout: 30 * time.Second, drainAt: 18 * time.Second, cancelAt: 28 * time.Second, opts: []stream.Option{stream.DrainTimeout(10 * time.Second)}},
	} {
		runInBubble(t, func(is *is.I) {
			start := time.Now()
			var drainStates [2]bool
			ids, err := invokeHandler(test.timeout, newEvent(standardARN, "a", "b"), buildSink(func(ctx context.Context, _ sqs.Message) error {
				time.Sleep(test.drainAt - ms)
				drainStates[0] = stream.IsDraining(ctx)
				time.Sleep(2 * ms)
				drainStates[1] = stream.IsDraining(ctx)
				<-ctx.Done()
				return ctx.Err()
			}), sqslambda.Pipeline(test.opts...))
			is.NoErr(err)
			is.Equal(ids, []string{"a", "b"})
			is.Equal(drainStates, [2]bool{false, true})
			is.Equal(time.Since(start), test.cancelAt)
		})
	}
}

func TestStartedWorkFinishesAndTheRestIsListed(t *testing.T) {
	for _, arn := range []string{standardARN, fifoARN} {
		runInBubble(t, func(is *is.I) {
			r := recorder{jobDuration: 8 * time.Second}
			ids, err := invokeHandler(30*time.Second, newEvent(arn, "a1", "a2", "a3", "a4", "a5"), buildSink(r.handleMessage))
			is.NoErr(err)
			is.Equal(ids, []string{"a4", "a5"})
			is.Equal(r.listBodies(""), []string{"a1", "a2", "a3"})
		})
	}
}

func TestTheDrainFlushesAnOpenBatch(t *testing.T) {
	runInBubble(t, func(is *is.I) {
		r, savedCount := recorder{jobDuration: 8 * time.Second}, 0
		ids, err := invokeHandler(30*time.Second, newEvent(standardARN, "a", "b", "c", "d"), func(in stream.Stream[sqs.Message]) {
			handled := stages.Map(in, func(ctx context.Context, m sqs.Message) (sqs.Message, error) { return m, r.handleMessage(ctx, m) })
			stages.AckSink(stages.Batch(handled, 100, time.Hour), func(_ context.Context, batch []sqs.Message) error {
				savedCount += len(batch)
				return nil
			})
		})
		is.NoErr(err)
		is.Equal(ids, []string{"d"})
		is.Equal(savedCount, 3)
	})
}

func TestBatchThatFitsBeforeTheCancellationSucceeds(t *testing.T) {
	for _, opts := range [][]sqslambda.Option{nil, {sqslambda.ReportBatchItemFailures()}} {
		runInBubble(t, func(is *is.I) {
			ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
			defer cancel()
			r := recorder{jobDuration: 250 * time.Millisecond}
			response, err := sqslambda.NewHandler(buildSink(r.handleMessage), opts...)(ctx, newEvent(standardARN, strings.Split("abcdefghij", "")...))
			is.NoErr(err)
			is.Equal(listIDs(response), nil)
		})
	}
}

func TestByDefaultRunningOutOfTimeIsAFunctionError(t *testing.T) {
	runInBubble(t, func(is *is.I) {
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		defer cancel()
		r := recorder{jobDuration: time.Hour}
		_, err := sqslambda.NewHandler(buildSink(r.handleMessage), discardLogs)(ctx, newEvent(standardARN, "a"))
		is.True(errors.Is(err, stream.ErrDrainTimeout))
		is.NoErr(ctx.Err())
	})
}

func TestTheHandlerReturnsInTimeWhenCodeIgnoresCancellation(t *testing.T) {
	blockAtA2 := func(_ context.Context, m sqs.Message) error {
		if m.Body == "a2" {
			time.Sleep(time.Hour)
		}
		return nil
	}
	for name, test := range map[string]struct {
		build    buildFunc
		expected []string
	}{
		"callback": {buildSink(blockAtA2, stream.Workers(2)), []string{"a2", "a3"}},
		"build":    {func(in stream.Stream[sqs.Message]) { time.Sleep(time.Hour); buildSink(blockAtA2)(in) }, []string{"a1", "a2", "a3", "b1"}},
	} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(is *is.I) {
				defer time.Sleep(3 * time.Hour) // until the abandoned code has returned
				start := time.Now()
				ids, err := invokeHandler(3*time.Second, newEvent(fifoARN, "a1", "a2", "a3", "b1"), test.build)
				is.NoErr(err)
				is.Equal(ids, test.expected)
				is.True(time.Since(start) <= 2850*time.Millisecond)
			})
		})
	}
}

func TestNothingStartsIfTheDeadlineIsNearOrPast(t *testing.T) {
	for _, timeout := range []time.Duration{200 * time.Millisecond, -time.Second} {
		runInBubble(t, func(is *is.I) {
			r, start := new(recorder), time.Now()
			ids, err := invokeHandler(timeout, newEvent(standardARN, "a", "b"), buildSink(r.handleMessage))
			is.NoErr(err)
			is.Equal(ids, []string{"a", "b"})
			is.Equal(len(r.listBodies("")), 0)
			is.Equal(time.Since(start), time.Duration(0))
		})
	}
}

func TestWithoutADeadlineAllWorkFinishes(t *testing.T) {
	runInBubble(t, func(is *is.I) {
		r := recorder{jobDuration: time.Hour}
		ids, err := invokeHandler(0, newEvent(standardARN, "a", "b"), buildSink(r.handleMessage))
		is.NoErr(err)
		is.Equal(ids, nil)
	})
}
