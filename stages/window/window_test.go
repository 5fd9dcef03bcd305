package window_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/internal/windowtest"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/streamtest"
)

// These tests run in both modes.

func countEvent(count int, _ event) int { return count + 1 }

func sumCounts(a, b int) int { return a + b }

func generateEvents() []event {
	return windowtest.GenerateEvents(rand.New(rand.NewPCG(1, 2)), 1500, 5, pastTime, time.Hour)
}

func compareWithRows[V any](is *is.I, results []window.Result[string, V], format func(V) string, expected windowtest.Rows) {
	is.Helper()
	actual := windowtest.Rows{}
	for _, result := range results {
		is.Equal(describeFlags(result), "")
		actual[windowtest.FormatWindow(result.Key, result.Start, result.End)] = format(result.Value)
	}
	is.NoErr(actual.Compare(expected))
	is.Equal(len(results), len(expected))
}

func TestAShuffledSliceGivesTheReferenceWindows(t *testing.T) {
	events := generateEvents()
	for name, test := range map[string]struct {
		spec     window.Spec
		expected map[string][]event
	}{
		"tumbling": {window.Tumbling(time.Minute), windowtest.GroupFixed(events, time.Minute, time.Minute)},
		"sliding":  {window.Sliding(50*time.Second, 20*time.Second), windowtest.GroupFixed(events, 50*time.Second, 20*time.Second)},
		"session":  {window.Session(15 * time.Second), windowtest.GroupSessions(events, 15*time.Second)},
	} {
		t.Run("Collect/"+name, func(t *testing.T) {
			runInEachMode(t, func(t *testing.T, is *is.I, opts ...stream.Option) {
				results, err := runOnSlice(t, events, func(in eventStream) stream.Stream[listResult] {
					return window.Collect(in, test.spec, event.GetKey, event.GetTime, opts...)
				})
				is.NoErr(err)
				compareWithRows(is, results, windowtest.FormatMembers, windowtest.FormatWindows(test.expected, windowtest.FormatMembers))
				for _, result := range results {
					is.True(slices.IsSortedFunc(result.Value, func(a, b event) int { return a.Time.Compare(b.Time) }))
				}
			})
		})
		t.Run("Aggregate/"+name, func(t *testing.T) {
			runInEachMode(t, func(t *testing.T, is *is.I, opts ...stream.Option) {
				results, err := runOnSlice(t, events, func(in eventStream) stream.Stream[window.Result[string, int]] {
					return window.Aggregate(in, test.spec, event.GetKey, event.GetTime, countEvent, sumCounts, opts...)
				})
				is.NoErr(err)
				compareWithRows(is, results, strconv.Itoa, windowtest.FormatWindows(test.expected, func(members []event) string { return strconv.Itoa(len(members)) }))
			})
		})
	}
}

func TestDebounceGivesTheLastValueByEventTime(t *testing.T) {
	runInEachMode(t, func(t *testing.T, is *is.I, opts ...stream.Option) {
		events := generateEvents()
		results, err := runOnSlice(t, events, func(in eventStream) stream.Stream[window.Result[string, event]] {
			return window.Debounce(in, 15*time.Second, event.GetKey, event.GetTime, opts...)
		})
		is.NoErr(err)
		formatTime := func(e event) string { return e.Time.String() }
		compareWithRows(is, results, formatTime, windowtest.FormatWindows(windowtest.GroupSessions(events, 15*time.Second),
			func(members []event) string { return formatTime(members[len(members)-1]) }))
	})
}

func joinEvents(left, right eventStream, within time.Duration, opts ...stream.Option) stream.Stream[pairResult] {
	return window.Join(window.On(left, event.GetKey, event.GetTime), window.On(right, event.GetKey, event.GetTime), within, opts...)
}

func TestAJoinOfShuffledSlicesGivesTheReferencePairs(t *testing.T) {
	runInEachMode(t, func(t *testing.T, is *is.I, opts ...stream.Option) {
		events, p := generateEvents(), newPipeline()
		left := stream.FromSlice(p, slices.DeleteFunc(slices.Clone(events), func(e event) bool { return e.IsRight }))
		right := stream.FromSlice(p, slices.DeleteFunc(slices.Clone(events), func(e event) bool { return !e.IsRight }))
		results := addRecorder(joinEvents(left, right, 10*time.Second, opts...))
		is.NoErr(p.Run(t.Context()))
		actual := windowtest.Rows{}
		for _, result := range results.getValues() {
			is.Equal(describeFlags(result), "")
			is.Equal(result.End.Sub(result.Start), 10*time.Second)
			actual[windowtest.FormatPair(result.Value.Left, result.Value.Right)] = result.Key
		}
		is.NoErr(actual.Compare(windowtest.ComputeJoin(events, 10*time.Second)))
		is.Equal(len(results.getValues()), len(actual))
	})
}

func TestWindowsBeforeTheEpochAreAligned(t *testing.T) {
	runInEachMode(t, func(t *testing.T, is *is.I, opts ...stream.Option) {
		results, err := runOnSlice(t, []event{{ID: "a", Time: time.Unix(-1, 0).UTC()}, {ID: "b", Time: time.Unix(0, 0).UTC()}}, collectMinutes(opts...))
		is.NoErr(err)
		is.Equal([]int64{results[0].Start.Unix(), results[1].Start.Unix()}, []int64{-60, 0})
	})
}

// sendLiveEvents sends an event with the current time every 100 ms, for duration.
func sendLiveEvents(input chan<- event, duration time.Duration) {
	for end := time.Now().Add(duration); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		input <- event{ID: time.Now().String(), Key: "k", Time: time.Now()}
	}
}

func TestALiveWindowClosesSoonAfterItsEndAndGrace(t *testing.T) {
	for _, grace := range []time.Duration{0, 10 * time.Second} {
		runInEachMode(t, func(t *testing.T, is *is.I, opts ...stream.Option) {
			p, input := newPipeline(), make(chan event)
			results := addRecorder(collectMinutes(append(opts, window.Grace(grace))...)(stream.FromChan(p, input)))
			startPipeline(t, p)
			sendLiveEvents(input, time.Minute+grace)
			is.Equal(len(results.getValues()), 0)
			sendLiveEvents(input, 2*time.Second)
			is.Equal(len(results.getValues()[0].Value), 600)
		})
	}
}

func TestAnIdleInputClosesOnlyTheWindowsThatHaveEnded(t *testing.T) {
	runInEachMode(t, func(t *testing.T, is *is.I, opts ...stream.Option) {
		p := newPipeline()
		// The source waits in user code, where the runtime cannot see that it is idle.
		results := addRecorder(collectMinutes(opts...)(stream.FromFunc(p, func(ctx context.Context, emit func(event) error) error {
			_, _ = emit(newEvent("a", 0)), emit(event{ID: "b", Time: time.Now()})
			<-ctx.Done()
			return nil
		})))
		startPipeline(t, p)
		time.Sleep(4 * time.Second)
		is.Equal(describeResults(results.getValues()), "a")
		time.Sleep(55 * time.Second)
		is.Equal(describeResults(results.getValues()), "a")
		time.Sleep(4 * time.Second)
		is.Equal(describeResults(results.getValues()), "a, b")
	})
}

func TestASilentSideOfAJoinDoesNotHoldBackTheOther(t *testing.T) {
	runInEachMode(t, func(t *testing.T, is *is.I, opts ...stream.Option) {
		p, left := newPipeline(), make(chan event)
		results := addRecorder(joinEvents(stream.FromChan(p, left), stream.FromChan(p, make(chan event)), time.Second, opts...))
		startPipeline(t, p)
		sendLiveEvents(left, 15*time.Second)
		is.True(len(results.getValues()) >= 100)
	})
}

func TestNeitherASlowSinkNorASlowUpstreamIsIdleTime(t *testing.T) {
	for _, delays := range [][2]time.Duration{{0, 30 * time.Second}, {3 * time.Second, 0}} {
		runInEachMode(t, func(t *testing.T, is *is.I, opts ...stream.Option) {
			var events []event
			for second := 0; second < 600; second += 20 {
				events = append(events, newEvent(fmt.Sprint(second), second))
			}
			results, err := runOnSlice(t, events, func(in eventStream) stream.Stream[listResult] {
				return addDelay(collectMinutes(opts...)(addDelay(in, delays[0]+300*time.Millisecond)), delays[1])
			})
			is.NoErr(err)
			is.Equal(len(results), 10) // no window was closed before its last member
		})
	}
}

func addDelay[T any](in stream.Stream[T], delay time.Duration) stream.Stream[T] {
	return stages.Map(in, func(_ context.Context, value T) (T, error) {
		time.Sleep(delay)
		return value, nil
	})
}

func TestABadTimestampOrAPanicFailsOnlyItsInput(t *testing.T) {
	runInEachMode(t, func(t *testing.T, is *is.I, opts ...stream.Option) {
		inputs := []streamtest.Input[event]{
			{Value: newEvent("a", 1)},
			{Value: event{ID: "zero"}},
			{Value: event{ID: "future", Time: time.Now().Add(13 * time.Hour)}},
			{Value: event{ID: "overflow", Time: time.Unix(1<<50, 0)}},
			{Value: event{ID: "ancient", Time: time.Date(1500, 1, 1, 0, 0, 0, 0, time.UTC)}},
			{Value: newEvent("panic", 1)},
			{At: time.Second, Value: newEvent("b", 2)},
		}
		getKey := func(e event) string {
			if e.ID == "panic" {
				panic("injected")
			}
			return e.Key
		}
		result := streamtest.RunTimed(t, inputs, func(in eventStream) stream.Stream[listResult] {
			return window.Collect(in, window.Tumbling(time.Minute), getKey, event.GetTime, opts...)
		})
		is.NoErr(result.Err)
		is.Equal(len(result.Values), 1)
		is.Equal(windowtest.FormatMembers(result.Values[0].Value), "a,b")
		for i, text := range []string{"zero time.Time", "in the future", "in the future", "1800", "injected"} {
			outcome := result.Outcomes[i+1]
			is.True(outcome.Status == stream.Failed && containsError(outcome.Err, text))
		}
	})
}

func TestTakeEndsAPipelineWithAnEndlessInput(t *testing.T) {
	runInEachMode(t, func(t *testing.T, is *is.I, opts ...stream.Option) {
		p := newPipeline()
		results := addRecorder(stages.Take(collectMinutes(opts...)(stream.FromSeq(p, func(yield func(event) bool) {
			for second := 0; yield(newEvent(fmt.Sprint(second), second)); second++ {
				time.Sleep(10 * time.Millisecond)
			}
		})), 3))
		is.NoErr(p.Run(t.Context()))
		is.Equal(len(results.getValues()), 3)
	})
}

func TestABestEffortSourceEndsWithTheOthers(t *testing.T) {
	runInEachMode(t, func(t *testing.T, is *is.I, opts ...stream.Option) {
		p := newPipeline()
		events := stages.Merge(stream.FromSlice(p, []event{newEvent("a", 0)}), stream.FromChan(p, make(chan event), stream.BestEffort()))
		results := addRecorder(collectMinutes(opts...)(events))
		is.NoErr(p.Run(t.Context()))
		is.Equal(describeResults(results.getValues()), "a")
	})
}

func TestAtTheEndOfInputNoLaterStageWaitsForMore(t *testing.T) {
	events := []event{newEvent("a", 0), newEvent("b", 60)}
	t.Run("Batch", func(t *testing.T) {
		runInEachMode(t, func(t *testing.T, is *is.I, opts ...stream.Option) {
			start := time.Now()
			batches, err := runOnSlice(t, events, func(in eventStream) stream.Stream[[]listResult] {
				return stages.Batch(collectMinutes(opts...)(in), 100, time.Hour)
			})
			is.NoErr(err)
			is.Equal(describeResults(slices.Concat(batches...)), "a, b")
			is.True(time.Since(start) < time.Second)
		})
	})
	t.Run("Via", func(t *testing.T) {
		runInEachMode(t, func(t *testing.T, is *is.I, opts ...stream.Option) {
			counts, err := runOnSlice(t, events, func(in eventStream) stream.Stream[int] {
				return stream.Via(collectMinutes(opts...)(in), func(_ context.Context, in <-chan stream.Item[listResult], out chan<- stream.Item[int]) error {
					var items []stream.Item[listResult]
					for item := range in {
						items = append(items, item)
					}
					out <- stream.Join(items, len(items))
					return nil
				})
			})
			is.NoErr(err)
			is.Equal(counts, []int{2})
		})
	})
	t.Run("window", func(t *testing.T) {
		runInEachMode(t, func(t *testing.T, is *is.I, opts ...stream.Option) {
			hours, err := runOnSlice(t, events, func(in eventStream) stream.Stream[window.Result[string, []listResult]] {
				return window.Collect(collectMinutes(opts...)(in), window.Tumbling(time.Hour),
					func(r listResult) string { return r.Key }, func(r listResult) time.Time { return r.Start }, window.InMemory())
			})
			is.NoErr(err)
			is.Equal(describeResults(hours[0].Value), "a, b")
		})
	})
}
