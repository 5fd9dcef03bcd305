package engine

import (
	"math"
	"slices"
	"sync"
	"time"
)

const (
	// Unlimited is a count in a [Capacity] that no stage limits.
	Unlimited = math.MaxInt32

	// unlimitedJobCount is the number of jobs within the lookahead from which a stage is too fast to limit its source.
	unlimitedJobCount = 10
	// minProvenJobCount is the number of finished jobs that shows a stage's jobs to be short. The first can be atypical.
	minProvenJobCount = 4
	// keyLookaheadFactor times the lookahead is the time within which the messages of one key should all start. They are not
	// withheld from other consumers, which could not start them either, so they only need to start before a drain ends.
	keyLookaheadFactor = 10
	// minAveragedJobCount is the minimum number of recent jobs in a stage's mean duration.
	minAveragedJobCount = 16
	// minNotifiedShare is the share of a merge's demand below which a source with waiting messages is not notified of idle
	// workers. That bounds the notifications for each job, however many sources there are.
	minNotifiedShare = 1.0 / 16
)

// Capacity is what the stages after a source can use. Package broker documents the fields.
type Capacity struct {
	Startable, StartablePerKey int
	JobDuration                time.Duration
	Remaining, Reserve         int
	BatchSize                  int
	FeedsManualAck             bool
}

// DemandEstimator computes the [Capacity] for a broker's source. Sources whose streams are merged divide the capacity of the
// stages after the merge. It is safe for concurrent use.
type DemandEstimator struct {
	source   *Stage
	stages   []*Stage // after the source, in topological order
	fixed    Capacity // the fields that depend only on the graph
	isMerged bool

	mu           sync.Mutex
	estimates    map[*Stage]*stageEstimate
	isSubscribed bool        // to the idle workers of the stages
	state        sourceState // as counted in the merges
}

// stageEstimate is the state of one stage, and what follows from it for the stage and all later ones.
type stageEstimate struct {
	jobs        jobStatistics
	mergeInputs []*mergeInput // through which the source's messages reach the stage, if it is a merge
	ownReserve  float64
	// Each of these is per input of the stage.
	startable, remaining, reserve float64
	processingTime                float64 // in nanoseconds
}

// jobStatistics is a moving average of a stage's job duration. It includes the elapsed time of unfinished jobs.
type jobStatistics struct {
	busyCount               int
	retryCount              int // the busy workers that a new message would get next, because they run retries
	finishedCount           uint64
	busyTime                time.Duration
	recentTime, recentCount float64
}

func (j *jobStatistics) update(sample activitySample, readCount uint64, workerCount int) {
	finishedCount := max(j.finishedCount, readCount-min(readCount, uint64(sample.busyCount)))
	newCount := float64(finishedCount - j.finishedCount)
	decay := math.Exp(-newCount / float64(max(minAveragedJobCount, 2*workerCount)))
	j.recentTime = j.recentTime*decay + float64(sample.busyTime-j.busyTime)
	j.recentCount = j.recentCount*decay + newCount
	j.busyCount, j.finishedCount, j.busyTime = sample.busyCount, finishedCount, sample.busyTime
}

func (j *jobStatistics) getMeanDuration() time.Duration {
	return time.Duration(j.recentTime / max(j.recentCount, 1))
}

// NewDemandEstimator returns the estimator for source. The graph must be complete.
func NewDemandEstimator(source *Stage) *DemandEstimator {
	e := &DemandEstimator{source: source, stages: ListDownstream(source), estimates: map[*Stage]*stageEstimate{source: {}}}
	for _, stage := range e.stages {
		estimate, demand := &stageEstimate{}, getStageDemand(stage)
		for writer := range e.estimates {
			estimate.mergeInputs = append(estimate.mergeInputs, demand.inputByWriter[writer]...)
		}
		e.estimates[stage], e.isMerged = estimate, e.isMerged || estimate.mergeInputs != nil
		e.fixed.FeedsManualAck = e.fixed.FeedsManualAck || stage.Hints.ManualAck
		e.fixed.BatchSize = max(e.fixed.BatchSize, stage.Hints.BatchSize)
		// A stage with priorities can only choose among the inputs that have an item ready, so together they need enough
		// for all later workers to finish at once.
		if stage.Hints.PrioritizesInputs {
			for _, later := range ListDownstream(stage) {
				estimate.ownReserve = max(estimate.ownReserve, float64(2*later.GetConcurrency()))
			}
		}
	}
	return e
}

// Estimate returns the capacity for jobs that start within lookahead, given the number of the source's messages that are
// not settled. While Startable is limited, the source is notified when an idle worker could change what it fetches.
func (e *DemandEstimator) Estimate(lookahead time.Duration, unsettledCount int) Capacity {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.updateState(unsettledCount)
	capacity, totalShare := e.fixed, 1.0
	for _, stage := range slices.Backward(e.stages) {
		estimate := e.estimates[stage]
		if stage.Hints.HasCallback {
			workerCount, readCount := stage.Workers.getLimit(), countRead(stage)
			estimate.jobs.retryCount = int(stage.retries.busyCount.Load())
			estimate.jobs.update(stage.Activity.takeSample(), readCount, workerCount)
			e.combineOutputs(stage, estimate)
			estimate.applyWorkers(workerCount, lookahead)
			capacity.JobDuration = max(capacity.JobDuration, estimate.jobs.getMeanDuration())
		} else {
			e.combineOutputs(stage, estimate)
		}
		if stage.Hints.ReadsAhead {
			estimate.startable = math.Inf(1)
		}
		if stage.Hints.CountRemaining != nil {
			estimate.remaining = min(estimate.remaining, float64(stage.Hints.CountRemaining()))
		}
		if estimate.mergeInputs != nil {
			share, reserveShare := stage.demand.computeShares(estimate.mergeInputs, e.state)
			estimate.startable, estimate.reserve = math.Ceil(share*estimate.startable), math.Ceil(reserveShare*estimate.reserve)
			totalShare *= share
		}
	}

	total := e.estimates[e.source]
	e.combineOutputs(e.source, total)
	capacity.Startable, capacity.Reserve = convertToCount(total.startable), convertToCount(total.reserve)
	capacity.StartablePerKey = max(1, convertToCount(math.Round(keyLookaheadFactor*float64(lookahead)/max(total.processingTime, 1))))
	capacity.Remaining = convertToCount(total.remaining - float64(unsettledCount))

	isSubscribed := capacity.Startable < Unlimited
	switch {
	case e.isMerged && unsettledCount == 0 && max(capacity.Startable, capacity.Reserve) > 0:
		isSubscribed = false // it may fetch and has found nothing, so it needs no more capacity
	case e.state == stateBacklogged && totalShare < minNotifiedShare:
		isSubscribed, capacity.Startable = false, max(capacity.Startable, 1) // it is notified when its last waiting message starts
	}
	e.setSubscribed(isSubscribed)
	return capacity
}

func (e *DemandEstimator) updateState(unsettledCount int) {
	state := stateEmpty
	if e.source.Source.CountWaiting() > 0 {
		state = stateBacklogged
	} else if unsettledCount > 0 {
		state = stateAllStarted
	}
	if !e.isMerged || state == e.state {
		return
	}
	for stage, estimate := range e.estimates {
		stage.demand.addSource(estimate.mergeInputs, e.state, -1)
		stage.demand.addSource(estimate.mergeInputs, state, +1)
	}
	e.state = state
}

func (e *DemandEstimator) setSubscribed(isSubscribed bool) {
	if isSubscribed == e.isSubscribed {
		return
	}
	e.isSubscribed = isSubscribed
	for _, stage := range e.stages {
		if stage.Hints.HasCallback {
			stage.demand.setSubscribed(e.source.Source, isSubscribed)
		}
	}
	if isSubscribed {
		e.source.Source.Notify() // a worker may have become idle since it was sampled
	}
}

// combineOutputs sets the estimate of stage from those of its readers, as if stage itself imposed no limit.
func (e *DemandEstimator) combineOutputs(stage *Stage, estimate *stageEstimate) {
	estimate.startable, estimate.remaining, estimate.processingTime = math.Inf(1), math.Inf(1), 0
	estimate.reserve = estimate.ownReserve
	if len(stage.outputs) == 0 || stage.Hints.ManualAck {
		return
	}
	if !stage.Hints.Broadcasts {
		estimate.startable = 0
	}
	estimate.remaining = 0
	for _, output := range stage.outputs {
		_, reader := output.getEnds()
		later := e.estimates[reader]
		startable, remaining, selectivity := later.startable, later.remaining, e.measureSelectivity(stage, output)
		switch {
		case stage.Hints.BatchSize > 0:
			startable = (startable + 1) / selectivity // the next batch fills while the readers are busy
			remaining /= selectivity
		case startable > 0:
			startable = max(1, (startable+0.5)/selectivity)
		default:
			startable = 0.5 / selectivity // the inputs that probably have no output
		}
		if stage.Hints.Broadcasts {
			if !reader.Lifecycle.IsInputAbandoned() {
				estimate.startable = min(estimate.startable, math.Floor(startable))
			}
		} else {
			estimate.startable = max(estimate.startable, math.Floor(startable))
		}
		// An unused message costs a receive, so a selectivity below 1 is not relied on.
		estimate.remaining = max(estimate.remaining, math.Ceil(remaining/max(selectivity, 1)))
		estimate.processingTime += selectivity * later.processingTime
		estimate.reserve = max(estimate.reserve, later.reserve)
	}
	if stage.Hints.CombinesInputs {
		estimate.remaining = math.Inf(1)
	}
}

// measureSelectivity returns the number of items that stage writes to output for each input. It starts at 1.
func (e *DemandEstimator) measureSelectivity(stage *Stage, output link) float64 {
	if stage.Hints.BatchSize > 0 {
		return 1 / float64(stage.Hints.BatchSize)
	}
	if stage.Source != nil || stage.Hints.Broadcasts || stage.Hints.InputWeights != nil {
		return 1
	}
	// An input that the stage is still working on must not look dropped.
	finishedCount := e.estimates[stage].jobs.finishedCount
	if !stage.Hints.HasCallback {
		finishedCount = max(countRead(stage), 1) - 1
	}
	writtenCount, _ := output.getCounts()
	if writtenCount == finishedCount+1 {
		return 1
	}
	return float64(writtenCount+1) / float64(finishedCount+1)
}

// applyWorkers limits an estimate by the stage's own workers.
func (s *stageEstimate) applyWorkers(workerCount int, lookahead time.Duration) {
	jobs := &s.jobs
	duration, idleCount := jobs.getMeanDuration(), float64(max(workerCount-jobs.busyCount+jobs.retryCount, 0))
	later := max(s.startable-float64(jobs.busyCount), 0) // the jobs in progress reach the later stages first
	if jobs.finishedCount == 0 {
		s.processingTime += keyLookaheadFactor * float64(lookahead)
	} else {
		s.processingTime += float64(duration)
	}

	switch {
	case duration >= lookahead:
		s.startable = idleCount // the state of the later stages says nothing about when these jobs end
	case jobs.finishedCount == 0:
		s.startable = min(idleCount, later)
	case duration <= lookahead/unlimitedJobCount && (jobs.finishedCount >= minProvenJobCount || !math.IsInf(later, 1)):
		s.startable = later
	default:
		jobsPerWorker := math.Ceil(float64(lookahead) / float64(max(duration, 1)))
		s.startable = min(idleCount+min(float64(workerCount)*(jobsPerWorker-1), 2*float64(jobs.finishedCount)), later)
	}
}

func convertToCount(value float64) int { return int(max(0, min(value, Unlimited))) }
