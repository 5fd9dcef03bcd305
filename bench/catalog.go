package main

import (
	"fmt"
	"time"
)

const (
	ms  = time.Millisecond
	kib = 1 << 10
	mib = 1 << 20

	bareSDK       = "bare SDK"
	manualBatches = "SendMessageBatch"
	gocloud       = "gocloud"
)

var (
	sluiceConsumer = side{name: sluiceName, program: "sluice consumer"}
	sqsColumns     = []metric{
		itemCount, throughput, cpuPerItem, allocsPerItem, requestsPerMessage, connectionCount, peakMemory, coresUsed, emulatorCoresUsed,
	}
)

// newBacklog returns the default SQS workload, after calling each modifier on it.
func newBacklog(messageCount int, modifiers ...func(*workload)) workload {
	w := workload{ItemCount: messageCount, BodySize: kib, RoundTrip: 20 * ms, WorkerCount: 64}
	for _, modify := range modifiers {
		modify(&w)
	}
	return w
}

// newLoopSides returns one configuration of a hand-written program for each number of loops.
func newLoopSides(name, program string, loopCounts ...int) (sides []side) {
	for _, count := range loopCounts {
		sides = append(sides, side{
			name: name, program: program, configuration: fmt.Sprint(count, " loops"),
			modifyWorkload: func(w *workload) { w.WorkerCount = count },
		})
	}
	return sides
}

// newConsumerSides returns Sluice's consumer and the bare SDK with each number of loops.
func newConsumerSides(loopCounts ...int) []side {
	return append([]side{sluiceConsumer}, newLoopSides(bareSDK, "SDK minimal loop", loopCounts...)...)
}

// newProducerSides returns Sluice's asynchronous producer and loops that call SendMessageBatch with ten entries.
func newProducerSides() []side {
	return append([]side{{name: sluiceName, program: "sluice SendAsync"}}, newLoopSides(manualBatches, "SDK SendMessageBatch", 64, 128)...)
}

// newGocloudSides returns gocloud with a large connection pool. A limit on its requests makes its delete batches fuller.
func newGocloudSides() []side {
	return []side{
		{name: gocloud, configuration: "large pool", program: "gocloud large pool"},
		{name: gocloud, configuration: "large pool, 32 requests", program: "gocloud large pool", modifyWorkload: func(w *workload) { w.MaxRequests = 32 }},
	}
}
