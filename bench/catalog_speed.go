package main

import (
	"slices"
	"time"
)

const sameDecoder = " with sqs.JSON"

// useSameDecoder returns copies of sides that decode bodies with Sluice's decoder.
func useSameDecoder(sides []side) (copies []side) {
	for _, s := range sides {
		modify := s.modifyWorkload
		s.name += sameDecoder
		s.modifyWorkload = func(w *workload) {
			if w.UsesSQSJSON = true; modify != nil {
				modify(w)
			}
		}
		copies = append(copies, s)
	}
	return copies
}

func newSpeedSection() section {
	pinProcesses := func(w *workload) { w.IsPinned = true }
	parityWithSDK := []comparison{
		{throughput, bareSDK, requireAtLeast(1)}, {itemsPerCPUSecond, bareSDK, noTarget}, {requestsPerMessage, "", noTarget},
	}
	return section{
		name: "speed", title: "On one core", columns: sqsColumns,
		method: "The side is pinned to one core and the emulator to another (on other systems than Linux, only GOMAXPROCS is 1). " +
			"They use HTTPS with a round trip of 20 ms, and every body is 1 KiB of nested JSON records. " +
			"Sluice has the SDK's default client, sqs.JSON, and no option except Workers(64). " +
			"The peers have a large connection pool and decode with encoding/json, unless their name says otherwise. " +
			"The bare SDK is a number of parallel loops that receive, decode and delete, with no leases. " +
			"The time runs from the start to the last confirmed delete or send. " +
			"Where the emulator uses a whole core, it limits the rate, but not the items for each second of CPU.",
		scenarios: []scenario{{
			name: "deep backlog, one core", workload: newBacklog(40_000, pinProcesses), timeBudget: 100 * time.Second, isHeadline: true,
			sides: slices.Concat(
				newConsumerSides(64, 128), newGocloudSides(),
				useSameDecoder(newGocloudSides()), useSameDecoder(newLoopSides(bareSDK, "SDK minimal loop", 96)),
			),
			comparisons: []comparison{
				{itemsPerCPUSecond, gocloud, requireAtLeast(2.5)},
				{throughput, gocloud, requireAtLeast(2.2)},
				{itemsPerCPUSecond, gocloud + sameDecoder, requireAtLeast(2)},
				{itemsPerCPUSecond, bareSDK, requireAtLeast(1.6)},
				{itemsPerCPUSecond, bareSDK + sameDecoder, noTarget},
				{peakMemory, gocloud, requireAtMost(1)},
				{requestsPerMessage, "", requireAtMost(0.21)},
			},
		}, {
			// Opening the connections is a much smaller part of the CPU time here than in the scenario above.
			name: "long backlog, one core", workload: newBacklog(200_000, pinProcesses), timeBudget: 60 * time.Second,
			sides: slices.Concat(newConsumerSides(64, 128), newGocloudSides()),
			comparisons: []comparison{
				{itemsPerCPUSecond, gocloud, noTarget}, {throughput, gocloud, noTarget}, {itemsPerCPUSecond, bareSDK, noTarget},
			},
		}, {
			name: "producer", workload: newBacklog(30_000, pinProcesses, func(w *workload) { w.IsSendOnly = true }), timeBudget: 25 * time.Second,
			sides:       newProducerSides(),
			comparisons: []comparison{{cpuPerItem, manualBatches, requireAtMost(0.67)}, {throughput, manualBatches, noTarget}},
		}, {
			name: "150 ms round trip", workload: newBacklog(40_000, pinProcesses, func(w *workload) { w.RoundTrip = 150 * ms }), timeBudget: 28 * time.Second,
			sides: newConsumerSides(384, 768), comparisons: parityWithSDK,
		}, {
			name: "100 queues", workload: newBacklog(40_000, pinProcesses, func(w *workload) { w.QueueCount = 100 }), timeBudget: 24 * time.Second,
			sides: newConsumerSides(100, 200), comparisons: parityWithSDK,
		}},
	}
}

func newLocalSpeedSection() section {
	orderedMap := newLocalScenario("ordered Map with 8 workers", "ordered", 4_000_000, 13*time.Second,
		localPeer{"channels", 1, requireAtLeast(1)}, localPeer{"rill", slowPeerFactor, requireAtLeast(2.5)},
		localPeer{"conc", slowPeerFactor, requireAtLeast(1)}, localPeer{"conc/iter", 1, noTarget})
	orderedMap.isHeadline = true

	unevenJobs := newLocalScenario("ordered Map, jobs of 1 to 250 ms", "ordered", 1500, 8*time.Second,
		localPeer{"channels", 1, requireAtLeast(1)}, localPeer{"rill", 1, noTarget})
	unevenJobs.workload.JobDuration, unevenJobs.workload.HasUnevenJobs = ms, true
	unevenJobs.sides = append(unevenJobs.sides, side{name: "unordered Map", program: "map/" + sluiceName})
	unevenJobs.comparisons = append(unevenJobs.comparisons, comparison{throughput, "unordered Map", noTarget})

	return section{
		name: "speed-local", title: "At the channel boundaries", columns: localColumns, method: localMethod,
		scenarios: []scenario{
			newLocalScenario("a channel stage through Via", "via", 2_000_000, 9*time.Second,
				localPeer{"rill", 1, requireAtLeast(1.5)}, localPeer{"rill, buffered stage", 1, noTarget}, localPeer{"channels", 1, noTarget}),
			newLocalScenario("Map, then ToChan with Done", "to channel", 1_500_000, 7*time.Second,
				localPeer{"rill", 1, requireAtLeast(2)}, localPeer{"channels", 1, noTarget}),
			newLocalScenario("FromChan and Map", "from channel", 3_000_000, 7*time.Second,
				localPeer{"rill", slowPeerFactor, requireAtLeast(3)}, localPeer{"channels", 1, noTarget}),
			orderedMap,
			unevenJobs,
			newTenItemScenario("Map, Filter, Map, sink", "chain", localPeer{"rill", 1, requireAtLeast(0.67)}, localPeer{"channels", 1, noTarget}),
		},
	}
}
