package main

import (
	"sync"
	"time"
)

// These programs use buffered channels with no cancellation and no error handling, which is their fastest form.

// getChannelCapacity is at most the number of inputs, so that a short pipeline allocates no unused buffer.
func (t *localTask) getChannelCapacity() int { return min(channelCapacity, len(t.inputs)) }

// startChannelStage calls fn on workerCount goroutines, and closes the output when all have returned.
func (t *localTask) startChannelStage[T any](workerCount int, fn func(out chan<- T)) <-chan T {
	out := make(chan T, t.getChannelCapacity())
	go func() {
		defer close(out)
		var group sync.WaitGroup
		for range workerCount - 1 {
			group.Go(func() { fn(out) })
		}
		fn(out)
		group.Wait()
	}()
	return out
}

func (t *localTask) startChannelSource() <-chan int {
	return t.startChannelStage(1, func(out chan<- int) {
		for _, v := range t.inputs {
			out <- v
		}
	})
}

func (t *localTask) startChannelMap(in <-chan int, workerCount int, fn func(int) int) <-chan int {
	return t.startChannelStage(workerCount, func(out chan<- int) {
		for v := range in {
			out <- fn(v)
		}
	})
}

func runChannelSink[T any](values <-chan T, consume func(T)) error {
	for v := range values {
		consume(v)
	}
	return nil
}

func runChannelChain(t *localTask) error {
	transformed := t.startChannelMap(t.startChannelSource(), 1, t.transform)
	filtered := t.startChannelStage(1, func(out chan<- int) {
		for v := range transformed {
			if isEven(v) {
				out <- v
			}
		}
	})
	return runChannelSink(t.startChannelMap(filtered, 1, incrementValue), t.sink.addValue)
}

func runChannelBatch(t *localTask) error {
	in := t.startChannelSource()
	return runChannelSink(t.startChannelStage(1, func(out chan<- []int) {
		timer := time.NewTimer(batchTimeout)
		defer timer.Stop()
		for first := range in {
			batch := append(make([]int, 0, batchSize), first)
			timer.Reset(batchTimeout)
			for isOpen := true; isOpen && len(batch) < batchSize; {
				var v int
				select {
				case v, isOpen = <-in:
					if isOpen {
						batch = append(batch, v)
					}
				case <-timer.C:
					isOpen = false
				}
			}
			out <- batch
		}
	}), t.sink.addBatch)
}

func runChannelSerialMap(t *localTask) error {
	return runChannelSink(t.startChannelMap(t.startChannelSource(), 1, t.transform), t.sink.addValue)
}

func runChannelMap(t *localTask) error {
	return runChannelSink(t.startChannelMap(t.startChannelSource(), localWorkerCount, t.transform), t.sink.addValue)
}

// runChannelOrderedMap distributes the items to the workers round-robin, and collects the results in the same order.
func runChannelOrderedMap(t *localTask) error {
	var workerInputs [localWorkerCount]chan int
	var workerOutputs [localWorkerCount]<-chan int
	for i := range workerInputs {
		workerInputs[i] = make(chan int, t.getChannelCapacity())
		workerOutputs[i] = t.startChannelMap(workerInputs[i], 1, t.transform)
	}
	go func() {
		for i, v := range t.inputs {
			workerInputs[i%localWorkerCount] <- v
		}
		for _, in := range workerInputs {
			close(in)
		}
	}()
	for i := range t.inputs {
		t.sink.addValue(<-workerOutputs[i%localWorkerCount])
	}
	return nil
}
