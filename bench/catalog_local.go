package main

import "time"

// slowPeerFactor is the fraction of the items that a slow peer processes.
const slowPeerFactor = 0.2

const localMethod = "Integers from a slice pass through trivial callbacks, so the values are the libraries' own cost. " +
	"The process may use every core, and slow peers get a fifth of the items. With ten items, each run builds a new pipeline. " +
	"The channels are buffered and have no cancellation or error handling; for an ordered Map they distribute the items round-robin. " +
	"A hand-written stage on rill has an unbuffered output, as those of rill have, unless its name says otherwise. " +
	"ro runs its operators on the caller's goroutine, and conc/iter needs the whole input and output in memory. " +
	"Every result is compared with that of a plain loop."

var localColumns = []metric{itemCount, throughput, cpuPerItem, allocsPerItem, peakMemory}

// A localPeer is an implementation of a localJob, with the target for the ratio of Sluice's throughput to its own.
type localPeer struct {
	name       string
	sizeFactor float64
	target     target
}

func newLocalScenario(name, job string, count int, timeBudget time.Duration, peers ...localPeer) scenario {
	sc := scenario{
		name: name, workload: workload{ItemCount: count}, timeBudget: timeBudget,
		sides: []side{{name: sluiceName, program: job + "/" + sluiceName}},
	}
	for _, peer := range peers {
		sc.sides = append(sc.sides, side{name: peer.name, program: job + "/" + peer.name, sizeFactor: peer.sizeFactor})
		sc.comparisons = append(sc.comparisons, comparison{throughput, peer.name, peer.target})
	}
	return sc
}

func newTenItemScenario(name, job string, peers ...localPeer) scenario {
	sc := newLocalScenario(name+", ten items", job, 10, 3*time.Second, peers...)
	sc.workload.RunCount = 10_000
	return sc
}

func newLocalSection() section {
	newHeadline := func(name, job string, allocsTarget target, peers ...localPeer) scenario {
		sc := newLocalScenario(name, job, 4_000_000, 10*time.Second, peers...)
		sc.comparisons, sc.isHeadline = append(sc.comparisons, comparison{allocsPerItem, "", allocsTarget}), true
		return sc
	}
	// Building a pipeline allocates, so the target is a value that rounds to zero.
	noAllocs := requireAtMost(0.005)
	ro, channels := localPeer{"ro", 1, requireAtLeast(1)}, localPeer{"channels", 1, requireAtLeast(1)}
	tenItemPeers := []localPeer{{"rill", 1, noTarget}, {"channels", 1, noTarget}}
	return section{
		name: "local", title: "In process", columns: localColumns, method: localMethod,
		scenarios: []scenario{
			newHeadline("Map, Filter, Map, sink", "chain", noAllocs, localPeer{"rill", slowPeerFactor, requireAtLeast(8)}, ro, channels),
			newHeadline("Batch of 100", "batch", noTarget, localPeer{"rill", 1, requireAtLeast(8)}, ro, channels),
			newHeadline("Map with 8 workers", "map", noAllocs,
				localPeer{"rill", slowPeerFactor, requireAtLeast(3)}, localPeer{"conc", slowPeerFactor, requireAtLeast(1)}, channels),
			newTenItemScenario("Batch of 100", "batch", tenItemPeers...),
			newTenItemScenario("Map with 8 workers", "map", tenItemPeers...),
			newTenItemScenario("ordered Map with 8 workers", "ordered", tenItemPeers...),
		},
	}
}
