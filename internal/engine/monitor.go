package engine

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/ack"
)

const (
	// opaqueIdleDelay is how long a source that waits inside user code must emit nothing to count as idle.
	opaqueIdleDelay = 40 * time.Millisecond
	// maxStarvationTime is how long a stage may receive nothing before its upstream counts as idle, whatever it seems
	// to be doing. User code can wait for a later stage in ways that the runtime cannot see.
	maxStarvationTime = 10 * time.Second
)

// Monitor notifies its owner, while it is enabled, whenever one of some stages may have become idle.
type Monitor struct {
	stages            []*Stage
	notify            func()
	watchesEachWorker bool
	isEnabled         atomic.Bool
}

func newMonitor(stages []*Stage, notify func(), watchesEachWorker bool) *Monitor {
	monitor := &Monitor{stages: stages, notify: notify, watchesEachWorker: watchesEachWorker}
	for _, stage := range stages {
		stage.Activity.addMonitor(monitor)
	}
	return monitor
}

// NewDownstreamMonitor returns an enabled monitor of stage and the stages after it. notify must not wake any of them.
func NewDownstreamMonitor(stage *Stage, notify func()) *Monitor {
	monitor := newMonitor(append(ListDownstream(stage), stage), notify, false)
	monitor.isEnabled.Store(true)
	return monitor
}

func (m *Monitor) notifyIfEnabled() {
	if m.isEnabled.Load() {
		m.notify()
	}
}

// AreAllIdle reports whether no monitored stage is processing anything. If two calls report true with the same version,
// no item has moved in between.
func (m *Monitor) AreAllIdle() (version uint64, areIdle bool) {
	for _, stage := range m.stages {
		version += countRead(stage) + countWritten(stage)
		isPending := stage.Activity.inputSignal.isPending.Load()
		if isBusy, hasExited := stage.Activity.getState(); !hasExited && (isBusy || isPending && hasUnreadInput(stage)) {
			return 0, false
		}
	}
	return version, true
}

// upstreamMonitor tells one single-threaded stage whether any item can still reach it.
type upstreamMonitor struct {
	// pendingAcks counts the stage's batches that are being settled.
	pendingAcks ack.PendingCounter

	stage     *Stage
	monitor   *Monitor
	progress  []progressMark // by stage index
	isVisible []bool         // by stage index; scratch space for findActiveStage
	recheckAt time.Time
}

// progressMark records since when a stage's item count has been unchanged.
type progressMark struct {
	itemCount uint64
	since     time.Time
}

// newUpstreamMonitor returns the monitor for stage, whose inputs must all have been added.
func newUpstreamMonitor(stage *Stage) *upstreamMonitor {
	m := &upstreamMonitor{
		stage: stage, monitor: newMonitor(ListUpstream(stage), stage.Activity.Wake, false),
		progress: make([]progressMark, stage.index+1), isVisible: make([]bool, stage.index+1),
	}
	m.pendingAcks.OnZero = m.monitor.notifyIfEnabled
	return m
}

// checkIdle reports whether nothing can reach the stage for now: its sources expect nothing, and every stage before it
// waits for input or for capacity. After false, the stage is woken when the result may have changed, or must call
// checkIdle again at recheckAt.
func (m *upstreamMonitor) checkIdle() (isIdle bool, recheckAt time.Time) {
	m.monitor.isEnabled.Store(true)
	m.recheckAt = time.Time{}
	if hasUnreadInput(m.stage) {
		return false, time.Time{}
	}
	// The stages keep running during a scan, so it counts only if a second scan finds that none of them changed.
	for version, isActive := m.scanStages(); !isActive; {
		previous := version
		if version, isActive = m.scanStages(); !isActive && version == previous {
			return true, time.Time{}
		}
	}
	return m.hasMadeNoProgress(m.stage, countRead(m.stage), maxStarvationTime), m.recheckAt
}

// scanStages visits the stages that an item would have to pass, nearest first.
func (m *upstreamMonitor) scanStages() (version uint64, isActive bool) {
	if !m.pendingAcks.IsZero() {
		return 0, true
	}
	clear(m.isVisible)
	m.markWritersVisible(m.stage)
	for _, stage := range slices.Backward(m.monitor.stages) {
		if !m.isVisible[stage.index] {
			continue
		}
		activity := &stage.Activity
		version += activity.version.Load()
		hasInputSignal, hasCapacitySignal := activity.inputSignal.isPending.Load(), activity.capacitySignal.isPending.Load()
		isBusy, hasExited := activity.getState()
		switch {
		case hasExited:
		case slices.ContainsFunc(stage.outputs, link.isWriterBlocked):
			// Nothing passes this stage, whatever its other goroutines and the stages before it are doing.
			if hasCapacitySignal {
				return 0, true
			}
		case stage.Source != nil && stage.Source.IsOpaque:
			if !m.hasMadeNoProgress(stage, countWritten(stage), opaqueIdleDelay) {
				return 0, true
			}
		case isBusy || hasInputSignal || stage.Source != nil && stage.Source.isActive():
			return 0, true
		default:
			m.markWritersVisible(stage)
		}
	}
	return version, hasUnreadInput(m.stage) || m.isBackpressured()
}

func (m *upstreamMonitor) markWritersVisible(stage *Stage) {
	for _, input := range stage.inputs {
		writer, _ := input.getEnds()
		m.isVisible[writer.index] = true
	}
}

// isBackpressured reports whether the sources are idle only until the messages that wait after the stage, or in other
// branches, are taken. That requires nothing of this stage, and each source then publishes a new flow state.
func (m *upstreamMonitor) isBackpressured() (isBackpressured bool) {
	if !m.stage.Properties.FromBroker { // only a broker waits for demand
		return false
	}
	for _, stage := range m.monitor.stages {
		if !m.isVisible[stage.index] {
			continue
		}
		if hasUnreadInput(stage) {
			return false
		}
		if _, hasExited := stage.Activity.getState(); stage.Source != nil && !hasExited {
			if isBackpressured = stage.Source.refillThreshold.Load() > 0; !isBackpressured {
				return false
			}
		}
	}
	return isBackpressured
}

// hasMadeNoProgress reports whether stage's itemCount has been the same for duration. If not, it schedules a recheck.
func (m *upstreamMonitor) hasMadeNoProgress(stage *Stage, itemCount uint64, duration time.Duration) bool {
	mark, now := &m.progress[stage.index], time.Now()
	if mark.itemCount != itemCount || mark.since.IsZero() {
		*mark = progressMark{itemCount, now}
	}
	end := mark.since.Add(duration)
	if !now.Before(end) {
		return true
	}
	if m.recheckAt.IsZero() || end.Before(m.recheckAt) {
		m.recheckAt = end
	}
	return false
}

func hasUnreadInput(stage *Stage) bool {
	return HasReadyRetries(stage) || slices.ContainsFunc(stage.inputs, func(input link) bool {
		written, read := input.getCounts()
		return written > read
	})
}

func countRead(stage *Stage) (total uint64) {
	for _, input := range stage.inputs {
		_, read := input.getCounts()
		total += read
	}
	return total + stage.retries.readCount.Load()
}

func countWritten(stage *Stage) (total uint64) {
	for _, output := range stage.outputs {
		written, _ := output.getCounts()
		total += written
	}
	return total
}
