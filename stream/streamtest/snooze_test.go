package streamtest_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/streamtest"
)

func TestSnoozedInputIsEmittedWhenDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		got := streamtest.Run(t, []time.Time{time.Now().Add(72 * time.Hour)}, func(in stream.Stream[time.Time]) stream.Stream[string] {
			return stages.Map(in, func(_ context.Context, dueAt time.Time) (string, error) {
				if delay := time.Until(dueAt); delay > 0 {
					return "", stream.Snooze(delay)
				}
				return "reminder", nil
			})
		})
		is.Equal(got.Times, []time.Duration{72 * time.Hour})
		is.Equal(got.Attempts, []int{1})
		is.Equal(got.Statuses(), []stream.Status{stream.Done})
	})
}

func TestRedeliveryIncrementsReceiveCount(t *testing.T) {
	type message struct{ ReceiveCount int }
	synctest.Test(t, func(t *testing.T) {
		var counts []int
		streamtest.RunSink(t, []message{{ReceiveCount: 1}}, func(in stream.Stream[message]) {
			stages.AckSink(in, func(_ context.Context, m message) error {
				counts = append(counts, m.ReceiveCount)
				return errors.New("failed by the test")
			})
		}, streamtest.Redeliver(3, time.Second))
		is.New(t).Equal(counts, []int{1, 2, 3})
	})
}
