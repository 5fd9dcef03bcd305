package sluice_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// One iteration builds and runs a whole pipeline, so ten items show the cost of starting and stopping, and many
// the cost of an item. Select cases by name, as in -bench 'Stages/GroupBy/items=many/value=8B'.
var largeItemCount = flag.Int("items", 1_000_000, "how many items the benchmarks' long runs have")

const unlimitedRate = 1_000_000_000 // per second, so that no item is delayed

type value[Pad any] struct {
	_  Pad
	ID int
}

// iteration is one run of a pipeline. Every case must complete each item exactly once.
type iteration[Pad any] struct {
	*stream.Pipeline
	items, keys    int
	workers        stream.Option
	completedCount atomic.Int64
}

type benchCase[Pad any] struct {
	name       string
	dimensions int
	build      func(*iteration[Pad]) // the pipeline is run afterwards, unless build sets it to nil
}

// The dimensions that a case varies, besides the item count and the item size.
const (
	workers = 1 << iota
	keys
)

func (r *iteration[Pad]) values(yield func(value[Pad]) bool) {
	for id := 0; id < r.items && yield(value[Pad]{ID: id}); id++ {
	}
}

func (r *iteration[Pad]) addSource() stream.Stream[value[Pad]] {
	return stream.FromSeq(r.Pipeline, r.values)
}
func (r *iteration[Pad]) getKey(v value[Pad]) int     { return v.ID % r.keys }
func (r *iteration[Pad]) recordCompleted(n int) error { r.completedCount.Add(int64(n)); return nil }

func (r *iteration[Pad]) addSink(s stream.Stream[value[Pad]], opts ...stream.Option) {
	stages.AckSink(s, newCountingSink(r), append(opts, r.workers)...)
}

func (r *iteration[Pad]) countBatch(_ context.Context, vs []value[Pad]) error {
	return r.recordCompleted(len(vs))
}
func (r *iteration[Pad]) addBatchSink(s stream.Stream[[]value[Pad]]) {
	stages.AckSink(s, r.countBatch, r.workers)
}

func (r *iteration[Pad]) addTwoSources() (a, b stream.Stream[value[Pad]]) {
	addSourceOfSize := func(n int) stream.Stream[value[Pad]] {
		return stream.FromSeq(r.Pipeline, (&iteration[Pad]{items: n}).values)
	}
	return addSourceOfSize(r.items / 2), addSourceOfSize(r.items - r.items/2)
}

func (r *iteration[Pad]) buildChain() {
	r.addSink(stages.Map(stages.Filter(stages.Map(r.addSource(), identity), acceptAll), identity))
}

// Receive implements stream.Source, with up to ten messages per response.
func (r *iteration[Pad]) Receive(context.Context) ([]stream.Delivery[value[Pad]], error) {
	if r.items == 0 {
		return nil, io.EOF
	}
	ds := make([]stream.Delivery[value[Pad]], min(r.items, 10))
	for i := range ds {
		ds[i].Settle = func(stream.Outcome) {}
	}
	r.items -= len(ds)
	return ds, nil
}

// submitConcurrently submits the items from up to 64 goroutines, as the handlers of a server would.
func (r *iteration[Pad]) submitConcurrently(b *testing.B, submitter *stream.Submitter[value[Pad]]) {
	const callerCount = 64
	var callers sync.WaitGroup
	for firstID := range min(callerCount, r.items) {
		callers.Go(func() {
			for id := firstID; id < r.items; id += callerCount {
				if err := submitter.Submit(b.Context(), value[Pad]{ID: id}); err != nil {
					b.Error(err)
				}
			}
		})
	}
	callers.Wait()
	submitter.Close()
}

func BenchmarkPipelines(b *testing.B)       { runBenchGroup(b, "pipelines") }
func BenchmarkSourcesAndExits(b *testing.B) { runBenchGroup(b, "ends") }
func BenchmarkStages(b *testing.B)          { runBenchGroup(b, "stages") }
func BenchmarkInterceptors(b *testing.B)    { runBenchGroup(b, "interceptors") }

func runBenchGroup(b *testing.B, group string) {
	for i, c := range listCases[struct{}](b)[group] {
		b.Run(c.name, func(b *testing.B) {
			for _, size := range []struct {
				name  string
				items int
			}{{"items=10", 10}, {"items=many", *largeItemCount}} {
				b.Run(size.name, func(b *testing.B) {
					b.Run("value=8B", func(b *testing.B) { benchDimensions[struct{}](b, group, i, size.items) })
					b.Run("value=256B", func(b *testing.B) { benchDimensions[[248]byte](b, group, i, size.items) })
				})
			}
		})
	}
}

func benchDimensions[Pad any](b *testing.B, group string, index, items int) {
	dimensions := listCases[Pad](b)[group][index].dimensions
	workerCounts, keyCounts := []int{1}, []int{1}
	if dimensions&workers != 0 {
		workerCounts = append(workerCounts, 8, 1000)
	}
	if dimensions&keys != 0 {
		keyCounts = append(keyCounts, max(*largeItemCount, 1_000_000))
	}
	for _, w := range workerCounts {
		for _, k := range keyCounts {
			b.Run(fmt.Sprintf("workers=%d/keys=%d", w, k), func(b *testing.B) {
				build := listCases[Pad](b)[group][index].build
				measurePerItem(b, items, func() int64 {
					r := &iteration[Pad]{Pipeline: stream.New(), items: items, keys: k, workers: stream.Workers(w)}
					if build(r); r.Pipeline != nil {
						requireNoError(b, r.Run(b.Context()))
					}
					return r.completedCount.Load()
				})
			})
		}
	}
}

// BenchmarkSQS includes the in-memory emulator's work and the queue's filling. The program in bench/ leaves them out.
func BenchmarkSQS(b *testing.B) {
	const messages = 10_000
	for _, name := range []string{"orders", "orders.fifo"} {
		for _, exit := range []string{"AckSink", "Sink"} {
			b.Run(name+"/"+exit, func(b *testing.B) {
				measurePerItem(b, messages, func() int64 {
					server := sqstest.New()
					server.SetHistory(false)
					in, out := server.CreateQueue(name, sqstest.QueueConfig{}), server.CreateQueue("out-"+name, sqstest.QueueConfig{})
					for id := range messages {
						in.Put(sqstest.Message{Body: fmt.Sprint(id), GroupID: fmt.Sprint(id % 200)})
					}
					p, client := stream.New(), server.Client()
					msgs := sqs.Source(p, client, name, sqs.AbandonPolls())
					if exit == "Sink" {
						forward := func(_ context.Context, m sqs.Message) (sqs.Outgoing, error) { return m.Forward(), nil }
						sqs.Sink(stages.Map(msgs, forward), client, out.Name())
					} else {
						stages.AckSink(stages.Map(msgs, sqs.JSON[int]), func(context.Context, int) error { return nil }, stream.Workers(64))
					}
					ctx, stop := context.WithCancel(b.Context())
					defer stop()
					go func() {
						defer stop()
						_ = in.WaitEmpty(ctx) // the count below tells whether it emptied
					}()
					requireNoError(b, p.Run(ctx))
					return int64(in.Stats().Deleted)
				})
			})
		}
	}
}

// measurePerItem times iterations that each return how many items they finished.
func measurePerItem(b *testing.B, items int, runIteration func() int64) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for b.Loop() {
		if actual := runIteration(); actual != int64(items) {
			b.Fatalf("%d of %d items finished", actual, items)
		}
	}
	runtime.ReadMemStats(&after)
	total := float64(b.N) * float64(items)
	b.ReportMetric(float64(b.Elapsed())/total, "ns/item")
	b.ReportMetric(float64(after.Mallocs-before.Mallocs)/total, "allocs/item")
}

func requireNoError(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
