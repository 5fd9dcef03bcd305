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

	mu          sync.Mutex
	subscribers map[*Source]struct{} // notified whenever a worker of the stage becomes idle
}

// mergeInput is one input of a stage that merges streams.
type mergeInput struct {
	weight          int
	backloggedCount atomic.Int64 // of the sources before this input that have waiting messages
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

// addBacklogged counts a source before inputs that starts (+1) or stops (-1) having waiting messages.
func (d *stageDemand) addBacklogged(inputs []*mergeInput, delta int64) {
	for _, input := range inputs {
		if count := input.backloggedCount.Add(delta); count == 0 || count == 1 && delta > 0 {
			d.backloggedWeight.Add(delta * int64(input.weight))
		}
	}
}

// computeShare returns the fraction of the stage's demand that belongs to a source before inputs.
//
// A source with unsettled messages competes only with the inputs that have a backlog, so idle inputs do not slow it. Any other
// competes with all inputs, because all of their open polls can return at once.
func (d *stageDemand) computeShare(inputs []*mergeInput, hasUnsettled bool) float64 {
	ownWeight, competingWeight := 0, int(d.backloggedWeight.Load())
	for _, input := range inputs {
		if ownWeight += input.weight; input.backloggedCount.Load() == 0 {
			competingWeight += input.weight
		}
	}
	if !hasUnsettled {
		competingWeight = d.totalWeight
	}
	return float64(ownWeight) / float64(max(competingWeight, ownWeight))
}
