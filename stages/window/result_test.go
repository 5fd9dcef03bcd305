package window_test

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/internal/windowtest"
	"github.com/sluice/sluice/stages/window/memstore"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/streamtest"
)

func buildTable(results []listResult) *windowtest.Table {
	table := &windowtest.Table{}
	for _, r := range results {
		table.Upsert(windowtest.Version{
			ID: windowtest.FormatWindow(r.Key, r.Start, r.End), Part: r.Part, Revision: r.Revision, IsRetraction: r.Retraction, Value: windowtest.FormatMembers(r.Value),
		})
	}
	return table
}

func TestCalendarDaysFollowDaylightSavingTime(t *testing.T) {
	runInEachMode(t, func(t *testing.T, is *is.I, opts ...stream.Option) {
		berlin, err := time.LoadLocation("Europe/Berlin")
		is.NoErr(err)
		var events []event
		for hour := range 72 {
			events = append(events, event{ID: strconv.Itoa(hour), Time: time.Date(1999, 3, 27, 0, 0, 0, 0, berlin).Add(time.Duration(hour) * time.Hour)})
		}
		results, err := runOnSlice(t, events, func(in eventStream) stream.Stream[countResult] {
			return window.Aggregate(in, window.Days(berlin), event.GetKey, event.GetTime, countEvent, nil, opts...)
		})
		is.NoErr(err)
		counts := map[string]int{}
		for _, r := range results {
			counts[r.Start.In(berlin).Format("2 15:04")] = r.Value
		}
		is.Equal(counts, map[string]int{"27 00:00": 24, "28 00:00": 23, "29 00:00": 24, "30 00:00": 1})
	})
}

func TestAStoreRejectsAnotherTimeZone(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		opts := buildStoreOptions(memstore.New())
		for i, offset := range []int{3600, 3600, 7200} {
			_, err := runOnSlice(t, []event{newEvent("a", 0)}, func(in eventStream) stream.Stream[listResult] {
				return window.Collect(in, window.Weeks(time.FixedZone("local", offset), time.Monday), event.GetKey, event.GetTime, opts...)
			})
			is.Equal(containsError(err, "it holds weeks from Monday in local +01:00:00"), i == 2)
			is.Equal(err == nil, i < 2)
		}
	})
}

func TestEarlyResultsAreMarkedAndReplaced(t *testing.T) {
	for expected, spec := range map[string]window.Spec{
		"a early, ab early, ab":             window.Tumbling(time.Minute),
		"a early, retraction, ab early, ab": window.Session(time.Minute),
	} {
		runInEachMode(t, func(t *testing.T, is *is.I, opts ...stream.Option) {
			p, input := newPipeline(), make(chan event)
			results := addRecorder(window.Collect(stream.FromChan(p, input), spec, event.GetKey, event.GetTime, append(opts, window.EarlyResults(5*time.Second))...))
			startPipeline(t, p)
			input <- event{ID: "a", Time: time.Now()}
			time.Sleep(4 * time.Second)
			is.Equal(len(results.getValues()), 0)
			time.Sleep(2 * time.Second)
			is.Equal(describeResults(results.getValues()), "a early")
			time.Sleep(20 * time.Second)
			input <- event{ID: "b", Time: time.Now()}
			time.Sleep(2 * time.Minute)
			is.Equal(describeResults(results.getValues()), expected)
			is.Equal(slices.Collect(maps.Values(buildTable(results.getValues()).GetRows())), []string{"a,b"})
		})
	}
}

func TestAnEarlyResultInMemorySharesNothingWithItsAccumulator(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		p, input := newPipeline(), make(chan event)
		results := addRecorder(window.Aggregate(stream.FromChan(p, input), window.Tumbling(time.Hour), event.GetKey, event.GetTime, func(count *int, _ event) *int {
			count = cmp.Or(count, new(0))
			*count++
			return count
		}, nil, window.EarlyResults(time.Second)))
		stop := startPipeline(t, p)
		input <- event{Time: time.Now()}
		time.Sleep(2 * time.Second)
		input <- event{Time: time.Now()}
		_ = stop()
		values := results.getValues()
		is.Equal([]int{*values[0].Value, *values[2].Value}, []int{1, 2})
		is.True(values[1].Retraction && values[1].Part == 0 && values[2].Part > 0) // the drain has made the final result partial
	})
}

func TestThePartsOfAWindowAddUp(t *testing.T) {
	for _, opts := range [][]stream.Option{{window.InMemory()}, buildStoreOptions(memstore.New(), window.Retention(time.Minute))} {
		runInBubble(t, func(t *testing.T, is *is.I) {
			result := streamtest.RunTimed(t, []streamtest.Input[event]{
				{Value: newEvent("a", 0)}, {At: 5 * time.Minute, Value: newEvent("b", 1)}, {At: 10 * time.Minute, Value: newEvent("c", 2)},
			}, collectMinutes(opts...))
			is.NoErr(result.Err)
			for _, r := range result.Values {
				is.Equal(r.Partial, r.Part > 0)
			}
			rows := buildTable(result.Values).SumParts(func(a, b string) string { return a + b })
			is.Equal(len(rows[windowtest.FormatWindow("k", pastTime, pastTime.Add(time.Minute))]), len("abc"))
		})
	}
}

func TestRunRejectsAStoredWindowAfterAnother(t *testing.T) {
	_, err := runOnSlice(t, nil, func(in eventStream) stream.Stream[countResult] {
		minutes := stages.Map(collectMinutes(buildStoreOptions(memstore.New())...)(in), func(_ context.Context, r listResult) (event, error) {
			return r.Value[0], nil
		})
		return window.Aggregate(minutes, window.Tumbling(time.Hour), event.GetKey, event.GetTime, countEvent, nil,
			window.InStore(memstore.New()), stream.Name("hours"), window.IdentifyBy(event.GetID))
	})
	is.New(t).True(containsError(err, "compute both from the inputs"))
}

func TestAStoredWindowTakesThePairsOfAJoinButNotItsRetractions(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		p, left, right, store := newPipeline(), make(chan event), make(chan event), memstore.New()
		joined := joinEvents(stream.FromChan(p, left), stream.FromChan(p, right), time.Second, buildStoreOptions(store)...)
		pairs := stages.Filter(joined, func(r pairResult) bool { return r.Value.Right != nil || r.Retraction })
		results := addRecorder(window.Aggregate(pairs, window.Tumbling(time.Minute), func(r pairResult) string { return r.Key },
			func(r pairResult) time.Time { return r.Start }, func(count int, _ pairResult) int { return count + 1 }, nil, window.InStore(store), stream.Name("counts")))
		startPipeline(t, p)
		left <- newEvent("L", 0)
		time.Sleep(10 * time.Second)
		right <- newEvent("R", 0)
		time.Sleep(30 * time.Second)
		is.Equal(results.getValues()[0].Value, 1)
		is.True(strings.Contains(getStageSnapshot(p, "counts").LastError, "a join's retraction"))
	})
}
