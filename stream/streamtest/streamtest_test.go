package streamtest_test

import (
	"context"
	"errors"
	"io"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/streamtest"
)

func parse(_ context.Context, s string) (int, error) { return strconv.Atoi(s) }

func TestAStageIsTestedInFiveLines(t *testing.T) {
	is := is.New(t)
	got := streamtest.Run(t, []string{"1", "x", "3"}, func(in stream.Stream[string]) stream.Stream[int] { return stages.Map(in, parse) })
	is.Equal(got.Values, []int{1, 3})
	is.Equal(got.Statuses(), []stream.Status{stream.Done, stream.Failed, stream.Done})
	is.True(errors.Is(got.Outcomes[1].Err, strconv.ErrSyntax))
}

func TestASinkIsTestedInVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		got := streamtest.RunSink(t, []int{0, 1}, func(in stream.Stream[int]) {
			stages.AckSink(stages.Throttle(in, 1, time.Hour), func(_ context.Context, v int) error {
				return stream.RetryAfter(io.EOF, time.Duration(v)*time.Minute)
			})
		})
		is.NoErr(got.Err)
		is.Equal(got.Outcomes[1].Delay, time.Minute)
	})
}

func TestAFaultyGraphIsInTheResult(t *testing.T) {
	is := is.New(t)
	got := streamtest.RunSink(t, []int{0}, func(stream.Stream[int]) {})
	is.True(got.Err != nil)
	is.Equal(got.Statuses(), []stream.Status{stream.Released})
}

func TestAHandlerIsCalledWithAMessageOfTheTestsMaking(t *testing.T) {
	is.New(t).Equal(stream.Origins[string](streamtest.Context(t.Context(), "a", "b")), []string{"a", "b"})
}
