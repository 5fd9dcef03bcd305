package window_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/internal/windowtest"
	"github.com/sluice/sluice/stages/window/memstore"
	"github.com/sluice/sluice/stream"
)

type countResult = window.Result[string, int]

// counter counts events in a store, and the calls of its add function.
type counter struct{ addCount int }

func (c *counter) addEvent(count int, _ event) int {
	c.addCount++
	return count + 1
}

func (c *counter) countEvents(store window.Store, spec window.Spec) func(eventStream) stream.Stream[countResult] {
	return func(in eventStream) stream.Stream[countResult] {
		return window.Aggregate(in, spec, event.GetKey, event.GetTime, c.addEvent, sumCounts, buildStoreOptions(store)...)
	}
}

func generateSpacedEvents(count int, spacing time.Duration) (events []event) {
	for i := range count {
		events = append(events, event{ID: strconv.Itoa(i), Key: "k", Time: pastTime.Add(time.Duration(i) * spacing)})
	}
	return events
}

func TestARevisionAddsOnlyItsNewMembers(t *testing.T) {
	for _, spec := range []window.Spec{window.Tumbling(time.Minute), window.Session(time.Minute), window.Days(time.UTC)} {
		runInBubble(t, func(t *testing.T, is *is.I) {
			c, store := &counter{}, &windowtest.FaultyStore{Store: memstore.New()}
			_, err := runOnSlice(t, generateSpacedEvents(3000, time.Millisecond), c.countEvents(store, spec))
			is.NoErr(err)
			for i := range 5 {
				c.addCount = 0
				store.MemberReadCount.Store(0)
				results, err := runOnSlice(t, []event{newEvent(fmt.Sprint("late", i), 10*i)}, c.countEvents(store, spec))
				is.NoErr(err)
				is.Equal(results[len(results)-1].Value, 3001+i)
				is.Equal(c.addCount, 1)
				is.True(store.MemberReadCount.Load() <= 3) // the accumulator, and the new member in up to two reads
			}
		})
	}
}

func TestAnotherAddFunctionDoesNotUseTheCachedAccumulator(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		store, spec := memstore.New(), window.Tumbling(time.Minute)
		_, err := runOnSlice(t, generateSpacedEvents(100, 0), new(counter).countEvents(store, spec))
		is.NoErr(err)
		results, err := runOnSlice(t, []event{newEvent("late", 0)}, func(in eventStream) stream.Stream[countResult] {
			return window.Aggregate(in, spec, event.GetKey, event.GetTime, func(sum int, _ event) int { return sum + 2 }, sumCounts, buildStoreOptions(store)...)
		})
		is.NoErr(err)
		is.Equal(results[0].Value, 202)
	})
}

func TestSlidingWindowsShareTheirCallsOfAdd(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		c, events := &counter{}, generateSpacedEvents(100, time.Minute)
		results, err := runOnSlice(t, events, c.countEvents(memstore.New(), window.Sliding(24*time.Hour, time.Minute)))
		is.NoErr(err)
		is.Equal(len(results), 1440+99)
		var total int
		for _, result := range results {
			total += result.Value
		}
		is.Equal(total, 1440*len(events))
		is.Equal(c.addCount, len(events))
	})
}

func TestSlidingWindowsShareNoMemory(t *testing.T) {
	addID := func(ids map[string]float64, e event) map[string]float64 {
		if ids == nil {
			ids = map[string]float64{}
		}
		ids[e.ID], _ = strconv.ParseFloat(e.ID, 64) // JSON cannot encode NaN, so that pane is not shared
		return ids
	}
	mergeIDs := func(a, b map[string]float64) map[string]float64 {
		maps.Copy(a, b)
		return a
	}
	runInBubble(t, func(t *testing.T, is *is.I) {
		events := generateSpacedEvents(30, time.Minute)
		events[20].ID = "NaN"
		results, err := runOnSlice(t, events, func(in eventStream) stream.Stream[window.Result[string, map[string]float64]] {
			return window.Aggregate(in, window.Sliding(10*time.Minute, time.Minute), event.GetKey, event.GetTime, addID, mergeIDs, buildStoreOptions(memstore.New())...)
		})
		is.NoErr(err)
		formatIDs := func(ids map[string]float64) string { return strings.Join(slices.Sorted(maps.Keys(ids)), ",") }
		compareWithRows(is, results, formatIDs, windowtest.FormatWindows(windowtest.GroupFixed(events, 10*time.Minute, time.Minute), windowtest.FormatMembers))
	})
}

func TestASessionOfRegularlyLateEventsGivesFewResults(t *testing.T) {
	flowtest.SkipIfShort(t)
	runInBubble(t, func(t *testing.T, is *is.I) {
		const eventCount = 1000
		c, p, input := &counter{}, newPipeline(), make(chan event)
		results := addRecorder(c.countEvents(memstore.New(), window.Session(time.Minute))(stream.FromChan(p, input)))
		stop := startPipeline(t, p)
		for i := range eventCount {
			input <- event{ID: strconv.Itoa(i), Key: "k", Time: time.Now().Add(-2 * time.Minute)}
			time.Sleep(3 * time.Second)
		}
		time.Sleep(time.Minute)
		_ = stop()
		values := results.getValues()
		t.Logf("%d results, %d calls of add", len(values), c.addCount)
		is.Equal(values[len(values)-1].Value, eventCount)
		is.True(len(values) <= 20 && c.addCount <= 2*eventCount)
	})
}
