package stream_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func init() {
	sourceCases = append(sourceCases, sourceCase{name: "FromSeq2", singleWorkerCount: true, build: func(graph *testGraph) intStream {
		numbers := graph.newInputIterator()
		return stream.FromSeq2(graph.Pipeline, func(yield func(int, error) bool) {
			numbers(func(v int) bool { return yield(v, nil) })
		})
	}})
	operatorCases = append(operatorCases,
		operatorCase{name: "FilterMap", returnsErrors: true, recoversPanics: true, build: func(in intStream, w stream.Option, f callback) intStream {
			return stages.FilterMap(in, func(ctx context.Context, v int) (int, bool, error) { return v, true, f(ctx, v) }, w)
		}},
		// Each input has one child, which is its complement.
		operatorCase{name: "Expand", returnsErrors: true, recoversPanics: true, outputsPerInput: 2, build: func(in intStream, w stream.Option, f callback) intStream {
			return stages.Expand(in, func(ctx context.Context, v int) (int, []int, error) {
				if v >= 0 {
					return v, []int{^v}, nil
				}
				return ^v, nil, f(ctx, ^v)
			}, w)
		}})
	sinkCases = append(sinkCases, sinkCase{name: "WriterSink", build: func(in intStream, workers int, f callback) {
		encoded := stages.Map(in, func(_ context.Context, v int) ([]byte, error) { return []byte{byte(v)}, nil })
		stages.WriterSink(encoded, func(ctx context.Context) (io.WriteCloser, error) {
			return &callbackWriter{ctx: ctx, onClose: f}, nil
		}, 1, 0, stream.Workers(workers))
	}})
}

// callbackWriter receives one value, and passes it to onClose unless the writer was abandoned.
type callbackWriter struct {
	ctx     context.Context
	onClose callback
	value   int
}

func (w *callbackWriter) Write(data []byte) (int, error) {
	w.value = int(data[0])
	return len(data), nil
}

func (w *callbackWriter) Close() error {
	if err := w.ctx.Err(); err != nil {
		return err
	}
	return w.onClose(w.ctx, w.value)
}

// Reduce and ReduceBy run the pipeline themselves, so they cannot be among sinkCases.
func TestReduceBySeesEveryOutputOrReturnsNoResult(t *testing.T) {
	isLocal := func(graph *testGraph) bool {
		return graph.sink.name == "AckSink" && graph.workers == 3 && slices.Contains([]string{"FromSlice", "FromSeq2"}, graph.source.name)
	}
	for _, injectedErr := range []error{nil, flowtest.ErrInjected} {
		runOnGraphs(t, func(graph *testGraph) bool {
			return isLocal(graph) && (injectedErr == nil || graph.operator.returnsErrors)
		}, func(is *is.I, graph *testGraph) {
			out := graph.operator.build(graph.source.build(graph), stream.Workers(graph.workers), callOnFailingValue(func() error { return injectedErr }))
			counts, err := stream.ReduceBy(context.Background(), out, flowtest.IdentityKey, func(count, _ int) int { return count + 1 })
			if injectedErr != nil {
				is.True(errors.Is(err, injectedErr))
				is.Equal(counts, nil)
				return
			}
			is.NoErr(err)
			for v := range inputCount {
				is.Equal(counts[v], max(graph.operator.outputsPerInput, 1))
			}
		})
	}
}
