package extension

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/streamtest"
)

func formatPair(pair Pair[string, string]) (text string) {
	for _, value := range []*string{pair.Left, pair.Right} {
		if value == nil {
			value = new("-")
		}
		text += *value
	}
	return text
}

func TestZipPairsItemsAndEmitsTheRestAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is, p, start := is.New(t), stream.New(), time.Now()
		right := stream.FromFunc(p, func(_ context.Context, emit func(string) error) error {
			time.Sleep(time.Second)
			err := emit("1")
			time.Sleep(7 * time.Second)
			return errors.Join(err, emit("2"))
		})
		var pairs []string
		stages.AckSink(Zip(stream.FromSlice(p, []string{"a", "b", "c", "d"}), right, 5*time.Second), func(_ context.Context, pair Pair[string, string]) error {
			pairs = append(pairs, fmt.Sprint(formatPair(pair), " ", time.Since(start)))
			return nil
		})
		is.NoErr(p.Run(t.Context()))
		is.Equal(pairs, []string{"a1 1s", "b- 6s", "c2 8s", "d- 8s"})
	})
}

func TestTheOutcomeOfAPairAppliesToBothMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		result := streamtest.RunSink(t, []string{"a", "1", "b", "2", "c"}, func(in stream.Stream[string]) {
			letters, digits := stages.Route(in, func(value string) bool { return value >= "a" }, []bool{true})
			stages.AckSink(Zip(letters[true], digits, time.Second), func(_ context.Context, pair Pair[string, string]) error {
				if formatPair(pair) == "b2" {
					return errors.New("the pair failed")
				}
				return nil
			})
		})
		is := is.New(t)
		is.NoErr(result.Err)
		is.Equal(result.Statuses(), []stream.Status{stream.Done, stream.Done, stream.Failed, stream.Failed, stream.Done})
	})
}

func TestLogSlowLogsSlowCallbacksAndRejectsAZeroThreshold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logs strings.Builder
		runPipeline := func(threshold time.Duration) error {
			p := stream.New(stream.Logger(slog.New(slog.NewTextHandler(&logs, nil))), stream.Intercept(LogSlow(threshold)))
			stages.AckSink(stream.FromSlice(p, []time.Duration{time.Second, time.Minute}), func(_ context.Context, duration time.Duration) error {
				time.Sleep(duration)
				return nil
			})
			return p.Run(t.Context())
		}
		is := is.New(t)
		is.NoErr(runPipeline(time.Second))
		is.Equal(strings.Count(logs.String(), "slow callback"), 1)
		is.True(runPipeline(0) != nil)
	})
}

type mapFunc = func(stream.Stream[int], func(context.Context, int) (int, error), ...stream.Option) stream.Stream[int]

// sumThroughMaps increments each value in three stages, and returns the sum of the results.
func sumThroughMaps(values []int, addMap mapFunc) (sum int, err error) {
	p := stream.New()
	in := stream.FromSlice(p, values)
	for range 3 {
		in = addMap(in, func(_ context.Context, value int) (int, error) { return value + 1, nil })
	}
	stages.AckSink(in, func(_ context.Context, value int) error { sum += value; return nil })
	err = p.Run(context.Background())
	return sum, err
}

func TestMap(t *testing.T) {
	is := is.New(t)
	sum, err := sumThroughMaps([]int{10, 20}, Map[int, int])
	is.NoErr(err)
	is.Equal(sum, 36)
}

// BenchmarkMap alternates between the two implementations, so that other load on the machine affects both alike.
func BenchmarkMap(b *testing.B) {
	values := make([]int, 100_000)
	var durations [2][]time.Duration
	for b.Loop() {
		for i, addMap := range []mapFunc{stages.Map[int, int], Map[int, int]} {
			start := time.Now()
			if _, err := sumThroughMaps(values, addMap); err != nil {
				b.Fatal(err)
			}
			durations[i] = append(durations[i], time.Since(start))
		}
	}
	for i, unit := range []string{"builtin-ns/item", "copy-ns/item"} {
		slices.Sort(durations[i])
		b.ReportMetric(float64(durations[i][len(durations[i])/2])/float64(len(values)), unit) // the median
	}
}
