package window_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/streamtest"
)

var errInjected = errors.New("injected failure")

func TestLateInputsGiveOneFurtherPartialResult(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		p, input := newPipeline(), make(chan event)
		results := addRecorder(collectMinutes()(stream.FromChan(p, input)))
		startPipeline(t, p)
		input <- newEvent("a", 1)
		time.Sleep(5 * time.Second)
		input <- newEvent("c", 3)
		input <- newEvent("b", 2)
		input <- newEvent("d", 60)
		time.Sleep(5 * time.Second)
		values := results.getValues()
		is.Equal(describeResults(values), "a, bc partial, d")
		is.True(values[1].Revision > values[0].Revision)
	})
}

func TestADrainEmitsOpenWindowsAsPartial(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		p, input := newPipeline(), make(chan event)
		results := addRecorder(collectMinutes()(stream.FromChan(p, input)))
		stop := startPipeline(t, p)
		input <- event{ID: "a", Time: time.Now()}
		is.True(errors.Is(stop(), context.Canceled))
		is.Equal(describeResults(results.getValues()), "a partial")
	})
}

func TestALimitEmitsTheEarliestWindowsAndShowsInTheSnapshot(t *testing.T) {
	for _, limit := range []stream.Option{window.MaxWindows(4), window.MaxMembers(4)} {
		runInBubble(t, func(t *testing.T, is *is.I) {
			p, input := newPipeline(), make(chan event)
			results := addRecorder(collectMinutes(limit, stream.Name("w"))(stream.FromChan(p, input)))
			startPipeline(t, p)
			for i, id := range []string{"e", "d", "c", "b", "a"} {
				input <- event{ID: id, Time: time.Now().Add(time.Duration(9-i) * time.Minute)}
			}
			synctest.Wait()
			is.Equal(describeResults(results.getValues()), "a partial, b partial")
			snapshot := getStageSnapshot(p, "w")
			is.Equal(snapshot.Counters, map[string]int64{"open_windows": 3, "early_windows": 2, "limit_reached": 1})
			is.Equal(snapshot.Holding, 3)
		})
	}
}

func TestAnOrderedInputStaysWithinLowLimitsAndIsWhole(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		var events []event
		for second := range 6000 {
			events = append(events, newEvent("x", second))
		}
		results, err := runOnSlice(t, events, collectMinutes(window.MaxMembers(400)))
		is.NoErr(err)
		is.Equal(len(results), 100)
		is.True(!slices.ContainsFunc(results, func(r listResult) bool { return r.Partial || len(r.Value) != 60 }))
	})
}

func TestAnAggregateOfLocalSourcesKeepsNothingForEachMember(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		const memberCount = 200_000
		p, value := newPipeline(), event{Time: time.Now()}
		generate := func(ctx context.Context, emit func(event) error) error {
			for range memberCount / 2 {
				_ = emit(value)
			}
			<-ctx.Done()
			return nil
		}
		merged := stages.Merge(stream.FromFunc(p, generate), stream.FromFunc(p, generate))
		results := addRecorder(window.Aggregate(merged, window.Sliding(2*time.Minute, time.Minute), event.GetKey, event.GetTime, countEvent, nil))
		var before, after runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&before)
		stop := startPipeline(t, p)
		synctest.Wait()
		runtime.GC()
		runtime.ReadMemStats(&after)
		is.True(after.HeapAlloc < before.HeapAlloc+8*memberCount) // a handle alone has 16 bytes, in each of two windows
		_ = stop()
		is.Equal(results.getValues()[1].Value, memberCount)
	})
}

func TestAMessageIsDoneOnlyWhenAllItsWindowsAre(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		var calls []listResult
		result := streamtest.RunSink(t, []event{newEvent("a", 0), newEvent("b", 60), newEvent("c", 120)}, func(in eventStream) {
			results := window.Collect(in, window.Sliding(2*time.Minute, time.Minute), event.GetKey, event.GetTime, window.InMemory())
			stages.AckSink(results, func(_ context.Context, r listResult) error {
				if calls = append(calls, r); r.Start.Equal(pastTime) {
					return errInjected
				}
				return nil
			})
		})
		is.Equal(result.Statuses(), []stream.Status{stream.Failed, stream.Failed, stream.Done})
		is.Equal(describeResults(calls), "a partial, ab partial, bc partial, c partial") // isolation has not split the result
	})
}

func TestAJoinedMessageIsDoneOnlyWhenAllItsPairsAre(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		inputs := []event{newEvent("L1", 0), newEvent("R1", 1), newEvent("R2", 2), newEvent("R3", 99)}
		result := streamtest.RunSink(t, inputs, func(in eventStream) {
			sides, right := stages.Route(in, func(e event) byte { return e.ID[0] }, []byte{'L'})
			stages.AckSink(joinEvents(sides['L'], right, 10*time.Second, window.InMemory()), func(_ context.Context, r pairResult) error {
				if r.Value.Right.ID == "R2" {
					return errInjected
				}
				return nil
			})
		})
		is.Equal(result.Statuses(), []stream.Status{stream.Failed, stream.Done, stream.Failed, stream.Done})
	})
}

func TestALatePartnerInMemoryIsUnmatchedAndPartial(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		p, left, right := newPipeline(), make(chan event), make(chan event)
		results := addRecorder(joinEvents(stream.FromChan(p, left), stream.FromChan(p, right), 10*time.Second))
		startPipeline(t, p)
		left <- newEvent("L", 0)
		time.Sleep(5 * time.Second)
		right <- newEvent("R", 10)
		time.Sleep(5 * time.Second)
		is.Equal(describePairs(results.getValues()), "L+, +R partial")
	})
}

func TestAPanicInMergeFailsEveryMemberOfTheSession(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		inputs := []event{newEvent("a", 0), newEvent("c", 16), newEvent("b", 8), newEvent("d", 99)}
		result := streamtest.Run(t, inputs, func(in eventStream) stream.Stream[window.Result[string, int]] {
			return window.Aggregate(in, window.Session(10*time.Second), event.GetKey, event.GetTime,
				countEvent, func(int, int) int { panic("injected") }, window.InMemory())
		})
		is.Equal(result.Statuses(), []stream.Status{stream.Failed, stream.Failed, stream.Failed, stream.Done})
	})
}

func TestAFailureInARunOfOneKeyAffectsOnlyItsInput(t *testing.T) {
	for name, fail := range map[string]func(){"panic": func() { panic("injected") }, "Goexit": runtime.Goexit} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T, is *is.I) {
				events := slices.Repeat([]event{newEvent("a", 0)}, 5000)
				events[1000].ID, events[2000].Time, events[3000].Key, events[4998].ID = "fail", time.Time{}, "other", "fail"
				p := newPipeline()
				keepAlive := stream.FromFunc(p, func(context.Context, func(event) error) error {
					time.Sleep(time.Second)
					return nil
				})
				in := stages.Merge(stream.FromSlice(p, events, stream.BestEffort()), keepAlive)
				results := addRecorder(window.Aggregate(in, window.Tumbling(time.Minute), event.GetKey, event.GetTime, func(count int, e event) int {
					if e.ID == "fail" {
						fail()
					}
					return count + 1
				}, nil, stream.Name("w")))
				is.NoErr(p.Run(t.Context()))
				is.Equal([]int{results.getValues()[0].Value, results.getValues()[1].Value}, []int{4996, 1})
				is.Equal(getStageSnapshot(p, "w").Failed, uint64(3))
			})
		})
	}
}

func TestAKeyThatNoMapCanHoldFailsItsInput(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		result := streamtest.Run(t, []any{math.NaN(), []int{1}, "k"}, func(in stream.Stream[any]) stream.Stream[window.Result[any, []any]] {
			return window.Collect(in, window.Tumbling(time.Minute), func(v any) any { return v }, func(any) time.Time { return pastTime }, window.InMemory())
		})
		is.Equal(result.Statuses(), []stream.Status{stream.Failed, stream.Failed, stream.Done})
	})
}

func TestAWindowDoesNotOutlastTheLimitsOfItsSource(t *testing.T) {
	for name, limit := range map[string]sqs.SourceOption{"MaxInFlight": sqs.MaxInFlight(30), "MaxLease": sqs.MaxLease(time.Minute)} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T, is *is.I) {
				server, p, start := sqstest.New(), newPipeline(), time.Now()
				queue := server.CreateQueue("events", sqstest.QueueConfig{})
				for i := range 90 {
					queue.Send(fmt.Sprint(i))
				}
				results := addRecorder(window.Aggregate(sqs.Source(p, server.Client(), "events", limit), window.Tumbling(time.Hour),
					func(sqs.Message) int { return 0 }, func(sqs.Message) time.Time { return start },
					func(count int, _ sqs.Message) int { return count + 1 }, nil, window.InMemory(), stream.Name("w")))
				startPipeline(t, p)
				is.NoErr(queue.WaitEmpty(t.Context()))
				is.True(time.Since(start) < time.Minute)
				var total int
				for _, result := range results.getValues() {
					total += result.Value
				}
				is.Equal(total, 90)
				is.True(getStageSnapshot(p, "w").Counters["limit_reached"] > 0)
			})
		})
	}
}
