package window_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/internal/windowtest"
	"github.com/sluice/sluice/stages/window/memstore"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/streamtest"
)

func TestALateInputRevisesOrRetractsAResultUntilItsRetentionEnds(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		inputs := []streamtest.Input[event]{
			{Value: newEvent("a", 0)}, {Value: newEvent("c", 5)},
			{At: time.Minute, Value: newEvent("b", 2)},
			{At: 2 * time.Minute, Value: newEvent("b", 2)},
			{At: 3 * time.Minute, Value: newEvent("d", 9)},
			{At: 20 * time.Minute, Value: newEvent("e", 9)},
		}
		result := streamtest.RunTimed(t, inputs, func(in eventStream) stream.Stream[listResult] {
			return window.Collect(in, window.Session(10*time.Second), event.GetKey, event.GetTime,
				buildStoreOptions(memstore.New(), window.Retention(10*time.Minute))...)
		})
		is.NoErr(result.Err)
		is.Equal(describeResults(result.Values), "ac, abc, retraction, abcd, e partial")
		is.True(slices.IsSortedFunc(result.Values, func(a, b listResult) int { return int(a.Revision - b.Revision) }))
	})
}

func TestADrainLeavesOpenWindowsForTheNextRun(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		opts, p, input := buildStoreOptions(memstore.New()), newPipeline(), make(chan event)
		first := addRecorder(collectMinutes(opts...)(stream.FromChan(p, input)))
		stop := startPipeline(t, p)
		input <- event{ID: "a", Time: time.Now()}
		_ = stop()
		is.Equal(len(first.getValues()), 0)

		second, err := runOnSlice(t, []event{{ID: "b", Time: time.Now().Add(time.Second)}}, collectMinutes(opts...))
		is.NoErr(err)
		is.Equal(describeResults(second), "ab")
	})
}

func TestASlowResultKeepsItsLeaseAndLeavesTheOthersToOtherReplicas(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		opts, input := buildStoreOptions(memstore.New()), make(chan event)
		slow, other := newPipeline(), newPipeline()
		slowResults := addRecorder(addDelay(collectMinutes(opts...)(stream.FromChan(slow, input)), 50*time.Second))
		stopSlow := startPipeline(t, slow)
		input <- newEvent("a", 0)
		time.Sleep(5 * time.Second) // until a has started: a source may claim a second result while its first is being built
		input <- newEvent("b", 60)
		input <- newEvent("c", 120)
		time.Sleep(5 * time.Second)
		otherResults := addRecorder(collectMinutes(opts...)(stream.FromChan(other, make(chan event))))
		startPipeline(t, other)
		time.Sleep(35 * time.Second)
		is.Equal(describeResults(otherResults.getValues()), "b, c")

		_ = stopSlow()
		time.Sleep(time.Minute)
		is.Equal(describeResults(slowResults.getValues()), "a")
		is.Equal(describeResults(otherResults.getValues()), "b, c")
	})
}

func runFailingSink(t *testing.T, store window.Store, fail func(listResult) error, opts ...stream.Option) error {
	p := newPipeline(opts...)
	results := collectMinutes(buildStoreOptions(store)...)(stream.FromSlice(p, []event{newEvent("a", 0), newEvent("b", 60)}))
	stages.AckSink(results, func(_ context.Context, r listResult) error {
		if r.Value[0].ID == "a" {
			return fail(r)
		}
		return nil
	})
	return p.Run(t.Context())
}

func TestAFailedResultIsRetriedAfterItsDelay(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		var times []time.Time
		is.NoErr(runFailingSink(t, memstore.New(), func(listResult) error {
			times = append(times, time.Now())
			return []error{errInjected, stream.RetryAfter(errInjected, 20*time.Second), nil}[len(times)-1]
		}))
		is.True(times[1].Sub(times[0]) >= 500*time.Millisecond && times[1].Sub(times[0]) < 2*time.Second)
		is.Equal(times[2].Sub(times[1]).Truncate(time.Second), 20*time.Second)
	})
}

func TestAResultThatKeepsFailingIsDeadLettered(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		var attemptCount int
		var deadLetters []listResult
		deadLetter := stages.DeadLetter(3, func(_ context.Context, r listResult, _ string, _ error) error {
			deadLetters = append(deadLetters, r)
			return nil
		})
		is.NoErr(runFailingSink(t, memstore.New(), func(listResult) error {
			attemptCount++
			return errInjected
		}, stream.Intercept(deadLetter)))
		is.Equal(attemptCount, 3)
		is.Equal(describeResults(deadLetters), "a")
	})
}

func TestAResultThatNeverSucceedsFailsTheRunAndStaysDue(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		store := memstore.New()
		is.True(containsError(runFailingSink(t, store, func(listResult) error { return errInjected }), "1 results are not done"))
		results, err := runOnSlice(t, nil, collectMinutes(buildStoreOptions(store)...))
		is.NoErr(err)
		is.Equal(describeResults(results), "a")
	})
}

func TestAnOutageOfTheStoreHoldsInputsAndShowsInTheSnapshot(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		store, p := &windowtest.FaultyStore{Store: memstore.New()}, newPipeline()
		store.IsDown.Store(true)
		events, submitter := stream.FromSubmitter[event](p)
		results := addRecorder(collectMinutes(buildStoreOptions(store)...)(events))
		startPipeline(t, p)
		submitted := make(chan error, 1)
		go func() { submitted <- submitter.Submit(t.Context(), newEvent("a", 0)) }()
		time.Sleep(10 * time.Minute)
		is.Equal(len(submitted), 0)
		is.True(strings.Contains(getStageSnapshot(p, "w").Trouble, windowtest.ErrStoreFault.Error()))

		store.IsDown.Store(false)
		is.NoErr(<-submitted)
		time.Sleep(10 * time.Second)
		is.Equal(describeResults(results.getValues()), "a")
		is.Equal(getStageSnapshot(p, "w").Trouble+getStageSnapshot(p, "w/results").Trouble, "")
	})
}

func TestASilentSideOfAJoinIsIdleWhileTheOtherIsAlwaysBeingWritten(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		p, left := newPipeline(), make(chan event)
		opts := buildStoreOptions(&windowtest.FaultyStore{Store: memstore.New(), Latency: 150 * time.Millisecond})
		results := addRecorder(joinEvents(stream.FromChan(p, left), stream.FromChan(p, make(chan event)), time.Second, opts...))
		startPipeline(t, p)
		sendLiveEvents(left, 15*time.Second)
		is.True(len(results.getValues()) >= 100)
	})
}

func TestADrainDuringAnOutageReleasesTheInputs(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		store, p := &windowtest.FaultyStore{Store: memstore.New()}, newPipeline()
		store.IsDown.Store(true)
		events, submitter := stream.FromSubmitter[event](p)
		addRecorder(collectMinutes(buildStoreOptions(store)...)(events))
		stop := startPipeline(t, p)
		time.AfterFunc(time.Minute, func() { _ = stop() })
		is.True(submitter.Submit(t.Context(), newEvent("a", 0)) != nil)
	})
}

func TestAnInputThatCannotBeStoredFailsAlone(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		inputs := []event{newEvent("a", 0), newEvent("\xff", 0), newEvent(strings.Repeat("x", 5<<20), 0), newEvent("b", 0), newEvent("", 0), newEvent("c", 0)}
		inputs[3].Key, inputs[5].Key = strings.Repeat("k", 1<<17), "\x00"
		result := streamtest.Run(t, inputs, collectMinutes(buildStoreOptions(memstore.New())...))
		is.Equal(len(result.Values), 2)
		for i, text := range []string{"invalid UTF-8", "the value cannot be stored: its encoding", "the key cannot be stored", "empty ID"} {
			is.True(stream.IsPermanent(result.Outcomes[i+1].Err) && containsError(result.Outcomes[i+1].Err, text))
		}
	})
}

type opaqueValue struct{ number int }

func TestACodecStoresATypeThatJSONWouldChange(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		format := func(v opaqueValue) string { return strconv.Itoa(v.number) }
		build := func(opts ...stream.Option) func(stream.Stream[opaqueValue]) stream.Stream[window.Result[opaqueValue, opaqueValue]] {
			return func(in stream.Stream[opaqueValue]) stream.Stream[window.Result[opaqueValue, opaqueValue]] {
				return window.Debounce(in, time.Second, func(v opaqueValue) opaqueValue { return v }, func(opaqueValue) time.Time { return pastTime },
					append(opts, window.InStore(memstore.New()), stream.Name("w"), window.IdentifyBy(format))...)
			}
		}
		_, err := runOnSlice(t, nil, build())
		is.True(containsError(err, "opaqueValue.number is not exported"))

		results, err := runOnSlice(t, []opaqueValue{{7}}, build(window.Codec(
			func(v opaqueValue) ([]byte, error) { return []byte(format(v)), nil },
			func(data []byte) (v opaqueValue, err error) {
				v.number, err = strconv.Atoi(string(data))
				return v, err
			})))
		is.NoErr(err)
		is.Equal([]opaqueValue{results[0].Key, results[0].Value}, []opaqueValue{{7}, {7}})
	})
}

func TestAResultThatCannotBeBuiltStaysDue(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		store, p := memstore.New(), newPipeline()
		events := stream.FromSlice(p, []event{newEvent("a", 0), newEvent("b", 1), newEvent("c", 60)})
		first := addRecorder(collectMinutes(buildStoreOptions(store, window.MaxMembers(1))...)(events))
		is.True(containsError(p.Run(t.Context()), "stay due"))
		is.Equal(describeResults(first.getValues()), "c")
		is.True(getStageSnapshot(p, "w").Counters["limit_reached"] > 0 && getStageSnapshot(p, "w/results").Counters["failed_builds"] > 0)

		time.Sleep(15 * time.Minute)
		second, err := runOnSlice(t, nil, collectMinutes(buildStoreOptions(store)...))
		is.NoErr(err)
		is.Equal(describeResults(second), "ab")
	})
}

func TestAnotherSpecUnderTheSameNameFailsTheRunAndLosesNothing(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		opts := buildStoreOptions(memstore.New())
		_, err := runOnSlice(t, []event{newEvent("a", 0)}, collectMinutes(opts...))
		is.NoErr(err)
		result := streamtest.Run(t, []event{newEvent("b", 0)}, func(in eventStream) stream.Stream[listResult] {
			return window.Collect(in, window.Session(time.Minute), event.GetKey, event.GetTime, opts...)
		})
		is.True(containsError(result.Err, "it holds tumbling windows of 1m0s, but the stage has sessions"))
		is.Equal(result.Statuses(), []stream.Status{stream.Released})
	})
}

func TestAJoinSplitsABatchWithManyPairs(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		var events []event
		for i := range 150 {
			events = append(events, newEvent(fmt.Sprint(i), 0))
		}
		p, store := newPipeline(), &windowtest.FaultyStore{Store: memstore.New(), Latency: time.Millisecond}
		var pairCount atomic.Int64
		stages.AckSink(joinEvents(stream.FromSlice(p, events), stream.FromSlice(p, events), 0, buildStoreOptions(store)...), func(context.Context, pairResult) error {
			pairCount.Add(1)
			return nil
		})
		is.NoErr(p.Run(t.Context()))
		is.Equal(pairCount.Load(), int64(150*150))
	})
}

func TestALongShuffledBacklogRereadsEachMemberOnlyAFewTimes(t *testing.T) {
	flowtest.SkipIfShort(t)
	runInBubble(t, func(t *testing.T, is *is.I) {
		events := windowtest.GenerateEvents(rand.New(rand.NewPCG(1, 2)), 6000, 1, pastTime, 10*time.Minute)
		store := &windowtest.FaultyStore{Store: memstore.New()}
		_, err := runOnSlice(t, events, func(in eventStream) stream.Stream[listResult] {
			return collectMinutes(buildStoreOptions(store)...)(stages.Throttle(in, 50, time.Second))
		})
		is.NoErr(err)
		is.True(store.MemberReadCount.Load() < int64(4*len(events)))
	})
}
