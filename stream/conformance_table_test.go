package stream_test

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stream"
)

type (
	intStream     = stream.Stream[int]
	callback      = func(context.Context, int) error
	inputChannel  = <-chan stream.Item[int]
	outputChannel = chan<- stream.Item[int]
)

type sourceCase struct {
	name              string
	fifo              bool
	singleWorkerCount bool // tested with only one worker count
	build             func(*testGraph) intStream
}

var sourceCases = []sourceCase{
	{name: "FromSource", build: func(graph *testGraph) (s intStream) {
		graph.broker, s = graph.AddBroker(inputCount)
		return s
	}},
	{name: "FIFO", fifo: true, singleWorkerCount: true, build: func(graph *testGraph) (s intStream) {
		graph.broker, s = graph.AddBroker(inputCount)
		graph.broker.Group = getGroupID
		return s
	}},
	{name: "FromSubmitter", singleWorkerCount: true, build: (*testGraph).addSubmitter},
	{name: "FromSlice", build: func(graph *testGraph) intStream { return graph.AddSliceSource(inputCount) }},
	{name: "FromChan", singleWorkerCount: true, build: func(graph *testGraph) intStream {
		ch := make(chan int, inputCount)
		for v := range inputCount {
			ch <- v
		}
		close(ch)
		graph.getConsumedCount = func() int { return inputCount - len(ch) }
		return stream.FromChan(graph.Pipeline, ch)
	}},
	{name: "FromSeq", singleWorkerCount: true, build: func(graph *testGraph) intStream {
		return stream.FromSeq(graph.Pipeline, graph.newInputIterator())
	}},
	{name: "FromFunc", singleWorkerCount: true, build: func(graph *testGraph) intStream {
		numbers := graph.newInputIterator()
		return stream.FromFunc(graph.Pipeline, func(_ context.Context, emit func(int) error) (err error) {
			numbers(func(v int) bool { err = emit(v); return err == nil })
			return err
		})
	}},
}

// addSubmitter submits each message of a broker, one nanosecond apart, and settles it by the result of Submit.
func (graph *testGraph) addSubmitter() intStream {
	in, submitter := stream.FromSubmitter[int](graph.Pipeline)
	graph.broker = flowtest.NewBroker(inputCount)
	graph.broker.MaxResponseSize = inputCount
	deliveries, _ := graph.broker.Receive(context.Background())
	for _, delivery := range deliveries {
		graph.submissions.Go(func() {
			time.Sleep(time.Duration(delivery.Value))
			switch err := submitter.Submit(context.Background(), delivery.Value); {
			case err == nil:
				delivery.Settle(stream.Outcome{Status: stream.Done})
			case errors.Is(err, stream.ErrStopped), errors.Is(err, stream.ErrReleased):
				delivery.Settle(stream.Outcome{Status: stream.Released})
			default:
				delivery.Settle(stream.Outcome{Status: stream.Failed, Err: err})
			}
		})
	}
	time.AfterFunc(inputCount, submitter.Close)
	return in
}

// newInputIterator returns an iterator over the inputs, and sets getConsumedCount to report its progress.
func (graph *testGraph) newInputIterator() func(func(int) bool) {
	consumedCount := 0
	graph.getConsumedCount = func() int { return consumedCount }
	return func(yield func(int) bool) {
		for consumedCount < inputCount {
			if consumedCount++; !yield(consumedCount - 1) {
				return
			}
		}
	}
}

// operatorCase is a stage, wrapped so that it outputs the integers that it receives.
type operatorCase struct {
	name               string
	returnsErrors      bool // its callback can return an error
	recoversPanics     bool // a panic or Goexit in its function fails only one item
	sharesOutcome      bool // several items are settled with one outcome
	releasesSuccessors bool // a failure releases the later items of its run
	outputsPerInput    int  // 0 means 1
	build              func(in intStream, workers stream.Option, f callback) intStream
}

func toMapCallback(f callback) func(context.Context, int) (int, error) {
	return func(ctx context.Context, v int) (int, error) { return v, f(ctx, v) }
}

// toKeyFunc calls f from a key function, which can panic but cannot return an error.
func toKeyFunc[K any](f callback, key func(int) K) func(int) K {
	return func(v int) K {
		_ = f(context.Background(), v)
		return key(v)
	}
}

func flattenBatches(in stream.Stream[[]int]) intStream {
	return stages.FlatMap(in, func(_ context.Context, batch []int, emit func(int) error) error {
		for _, v := range batch {
			if err := emit(v); err != nil {
				return err
			}
		}
		return nil
	})
}

func getFixedTime(int) time.Time { return time.Unix(0, 0) }

func unwrapResults(in stream.Stream[window.Result[int, int]]) intStream {
	return stages.Map(in, func(_ context.Context, r window.Result[int, int]) (int, error) { return r.Value, nil })
}

func passThrough(ctx context.Context, _ stream.Info, next func(context.Context) error) error {
	return next(ctx)
}

var operatorCases = []operatorCase{
	{name: "none", build: func(in intStream, _ stream.Option, _ callback) intStream { return in }},
	{name: "Map", returnsErrors: true, recoversPanics: true, build: func(in intStream, w stream.Option, f callback) intStream {
		return stages.Map(in, toMapCallback(f), w)
	}},
	{name: "intercepted", returnsErrors: true, recoversPanics: true, build: func(in intStream, w stream.Option, f callback) intStream {
		return stages.Map(in, toMapCallback(f), w, stream.Intercept(passThrough, stages.Retry(2, 0), stages.Breaker(5, time.Second),
			stages.NewLimiter(1000, time.Second).Intercept, stages.Timeout(time.Minute)))
	}},
	{name: "OrderedMap", returnsErrors: true, recoversPanics: true, build: func(in intStream, w stream.Option, f callback) intStream {
		return ordering.Map(in, toMapCallback(f), w)
	}},
	{name: "FlatMap", returnsErrors: true, recoversPanics: true, outputsPerInput: 2, build: func(in intStream, w stream.Option, f callback) intStream {
		return stages.FlatMap(in, func(ctx context.Context, v int, emit func(int) error) error {
			for range 2 {
				if err := emit(v); err != nil {
					return err
				}
			}
			return f(ctx, v)
		}, w)
	}},
	{name: "Filter", recoversPanics: true, build: func(in intStream, _ stream.Option, f callback) intStream {
		return stages.Filter(in, toKeyFunc(f, func(int) bool { return true }))
	}},
	{name: "Batch", sharesOutcome: true, build: func(in intStream, _ stream.Option, _ callback) intStream {
		return flattenBatches(stages.Batch(in, 3, 10*time.Millisecond))
	}},
	{name: "BatchBy", sharesOutcome: true, recoversPanics: true, build: func(in intStream, _ stream.Option, f callback) intStream {
		return flattenBatches(stages.BatchBy(in, toKeyFunc(f, flowtest.ModuloKey(3)), 3, 10*time.Millisecond, stages.Aligned()))
	}},
	{name: "BatchWeighted", sharesOutcome: true, recoversPanics: true, build: func(in intStream, _ stream.Option, f callback) intStream {
		return flattenBatches(stages.BatchWeighted(in, toKeyFunc(f, flowtest.ModuloKey(5)), 6, 0))
	}},
	{name: "MapBatch", returnsErrors: true, recoversPanics: true, build: func(in intStream, w stream.Option, f callback) intStream {
		return stages.MapBatch(in, 3, 10*time.Millisecond, func(ctx context.Context, batch []int) ([]int, error) {
			errs := map[int]error{}
			for i, v := range batch {
				errs[i] = f(ctx, v)
			}
			return batch, stream.Partial(errs)
		}, w)
	}},
	{name: "Batch+Unbatch", build: func(in intStream, _ stream.Option, _ callback) intStream {
		return stages.Unbatch(stages.Batch(in, 3, 10*time.Millisecond))
	}},
	{name: "GroupRuns+Unbatch", releasesSuccessors: true, build: func(in intStream, _ stream.Option, _ callback) intStream {
		return stages.Unbatch(ordering.GroupRuns(in, flowtest.ModuloKey(5), 3))
	}},
	{name: "WindowInMemory", recoversPanics: true, build: func(in intStream, _ stream.Option, f callback) intStream {
		return unwrapResults(window.Debounce(in, time.Second, toKeyFunc(f, func(v int) int { return v }), getFixedTime, window.InMemory()))
	}},
	{name: "Throttle", build: func(in intStream, _ stream.Option, _ callback) intStream {
		return stages.Throttle(in, 100, time.Second)
	}},
	{name: "ThrottleBy", recoversPanics: true, build: func(in intStream, _ stream.Option, f callback) intStream {
		return stages.ThrottleBy(in, toKeyFunc(f, flowtest.ModuloKey(3)), 50, time.Second, stream.Parking(4))
	}},
	{name: "LimitBy", recoversPanics: true, build: func(in intStream, _ stream.Option, f callback) intStream {
		return stages.LimitBy(in, toKeyFunc(f, flowtest.ModuloKey(3)), 2)
	}},
	{name: "FairBy", recoversPanics: true, build: func(in intStream, _ stream.Option, f callback) intStream {
		return stages.FairBy(in, toKeyFunc(f, flowtest.ModuloKey(3)))
	}},
	{name: "Dedup", recoversPanics: true, build: func(in intStream, _ stream.Option, f callback) intStream {
		return stages.Dedup(in, toKeyFunc(f, flowtest.IdentityKey), 10, time.Minute)
	}},
	{name: "GroupBy", recoversPanics: true, build: func(in intStream, _ stream.Option, f callback) intStream {
		return ordering.GroupBy(in, toKeyFunc(f, flowtest.ModuloKey(5)), stream.Parking(4))
	}},
	{name: "GroupRuns", releasesSuccessors: true, sharesOutcome: true, recoversPanics: true, build: func(in intStream, _ stream.Option, f callback) intStream {
		return flattenBatches(ordering.GroupRuns(in, toKeyFunc(f, flowtest.ModuloKey(5)), 3))
	}},
	{name: "Take", build: func(in intStream, _ stream.Option, _ callback) intStream { return stages.Take(in, 2*inputCount) }},
	{name: "Tee+Merge", outputsPerInput: 2, build: func(in intStream, _ stream.Option, _ callback) intStream { return stages.Merge(stages.Tee(in)) }},
	{name: "Route+MergeWeighted", recoversPanics: true, build: func(in intStream, _ stream.Option, f callback) intStream {
		branches, rest := stages.Route(in, toKeyFunc(f, flowtest.ModuloKey(3)), []int{0, 1})
		return stages.MergeWeighted([]intStream{branches[0], branches[1], rest}, []int{3, 2, 1})
	}},
	{name: "Route+MergePriority", recoversPanics: true, build: func(in intStream, _ stream.Option, f callback) intStream {
		branches, rest := stages.Route(in, toKeyFunc(f, flowtest.ModuloKey(3)), []int{0, 1})
		return stages.MergePriority([]intStream{branches[0], branches[1], rest})
	}},
	{name: "Via", returnsErrors: true, build: func(in intStream, _ stream.Option, f callback) intStream {
		return stream.Via(in, func(ctx context.Context, in inputChannel, out outputChannel) error {
			for it := range in {
				if err := f(ctx, it.Value); err != nil {
					it.Done(err)
				} else {
					out <- stream.Carry(it, it.Value)
				}
			}
			return nil
		})
	}},
}

type sinkCase struct {
	name      string
	manualAck bool
	build     func(in intStream, workers int, f callback)
}

var sinkCases = []sinkCase{
	{name: "AckSink", build: func(in intStream, workers int, f callback) { stages.AckSink(in, f, stream.Workers(workers)) }},
	{name: "ToChan", manualAck: true, build: func(in intStream, workers int, f callback) {
		ch := stream.ToChan(in)
		for range workers {
			go func() {
				for it := range ch {
					it.Done(f(it.Context(), it.Value))
				}
			}()
		}
	}},
}
