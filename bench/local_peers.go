package main

import (
	"sync"

	"github.com/destel/rill"
	"github.com/samber/ro"
	"github.com/sourcegraph/conc/iter"
	"github.com/sourcegraph/conc/pool"
	concstream "github.com/sourcegraph/conc/stream"
)

func newRillCallback[T any](fn func(int) T) func(int) (T, error) {
	return func(v int) (T, error) { return fn(v), nil }
}

func runRillSink[T any](values rill.Stream[T], consume func(T)) error {
	return rill.ForEach(values, 1, func(v T) error { consume(v); return nil })
}

func runRillChain(t *localTask) error {
	values := rill.Map(rill.FromSlice(t.inputs, nil), 1, newRillCallback(t.transform))
	values = rill.Filter(values, 1, newRillCallback(isEven))
	return runRillSink(rill.Map(values, 1, newRillCallback(incrementValue)), t.sink.addValue)
}

func runRillBatch(t *localTask) error {
	return runRillSink(rill.Batch(rill.FromSlice(t.inputs, nil), batchSize, batchTimeout), t.sink.addBatch)
}

func runRillMap(t *localTask) error {
	return runRillSink(rill.Map(rill.FromSlice(t.inputs, nil), localWorkerCount, newRillCallback(t.transform)), t.sink.addValue)
}

func runRillOrderedMap(t *localTask) error {
	return runRillSink(rill.OrderedMap(rill.FromSlice(t.inputs, nil), localWorkerCount, newRillCallback(t.transform)), t.sink.addValue)
}

// newRillUserStage returns a program with a hand-written stage whose output channel has the given capacity.
func newRillUserStage(capacity int) func(*localTask) error {
	return func(t *localTask) error {
		in, out := rill.FromSlice(t.inputs, nil), make(chan rill.Try[int], capacity)
		go func() {
			defer close(out)
			for item := range in {
				out <- rill.Try[int]{Value: t.transform(item.Value), Error: item.Error}
			}
		}()
		return runRillSink(out, t.sink.addValue)
	}
}

func runRillRange(t *localTask) error {
	for item := range rill.Map(rill.FromSlice(t.inputs, nil), 1, newRillCallback(t.transform)) {
		if item.Error != nil {
			return item.Error
		}
		t.sink.addValue(item.Value)
	}
	return nil
}

func runRillFromChan(t *localTask) error {
	return runRillSink(rill.Map(rill.FromChan(t.startChannelSource(), nil), 1, newRillCallback(t.transform)), t.sink.addValue)
}

func runRoSink[T any](values ro.Observable[T], consume func(T)) (err error) {
	values.Subscribe(ro.NewObserver(consume, func(cause error) { err = cause }, func() {})).Wait()
	return err
}

func runRoChain(t *localTask) error {
	return runRoSink(ro.Pipe3(ro.FromSlice(t.inputs), ro.Map(t.transform), ro.Filter(isEven), ro.Map(incrementValue)), t.sink.addValue)
}

func runRoBatch(t *localTask) error {
	return runRoSink(ro.Pipe1(ro.FromSlice(t.inputs), ro.BufferWithTimeOrCount[int](batchSize, batchTimeout)), func(batch []int) {
		if len(batch) > 0 { // ro emits its buffer on completion, even if that is empty
			t.sink.addBatch(batch)
		}
	})
}

func runConcMap(t *localTask) error {
	var mu sync.Mutex
	workers := pool.New().WithMaxGoroutines(localWorkerCount)
	for _, v := range t.inputs {
		workers.Go(func() {
			v := t.transform(v)
			mu.Lock()
			defer mu.Unlock()
			t.sink.addValue(v)
		})
	}
	workers.Wait()
	return nil
}

func runConcOrderedMap(t *localTask) error {
	workers := concstream.New().WithMaxGoroutines(localWorkerCount)
	for _, v := range t.inputs {
		workers.Go(func() concstream.Callback {
			v := t.transform(v)
			return func() { t.sink.addValue(v) }
		})
	}
	workers.Wait()
	return nil
}

func runConcIter(t *localTask) error {
	t.sink.addValues(iter.Mapper[int, int]{MaxGoroutines: localWorkerCount}.Map(t.inputs, func(v *int) int { return t.transform(*v) }))
	return nil
}
