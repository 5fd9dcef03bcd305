package window_test

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stream"
)

func countUnmatched(results []pairResult) int {
	return len(slices.DeleteFunc(results, func(r pairResult) bool { return r.Value.Left != nil && r.Value.Right != nil }))
}

func TestAJoinWaitsForItsSlowerSlice(t *testing.T) {
	for count, delay := range map[int]time.Duration{3000: 10 * time.Millisecond, 10: 15 * time.Second} {
		runInEachMode(t, func(t *testing.T, is *is.I, opts ...stream.Option) {
			events, p := generateSpacedEvents(count, time.Second), newPipeline()
			results := addRecorder(joinEvents(stream.FromSlice(p, events), addDelay(stream.FromSlice(p, events), delay), 0, opts...))
			is.NoErr(p.Run(t.Context()))
			is.Equal(len(results.getValues()), count)
			is.Equal(countUnmatched(results.getValues()), 0)
		})
	}
}

func TestAWindowWaitsForTheSlowerOfTwoMergedSources(t *testing.T) {
	runInEachMode(t, func(t *testing.T, is *is.I, opts ...stream.Option) {
		fast, slow, p := generateSpacedEvents(600, time.Second), generateSpacedEvents(600, time.Second), newPipeline()
		for i := range slow {
			slow[i].ID += "s"
		}
		merged := stages.Merge(stream.FromSlice(p, fast), addDelay(stream.FromSeq(p, slices.Values(slow)), 100*time.Millisecond))
		results := addRecorder(collectMinutes(opts...)(merged))
		stop := startPipeline(t, p)
		time.Sleep(50 * time.Second)
		is.True(len(results.getValues()) >= 7) // the slice that has ended holds nothing back
		time.Sleep(time.Minute)
		is.NoErr(stop())
		is.Equal(len(results.getValues()), 10)
		is.True(!slices.ContainsFunc(results.getValues(), func(r listResult) bool { return len(r.Value) != 120 }))
	})
}

func TestAJoinWaitsForAnUnreachableQueue(t *testing.T) {
	runInEachMode(t, func(t *testing.T, is *is.I, opts ...stream.Option) {
		const orderCount = 100
		p, servers := newPipeline(), [2]*sqstest.Server{sqstest.New(), sqstest.New()}
		var inputs [2]eventStream
		for side, server := range servers {
			server.CreateQueue("events", sqstest.QueueConfig{})
			inputs[side] = stages.Map(sqs.Source(p, server.Client(), "events"), sqs.JSON[event])
		}
		results := addRecorder(joinEvents(inputs[0], inputs[1], time.Minute, opts...))
		startPipeline(t, p)
		time.Sleep(time.Minute)
		servers[1].SetFault(func(sqstest.Call) sqstest.Fault { return sqstest.Fault{Err: sqstest.ErrRefused} })
		time.Sleep(20 * time.Second) // the receive that was open ends
		for i := range orderCount {
			for _, server := range servers {
				server.Queue("events").Send(fmt.Sprintf(`{"id":"%d","key":"%[1]d","time":%q}`, i, time.Now().Format(time.RFC3339)))
			}
			time.Sleep(3 * time.Second)
		}
		servers[1].SetFault(nil)
		time.Sleep(3 * time.Minute)
		is.Equal(len(results.getValues()), orderCount)
		is.Equal(countUnmatched(results.getValues()), 0)
	})
}

func TestIdleTimeoutSetsWhenASilentSourceClosesItsWindows(t *testing.T) {
	runInEachMode(t, func(t *testing.T, is *is.I, opts ...stream.Option) {
		p, input := newPipeline(), make(chan event)
		results := addRecorder(collectMinutes(append(opts, window.IdleTimeout(time.Minute))...)(stream.FromChan(p, input)))
		startPipeline(t, p)
		input <- newEvent("a", 0)
		time.Sleep(59 * time.Second)
		is.Equal(len(results.getValues()), 0)
		time.Sleep(2 * time.Second)
		is.Equal(describeResults(results.getValues()), "a")
	})
}

func TestASparseButPunctualSourceDelaysNoWindow(t *testing.T) {
	runInEachMode(t, func(t *testing.T, is *is.I, opts ...stream.Option) {
		p, input := newPipeline(), make(chan event)
		results := addRecorder(collectMinutes(opts...)(stream.FromChan(p, input)))
		startPipeline(t, p)
		for i := range 8 {
			input <- event{ID: strconv.Itoa(i), Time: time.Now()}
			time.Sleep(63 * time.Second)
			is.Equal(len(results.getValues()), i+1)
			time.Sleep(57 * time.Second)
		}
	})
}
