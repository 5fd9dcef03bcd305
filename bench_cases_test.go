package sluice_test

import (
	"context"
	"io"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func identity[T any](_ context.Context, v T) (T, error) { return v, nil }
func acceptAll[T any](T) bool                           { return true }

func listCases[Pad any](b *testing.B) map[string][]benchCase[Pad] {
	type (
		R = *iteration[Pad]
		V = value[Pad]
		S = stream.Stream[V]
	)
	withInterceptor := func(i stream.Interceptor) func(R) { return func(r R) { r.addSink(r.addSource(), stream.Intercept(i)) } }
	server := sqstest.New()
	server.CreateQueue("dead", sqstest.QueueConfig{})
	var slice []V
	return map[string][]benchCase[Pad]{
		"pipelines": {
			{"Chain", 0, R.buildChain},
			{"ChainWithSnapshots", 0, func(r R) {
				r.buildChain()
				runWithSnapshots(b, r.Pipeline)
				r.Pipeline = nil
			}},
			{"SixStages", workers | keys, func(r R) {
				s := stages.Throttle(ordering.GroupBy(stages.Map(r.addSource(), identity), r.getKey), unlimitedRate, time.Second)
				stages.AckSink(stages.Batch(stages.Map(s, identity, r.workers), 25, 50*time.Millisecond), r.countBatch)
			}},
			{"MessagesBatchedAndUnbatched", 0, func(r R) {
				batches := stages.Batch(stream.FromSource(r.Pipeline, r), 1000, time.Second)
				r.addSink(stages.FlatMap(batches, func(_ context.Context, vs []V, emit func(V) error) (err error) {
					for _, v := range vs {
						err = emit(v)
					}
					return err
				}))
			}},
		},
		"ends": {
			{"FromSeq", workers, func(r R) { r.addSink(r.addSource()) }},
			{"FromSlice", 0, func(r R) {
				if len(slice) != r.items {
					b.StopTimer()
					slice = slices.Collect(r.values)
					b.StartTimer()
				}
				r.addSink(stream.FromSlice(r.Pipeline, slice))
			}},
			{"FromChan", 0, func(r R) {
				ch := make(chan V, 64)
				go func() {
					defer close(ch)
					for v := range r.values {
						ch <- v
					}
				}()
				r.addSink(stream.FromChan(r.Pipeline, ch))
			}},
			{"FromFunc", 0, func(r R) {
				r.addSink(stream.FromFunc(r.Pipeline, func(_ context.Context, emit func(V) error) (err error) {
					r.values(func(v V) bool { err = emit(v); return err == nil })
					return err
				}))
			}},
			{"FromSeq2", 0, func(r R) {
				r.addSink(stream.FromSeq2(r.Pipeline, func(yield func(V, error) bool) { r.values(func(v V) bool { return yield(v, nil) }) }))
			}},
			{"FromSource", 0, func(r R) { r.addSink(stream.FromSource(r.Pipeline, r)) }},
			{"ToChan", 0, func(r R) {
				out := stream.ToChan(r.addSource())
				go func() {
					for it := range out {
						it.Done(r.recordCompleted(1))
					}
				}()
			}},
			{"FromSubmitter", 0, func(r R) {
				in, submitter := stream.FromSubmitter[V](r.Pipeline)
				r.addSink(in)
				go r.submitConcurrently(b, submitter)
			}},
			{"ToSeq", 0, func(r R) {
				for _, err := range stream.ToSeq(b.Context(), r.addSource()) {
					if r.completedCount.Add(1); err != nil {
						b.Fatal(err)
					}
				}
				r.Pipeline = nil
			}},
			{"Reduce", 0, func(r R) {
				count, err := stream.Reduce(b.Context(), r.addSource(), 0, incrementCount[V])
				requireNoError(b, err)
				r.completedCount.Add(count)
				r.Pipeline = nil
			}},
			{"ReduceBy", keys, func(r R) {
				counts, err := stream.ReduceBy(b.Context(), r.addSource(), r.getKey, incrementCount[V])
				requireNoError(b, err)
				for _, count := range counts {
					r.completedCount.Add(count)
				}
				r.Pipeline = nil
			}},
			{"WriterSink", 0, func(r R) {
				bytes := stages.Map(r.addSource(), func(context.Context, V) (string, error) { return "x", nil })
				stages.WriterSink(bytes, func(context.Context) (io.WriteCloser, error) { return countingWriter[Pad]{r}, nil }, 1<<20, time.Second)
			}},
			{"Collect", 0, func(r R) {
				vs, err := stream.Collect(b.Context(), r.addSource())
				requireNoError(b, err)
				r.completedCount.Add(int64(len(vs)))
				r.Pipeline = nil
			}},
		},
		"stages": {
			{"Map", workers, func(r R) { stages.AckSink(stages.Map(r.addSource(), identity, r.workers), newCountingSink(r)) }},
			{"OrderedMap", workers, func(r R) { stages.AckSink(ordering.Map(r.addSource(), identity, r.workers), newCountingSink(r)) }},
			{"FlatMap", workers, func(r R) {
				emitInput := func(_ context.Context, v V, emit func(V) error) error { return emit(v) }
				stages.AckSink(stages.FlatMap(r.addSource(), emitInput, r.workers), newCountingSink(r))
			}},
			{"FilterMap", workers, func(r R) {
				keepInput := func(_ context.Context, v V) (V, bool, error) { return v, true, nil }
				stages.AckSink(stages.FilterMap(r.addSource(), keepInput, r.workers), newCountingSink(r))
			}},
			{"Expand", workers, func(r R) { // one binary tree
				expandNode := func(_ context.Context, index int) (v V, children []int, _ error) {
					return v, []int{2 * index, 2*index + 1}[:min(2, max(0, r.items+1-2*index))], nil
				}
				stages.AckSink(stages.Expand(stream.FromSlice(r.Pipeline, []int{1}), expandNode, r.workers), newCountingSink(r))
			}},
			{"Filter", 0, func(r R) { r.addSink(stages.Filter(r.addSource(), acceptAll)) }},
			{"Take", 0, func(r R) { r.addSink(stages.Take(r.addSource(), r.items)) }},
			{"Throttle", 0, func(r R) { r.addSink(stages.Throttle(r.addSource(), unlimitedRate, time.Second)) }},
			{"ThrottleBy", keys, func(r R) { r.addSink(stages.ThrottleBy(r.addSource(), r.getKey, unlimitedRate, time.Second)) }},
			{"LimitBy", workers | keys, func(r R) { r.addSink(stages.LimitBy(r.addSource(), r.getKey, 4)) }},
			{"FairBy", workers | keys, func(r R) { r.addSink(stages.FairBy(r.addSource(), r.getKey)) }},
			{"GroupBy", workers | keys, func(r R) { r.addSink(ordering.GroupBy(r.addSource(), r.getKey)) }},
			{"GroupRuns", workers | keys, func(r R) { r.addBatchSink(ordering.GroupRuns(r.addSource(), r.getKey, 100)) }},
			{"Dedup", keys, func(r R) {
				r.addSink(stages.Dedup(r.addSource(), r.getKey, 10_000, time.Hour))
				r.completedCount.Add(int64(max(r.items-r.keys, 0))) // the duplicates
			}},
			{"Batch", 0, func(r R) { r.addBatchSink(stages.Batch(r.addSource(), 100, time.Second)) }},
			{"BatchAligned", 0, func(r R) { r.addBatchSink(stages.Batch(r.addSource(), 100, time.Second, stages.Aligned())) }},
			{"BatchBy", keys, func(r R) { r.addBatchSink(stages.BatchBy(r.addSource(), r.getKey, 100, time.Second)) }},
			{"BatchWeighted", 0, func(r R) {
				r.addBatchSink(stages.BatchWeighted(r.addSource(), func(V) int { return 10 }, 1000, time.Second))
			}},
			{"MapBatch", workers, func(r R) {
				stages.AckSink(stages.MapBatch(r.addSource(), 100, time.Second, identity, r.workers), newCountingSink(r))
			}},
			{"Unbatch", 0, func(r R) { r.addSink(stages.Unbatch(stages.Batch(r.addSource(), 100, time.Second))) }},
			{"Bisect", 0, func(r R) { stages.AckSink(stages.Batch(r.addSource(), 100, time.Second), stages.Bisect(r.countBatch)) }},
			{"Merge", 0, func(r R) { r.addSink(stages.Merge(r.addTwoSources())) }},
			{"MergeWeighted", 0, func(r R) {
				first, second := r.addTwoSources()
				r.addSink(stages.MergeWeighted([]S{first, second}, []int{3, 1}))
			}},
			{"Tee", 0, func(r R) {
				first, second := stages.Tee(r.addSource())
				r.addSink(first)
				stages.AckSink(second, func(context.Context, V) error { return nil })
			}},
			{"Route", keys, func(r R) {
				branches, rest := stages.Route(r.addSource(), r.getKey, []int{0})
				r.addSink(branches[0])
				r.addSink(rest)
			}},
			{"Via", 0, func(r R) {
				r.addSink(stream.Via(r.addSource(), func(_ context.Context, in <-chan stream.Item[V], out chan<- stream.Item[V]) error {
					for it := range in {
						out <- stream.Carry(it, it.Value)
					}
					return nil
				}))
			}},
		},
		"interceptors": {
			{"Empty", workers, withInterceptor(func(ctx context.Context, _ stream.Info, next func(context.Context) error) error { return next(ctx) })},
			{"OnError", workers, withInterceptor(stages.OnError(func(_ context.Context, _ stream.Info, err error) error { return err }))},
			{"Retry", workers, withInterceptor(stages.Retry(3, time.Second))},
			{"Timeout", workers, withInterceptor(stages.Timeout(time.Minute))},
			{"Breaker", workers, withInterceptor(stages.Breaker(5, time.Second))},
			{"Limiter", workers, withInterceptor(stages.NewLimiter(unlimitedRate, time.Second).Intercept)},
			{"DeadLetter", workers, withInterceptor(sqs.DeadLetter(server.Client(), "dead", 3))},
		},
	}
}

func incrementCount[T any](count int64, _ T) int64 { return count + 1 }

// countingWriter counts each byte as a completed item.
type countingWriter[Pad any] struct{ iteration *iteration[Pad] }

func (w countingWriter[Pad]) Write(data []byte) (int, error) {
	return len(data), w.iteration.recordCompleted(len(data))
}

func (countingWriter[Pad]) Close() error { return nil }

func newCountingSink[Pad any](r *iteration[Pad]) func(context.Context, value[Pad]) error {
	return func(context.Context, value[Pad]) error { return r.recordCompleted(1) }
}

// runWithSnapshots runs p while another goroutine takes a hundred snapshots a second.
func runWithSnapshots(b *testing.B, p *stream.Pipeline) {
	ctx, stop := context.WithCancel(b.Context())
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop()
	watcher.Go(func() {
		for tick := time.Tick(10 * time.Millisecond); ctx.Err() == nil; {
			select {
			case <-tick:
				p.Snapshot()
			case <-ctx.Done():
			}
		}
	})
	requireNoError(b, p.Run(ctx))
}
