package engine

import (
	"sync"
	"sync/atomic"
)

// stageDemand is the state that the estimators of all sources before one stage share. Each operation takes constant time,
// however many sources there are.
type stageDemand struct {
	initOnce sync.Once
	monitor  *Monitor // nil unless the stage has a callback
	// inputByWriter and totalWeight are set only in a stage that has [Hints.InputWeights].
	inputByWriter map[*Stage][]*mergeInput
	totalWeight   int

	backloggedWeight atomic.Int64 // of the inputs whose backloggedCount is positive
	startedCount     atomic.Int64 // of the sources before the stage that are in stateAllStarted

	mu          sync.Mutex
	subscribers map[*Source]struct{} // notified whenever a worker of the stage becomes idle
}

// sourceState says how a source competes for the demand of a merge.
type sourceState int

const (
	stateEmpty      sourceState = iota // it has no unsettled message
	stateAllStarted                    // it has some, and none waits
	stateBacklogged                    // some wait
)

// mergeInput is one input of a stage that merges streams.
type mergeInput struct {
	weight          int
	backloggedCount atomic.Int64 // of the sources before this input that are in stateBacklogged
}

func getStageDemand(stage *Stage) *stageDemand {
	d := &stage.demand
	d.initOnce.Do(func() {
		// Other stages are not monitored: a batch stage is woken by the source's flow state, and would notify it in turn.
		if stage.Hints.HasCallback {
			d.subscribers = map[*Source]struct{}{}
			d.monitor = newMonitor([]*Stage{stage}, d.notifySubscribers, true)
		}
		if len(stage.Hints.InputWeights) == len(stage.inputs) {
			d.inputByWriter = map[*Stage][]*mergeInput{}
			for i, weight := range stage.Hints.InputWeights {
				writer, _ := stage.inputs[i].getEnds()
				d.inputByWriter[writer] = append(d.inputByWriter[writer], &mergeInput{weight: weight})
				d.totalWeight += weight
			}
		}
	})
	return d
}

func (d *stageDemand) setSubscribed(source *Source, isSubscribed bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if isSubscribed {
		d.subscribers[source] = struct{}{}
	} else {
		delete(d.subscribers, source)
	}
	d.monitor.isEnabled.Store(len(d.subscribers) > 0)
}

func (d *stageDemand) notifySubscribers() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for source := range d.subscribers {
		source.Notify()
	}
}

// addSource counts a source before inputs that enters (+1) or leaves (-1) state.
func (d *stageDemand) addSource(inputs []*mergeInput, state sourceState, delta int64) {
	switch state {
	case stateEmpty:
	case stateAllStarted:
		d.startedCount.Add(delta)
	case stateBacklogged:
		for _, input := range inputs {
			if count := input.backloggedCount.Add(delta); count == 0 || count == 1 && delta > 0 {
				d.backloggedWeight.Add(delta * int64(input.weight))
			}
		}
	}
}

// computeShares returns the fractions of the stage's startable count and of its reserve that belong to a source before inputs.
//
// An empty source competes with all inputs, because all of their open polls can return at once. Any other competes only with the
// backlogged ones, so that idle inputs do not slow it. The sources whose messages have all started may be about to become
// backlogged together, so they divide the reserve further.
func (d *stageDemand) computeShares(inputs []*mergeInput, state sourceState) (startableShare, reserveShare float64) {
	ownWeight, competingWeight, startedCount := 0, int(d.backloggedWeight.Load()), d.startedCount.Load()
	for _, input := range inputs {
		if ownWeight += input.weight; input.backloggedCount.Load() == 0 {
			competingWeight += input.weight
		}
	}
	minShare := float64(ownWeight) / float64(d.totalWeight)
	if state == stateEmpty {
		return minShare, minShare
	}
	if state == stateAllStarted {
		startedCount--
	}
	share := float64(ownWeight) / float64(max(competingWeight, ownWeight))
	return share, max(minShare, share/float64(max(startedCount, 1)))
}
