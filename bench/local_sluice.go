package main

import (
	"context"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func newSluiceCallback(fn func(int) int) func(context.Context, int) (int, error) {
	return func(_ context.Context, v int) (int, error) { return fn(v), nil }
}

func runSluiceSink[T any](p *stream.Pipeline, values stream.Stream[T], consume func(T)) error {
	stages.AckSink(values, func(_ context.Context, v T) error { consume(v); return nil })
	return p.Run(context.Background())
}

func runSluiceChain(t *localTask) error {
	p := stream.New()
	values := stages.Filter(stages.Map(stream.FromSlice(p, t.inputs), newSluiceCallback(t.transform)), isEven)
	return runSluiceSink(p, stages.Map(values, newSluiceCallback(incrementValue)), t.sink.addValue)
}

func runSluiceBatch(t *localTask) error {
	p := stream.New()
	return runSluiceSink(p, stages.Batch(stream.FromSlice(p, t.inputs), batchSize, batchTimeout), t.sink.addBatch)
}

func runSluiceMap(t *localTask) error {
	p := stream.New()
	values := stages.Map(stream.FromSlice(p, t.inputs), newSluiceCallback(t.transform), stream.Workers(localWorkerCount))
	return runSluiceSink(p, values, t.sink.addValue)
}

func runSluiceOrderedMap(t *localTask) error {
	p := stream.New()
	values := ordering.Map(stream.FromSlice(p, t.inputs), newSluiceCallback(t.transform), stream.Workers(localWorkerCount))
	return runSluiceSink(p, values, t.sink.addValue)
}

func runSluiceVia(t *localTask) error {
	p := stream.New()
	values := stream.Via(stream.FromSlice(p, t.inputs), func(_ context.Context, in <-chan stream.Item[int], out chan<- stream.Item[int]) error {
		for item := range in {
			out <- stream.Carry(item, t.transform(item.Value))
		}
		return nil
	})
	return runSluiceSink(p, values, t.sink.addValue)
}

func runSluiceToChan(t *localTask) error {
	p := stream.New()
	items := stream.ToChan(stages.Map(stream.FromSlice(p, t.inputs), newSluiceCallback(t.transform)))
	done := make(chan error, 1)
	go func() { done <- p.Run(context.Background()) }()
	for item := range items {
		t.sink.addValue(item.Value)
		item.Done(nil)
	}
	return <-done
}

func runSluiceFromChan(t *localTask) error {
	p := stream.New()
	return runSluiceSink(p, stages.Map(stream.FromChan(p, t.startChannelSource()), newSluiceCallback(t.transform)), t.sink.addValue)
}
