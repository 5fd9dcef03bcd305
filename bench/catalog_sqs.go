package main

import (
	"slices"
	"time"
)

func newReceiveSection() section {
	return section{
		name: "sqs", title: "Receiving", columns: sqsColumns,
		method: "The side and the emulator share all cores. They use HTTPS with a round trip of 20 ms, and every body is 1 KiB of nested JSON records. " +
			"Sluice has the SDK's default client and no option except Workers and, where messages fail, Redeliver(Immediately()). " +
			"The bare SDK is a number of parallel loops that receive, decode and delete, with a large connection pool. " +
			"The typical loop is seven loops that each receive ten messages, handle them concurrently and delete them. " +
			"With full deletes gocloud waits for ten deletes, which on a real queue would leave the last messages undeleted. " +
			"The time runs from the start to the last confirmed delete. Every message was handled once, and on a FIFO queue in order.",
		scenarios: []scenario{{
			name: "deep backlog, shared cores", workload: newBacklog(40_000), timeBudget: 48 * time.Second, isHeadline: true,
			sides: slices.Concat(newConsumerSides(64, 128), newGocloudSides(), []side{
				{name: "gocloud, full deletes", program: "gocloud full deletes"},
				{name: "gocloud, defaults", program: "gocloud default", sizeFactor: 0.2},
				{name: "typical loop", program: "SDK typical loop", sizeFactor: 0.06, modifyWorkload: func(w *workload) { w.WorkerCount = 7 }},
			}),
			comparisons: []comparison{
				{throughput, "typical loop", requireAtLeast(10)}, {throughput, "gocloud, defaults", requireAtLeast(3.5)},
				{throughput, gocloud, requireAtLeast(1.3)}, {throughput, "gocloud, full deletes", noTarget},
				{throughput, bareSDK, requireAtLeast(0.85)}, {cpuPerItem, bareSDK, noTarget}, {requestsPerMessage, "", requireAtMost(0.21)},
			},
		}, {
			name: "500 tenants", workload: newBacklog(40_000), timeBudget: 20 * time.Second,
			sides:       []side{sluiceConsumer, {name: "with FairBy", program: "sluice FairBy"}},
			comparisons: []comparison{{throughput, "with FairBy", requireAtMost(1.11)}},
		}, {
			name: "uneven jobs of 2 to 500 ms", sides: []side{sluiceConsumer}, timeBudget: 8 * time.Second,
			workload:    newBacklog(16_000, func(w *workload) { w.JobDuration, w.HasUnevenJobs = 2*ms, true }),
			comparisons: []comparison{{workerUtilization, "", requireAtLeast(0.9)}, {requestsPerMessage, "", requireAtMost(0.22)}},
		}, {
			name: "FIFO, 1,000 groups, 256 workers", timeBudget: 15 * time.Second,
			workload: newBacklog(30_000, func(w *workload) { w.GroupCount, w.WorkerCount = 1000, 256 }),
			sides: []side{
				sluiceConsumer, {name: "standard queue", program: sluiceConsumer.program, modifyWorkload: func(w *workload) { w.GroupCount = 0 }},
			},
			comparisons: []comparison{{throughput, "standard queue", requireAtLeast(0.75)}, {requestsPerMessage, "", requireAtMost(0.22)}},
		}, {
			name: "FIFO, 200 groups, 1% fail once", sides: []side{sluiceConsumer}, timeBudget: 6 * time.Second,
			workload:    newBacklog(20_000, func(w *workload) { w.GroupCount, w.FailOneIn = 200, 100 }),
			comparisons: []comparison{{requestsPerMessage, "", requireAtMost(0.3)}},
		}, {
			name: "six stages, FIFO, 4 groups, Batch(100, 1 s)", sides: []side{{name: sluiceName, program: "sluice six stages"}}, timeBudget: 4 * time.Second,
			workload:    newBacklog(1600, func(w *workload) { w.GroupCount, w.WorkerCount = 4, 16 }),
			comparisons: []comparison{{throughput, "", requireAtLeast(200)}},
		}, {
			name: "one message on an idle queue", sides: newConsumerSides(2), timeBudget: 5 * time.Second,
			workload:    newBacklog(20, func(w *workload) { w.BurstSize, w.BurstInterval = 1, 100*ms }),
			comparisons: []comparison{{responseLatency, "", requireAtMost(1)}, {responseLatency, bareSDK, noTarget}},
		}, {
			name: "SIGTERM under load", sides: []side{sluiceConsumer}, timeBudget: 4 * time.Second,
			workload: newBacklog(20_000, func(w *workload) { w.JobDuration, w.ReceivesSIGTERM = 10*ms, true }),
			comparisons: []comparison{
				{shutdownSeconds, "", requireAtMost(3)}, {inFlightCount, "", requireAtMost(0)}, {undeletedCount, "", requireAtMost(0)},
			},
		}, {
			name: "four processes, 100 ms jobs", timeBudget: 6 * time.Second,
			workload: newBacklog(800, func(w *workload) { w.JobDuration, w.WorkerCount, w.ConsumerCount = 100*ms, 8, 4 }),
			sides: []side{
				sluiceConsumer,
				{name: "one process", program: sluiceConsumer.program, sizeFactor: 0.25, modifyWorkload: func(w *workload) { w.ConsumerCount = 1 }},
			},
			comparisons: []comparison{{throughput, "one process", requireAtLeast(3.5)}, {minConsumerShare, "", requireAtLeast(0.85)}},
		}, {
			name: "500 KB bodies, 1,600 workers", sides: []side{sluiceConsumer}, timeBudget: 10 * time.Second,
			workload:    newBacklog(1600, func(w *workload) { w.BodySize, w.WorkerCount, w.JobDuration = 500_000, 1600, time.Second }),
			comparisons: []comparison{{peakMemory, "", requireAtMost(600)}},
		}},
	}
}

func newSendSection() section {
	newSendWorkload := func(messageCount, goroutineCount int) workload {
		return newBacklog(messageCount, func(w *workload) { w.IsSendOnly, w.WorkerCount = true, goroutineCount })
	}
	return section{
		name: "send", title: "Sending", columns: sqsColumns,
		method: "The side and the emulator share all cores, and the time runs to the last confirmed send. " +
			"Sluice has the SDK's default client, and every peer has a large connection pool. " +
			"A send to gocloud's topic blocks, so it is called on 2,000 goroutines.",
		scenarios: []scenario{{
			name: "256 goroutines, one message a call", workload: newSendWorkload(18_000, 256), timeBudget: 12 * time.Second,
			sides:       []side{{name: sluiceName, program: "sluice Send"}, {name: "SendMessage", program: "SDK SendMessage", sizeFactor: 0.5}},
			comparisons: []comparison{{requestsPerMessage, "", requireAtMost(0.11)}, {cpuPerItem, "SendMessage", requireAtMost(0.25)}},
		}, {
			name: "SendAsync on one goroutine", workload: newSendWorkload(30_000, 2000), timeBudget: 20 * time.Second, isHeadline: true,
			sides:       append(newProducerSides(), side{name: gocloud, program: "gocloud Send"}),
			comparisons: []comparison{{throughput, manualBatches, requireAtLeast(0.85)}, {throughput, gocloud, noTarget}},
		}, {
			name: "relay from queue to queue", sides: []side{{name: sluiceName, program: "sluice relay"}}, timeBudget: 6 * time.Second,
			workload:    newBacklog(20_000, func(w *workload) { w.IsRelay, w.UsesSQSJSON = true, true }),
			comparisons: []comparison{{requestsPerMessage, "", requireAtMost(0.32)}},
		}},
	}
}

func newVariantSection() section {
	newVariant := func(name string, w workload, timeBudget time.Duration, loopCounts ...int) scenario {
		comparisons := []comparison{{throughput, bareSDK, noTarget}, {cpuPerItem, bareSDK, noTarget}}
		if w.BurstSize > 0 {
			comparisons = []comparison{
				{deliveryLatency, "", noTarget}, {deliveryLatency, bareSDK, requireAtMost(1.25)}, {requestsPerMessage, bareSDK, requireAtMost(1)},
			}
		}
		return scenario{
			name: name, workload: w, timeBudget: timeBudget, sides: newConsumerSides(loopCounts...),
			comparisons: append(comparisons, comparison{requestsPerMessage, "", noTarget}),
		}
	}
	setBodySize := func(size int) func(*workload) { return func(w *workload) { w.BodySize = size } }
	setBursts := func(size int, interval time.Duration) func(*workload) {
		return func(w *workload) { w.BurstSize, w.BurstInterval = size, interval }
	}
	return section{
		name: "variants", title: "Other workloads", columns: sqsColumns,
		method: "Each scenario changes one parameter of the deep backlog on shared cores. " +
			"A body of more than 1 KiB has the same records and a long string.",
		scenarios: []scenario{
			newVariant("100 B bodies", newBacklog(50_000, setBodySize(100)), 13*time.Second, 128, 256),
			newVariant("16 KiB bodies", newBacklog(6000, setBodySize(16*kib)), 11*time.Second, 32, 64),
			newVariant("256 KiB bodies", newBacklog(400, setBodySize(256*kib)), 10*time.Second, 4, 16),
			newVariant("1 MiB bodies", newBacklog(120, setBodySize(mib)), 8*time.Second, 4),
			newVariant("2 ms round trip", newBacklog(30_000, func(w *workload) { w.RoundTrip = 2 * ms }), 13*time.Second, 16, 64),
			newVariant("100 messages a second", newBacklog(200, setBursts(1, 10*ms)), 5*time.Second, 8),
			newVariant("bursts of 2,000", newBacklog(8000, setBursts(2000, 600*ms)), 6*time.Second, 128),
			newVariant("backlog of 6,000", newBacklog(6000), 5*time.Second, 64),
			{
				name: "1% of calls and entries fail", sides: []side{sluiceConsumer}, timeBudget: 5 * time.Second,
				workload:    newBacklog(30_000, func(w *workload) { w.FaultRate = 0.01 }),
				comparisons: []comparison{{throughput, "", noTarget}, {requestsPerMessage, "", noTarget}, {duplicateCount, "", noTarget}},
			},
		},
	}
}
