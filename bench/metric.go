package main

import "slices"

// A metric is a measured quantity. Its value is its heading in the tables.
type metric string

const (
	itemCount          metric = "items"
	elapsedSeconds     metric = "seconds"
	throughput         metric = "items a second"
	itemsPerCPUSecond  metric = "items a CPU second"
	cpuPerItem         metric = "CPU µs an item"
	allocsPerItem      metric = "allocations an item"
	peakMemory         metric = "peak MiB"
	coresUsed          metric = "cores used"
	emulatorCoresUsed  metric = "emulator cores used"
	requestsPerMessage metric = "requests a message"
	connectionCount    metric = "connections"
	workerUtilization  metric = "worker utilization"
	responseLatency    metric = "median ms from response to handler"
	deliveryLatency    metric = "median ms from send to handler"
	minConsumerShare   metric = "smallest consumer's fraction of an even split"
	durationOverIdeal  metric = "time as a multiple of the ideal"
	quotaUtilization   metric = "fraction of the quota"
	throttledFraction  metric = "fraction of calls throttled"
	shutdownSeconds    metric = "seconds from SIGTERM to exit"
	inFlightCount      metric = "messages left in flight"
	undeletedCount     metric = "messages handled but not deleted"
	duplicateCount     metric = "messages handled again"
	failedSendCount    metric = "failed sends"
	deadLetterCount    metric = "messages dead-lettered"
	unstartedDeadCount metric = "messages dead-lettered and never started"
)

// isHigherBetter is defined for the metrics that are compared between sides.
func (m metric) isHigherBetter() bool { return m == throughput || m == itemsPerCPUSecond }

// aggregateValues returns the median of the trials' values, or the maximum where one bad trial matters.
func (m metric) aggregateValues(values []float64) float64 {
	switch m {
	case peakMemory, shutdownSeconds, inFlightCount, undeletedCount, duplicateCount, failedSendCount, unstartedDeadCount:
		return slices.Max(values)
	}
	return computeMedian(values)
}

// measurements are the metrics of one trial.
type measurements map[metric]float64

// computeMedian sorts values in place.
func computeMedian(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}
