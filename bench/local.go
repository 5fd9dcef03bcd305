package main

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	localWorkerCount = 8
	batchSize        = 100
	channelCapacity  = 1024
	// Every side's batches have a timer, as those of a stream must. It never expires in a trial.
	batchTimeout = time.Minute
)

// A localTask is the argument of a local program.
type localTask struct {
	inputs    []int
	transform func(int) int // the callback of the first Map
	// The sink is written for every item. The padding keeps it off the cache line from which workers read transform.
	_    [128]byte
	sink checksumSink
}

// A localJob is a computation that needs no broker, and its implementations.
type localJob struct {
	computeExpected func(*localTask)
	isOrdered       bool
	implementations map[string]func(*localTask) error
}

var localJobs = map[string]localJob{
	"chain": {computeChain, true, map[string]func(*localTask) error{
		sluiceName: runSluiceChain, "rill": runRillChain, "ro": runRoChain, "channels": runChannelChain,
	}},
	"batch": {computeBatches, true, map[string]func(*localTask) error{
		sluiceName: runSluiceBatch, "rill": runRillBatch, "ro": runRoBatch, "channels": runChannelBatch,
	}},
	"map": {computeMap, false, map[string]func(*localTask) error{
		sluiceName: runSluiceMap, "rill": runRillMap, "conc": runConcMap, "channels": runChannelMap,
	}},
	"ordered": {computeMap, true, map[string]func(*localTask) error{
		sluiceName: runSluiceOrderedMap, "rill": runRillOrderedMap, "conc": runConcOrderedMap, "conc/iter": runConcIter,
		"channels": runChannelOrderedMap,
	}},
	"via": {computeMap, true, map[string]func(*localTask) error{
		sluiceName: runSluiceVia, "rill": newRillUserStage(0), "rill, buffered stage": newRillUserStage(channelCapacity),
		"channels": runChannelSerialMap,
	}},
	"to channel": {computeMap, true, map[string]func(*localTask) error{
		sluiceName: runSluiceToChan, "rill": runRillRange, "channels": runChannelSerialMap,
	}},
	"from channel": {computeMap, true, map[string]func(*localTask) error{
		sluiceName: runSluiceFromChan, "rill": runRillFromChan, "channels": runChannelSerialMap,
	}},
}

func tripleValue(v int) int    { return 3 * v }
func isEven(v int) bool        { return v%2 == 0 }
func incrementValue(v int) int { return v + 1 }

// A checksumSink hashes values from one goroutine at a time. Only sequenceHash depends on their order.
type checksumSink struct{ count, sum, sequenceHash int }

func (s *checksumSink) addValue(v int) {
	s.count, s.sum, s.sequenceHash = s.count+1, s.sum+v, 31*s.sequenceHash+v
}

func (s *checksumSink) addValues(values []int) {
	for _, v := range values {
		s.addValue(v)
	}
}

// addBatch also hashes the batch's length, so that different batch boundaries give a different result.
func (s *checksumSink) addBatch(batch []int) {
	s.addValue(len(batch))
	s.addValues(batch)
}

func computeChain(t *localTask) {
	for _, v := range t.inputs {
		if v = t.transform(v); isEven(v) {
			t.sink.addValue(incrementValue(v))
		}
	}
}

func computeBatches(t *localTask) {
	for batch := range slices.Chunk(t.inputs, batchSize) {
		t.sink.addBatch(batch)
	}
}

func computeMap(t *localTask) {
	for _, v := range t.inputs {
		t.sink.addValue(t.transform(v))
	}
}

// runLocalProgram runs the program "job/implementation" and compares each run's result with that of a plain loop.
func runLocalProgram(t trial) (report sideReport, err error) {
	w := t.Workload
	jobName, implementationName, _ := strings.Cut(t.Program, "/")
	job := localJobs[jobName]
	implementation, ok := job.implementations[implementationName]
	if !ok {
		return report, fmt.Errorf("unknown program %q", t.Program)
	}
	inputs := make([]int, w.ItemCount)
	for i := range inputs {
		inputs[i] = i
	}
	expected := localTask{inputs: inputs, transform: tripleValue}
	job.computeExpected(&expected)

	transform := tripleValue
	if w.JobDuration > 0 {
		transform = func(v int) int {
			time.Sleep(w.getJobDuration(v))
			return tripleValue(v)
		}
	}
	report.resourceUsage, err = measureUsage(t.ProfilePrefix, func() error {
		for range w.RunCount {
			actual := localTask{inputs: inputs, transform: transform}
			if err := implementation(&actual); err != nil {
				return err
			}
			if !job.isOrdered {
				actual.sink.sequenceHash = expected.sink.sequenceHash
			}
			if actual.sink != expected.sink {
				return fmt.Errorf("the result is %+v, expected %+v", actual.sink, expected.sink)
			}
		}
		return nil
	})
	return report, err
}
