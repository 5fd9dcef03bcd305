package window

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// maxSampleSize ends a watermark's sample early for a fast input. A slice that is shorter closes no window before its end,
// so its results are whole in any order.
const maxSampleSize = 1 << 16

// memoryState is the state of an open window. A is its accumulator.
type memoryState[K comparable, A any] struct {
	accumulator A
	handles     handleSet
	key         K
	memberCount int         // what the window adds to the stage's memberCount
	emitBy      int64       // the wall-clock time after which holding its messages risks their leases
	early       *earlyState // nil unless the stage has early results
	side        uint8
	isPartial   bool
	isRemoved   bool // it has been closed, or another session has absorbed it
	isCorrupt   bool // merging its accumulator has panicked
}

type memoryWindow[K comparable, A any] = eventtime.Window[memoryState[K, A]]

// memoryStage keeps the open windows of a stage in memory, and decides when each is emitted. Its one goroutine owns all
// fields but the metrics.
type memoryStage[K comparable, A, V any] struct {
	inputSet
	output *operator.Output[Result[K, V]]
	// finishWindow emits the result of a window that has been closed, or settles handle.
	finishWindow           func(w *memoryWindow[K, A], handle operator.Handle)
	properties             operator.Properties
	maxWindows, maxMembers int
	sampleLimit            int

	timelines [2]map[K]eventtime.Timeline[memoryState[K, A]] // by side
	open      []*memoryWindow[K, A]                          // in order of creation; it includes removed windows
	watermark int64
	// minEnd and minEmitBy are lower bounds over open, which spare most scans of it.
	minEnd, minEmitBy        int64
	closed                   eventtime.Span // covers every window that has been closed
	windowCount, memberCount int
	serial                   uint64
	revision                 int64
	// firstPart is random, so that the parts of replicas and of restarts differ. It leaves every part exact as a float64.
	firstPart int64

	// copyValue returns the value of an open window. changed lists the windows whose next early results are due at earlyAt.
	copyValue func(A) (V, error)
	changed   []*memoryWindow[K, A]
	earlyAt   int64

	openWindowsMetric, membersMetric, earlyWindowsMetric, limitReachedMetric atomic.Int64
}

func newMemoryStage[K comparable, A, V any](c *config) *memoryStage[K, A, V] {
	stage := c.stage
	m := &memoryStage[K, A, V]{
		inputSet: inputSet{config: c}, output: operator.AddOutput[Result[K, V]](stage), properties: stage.GetProperties(),
		maxWindows: maxWindowsSetting.Get(stage, defaultMaxWindows), maxMembers: maxMembersSetting.Get(stage, defaultMaxMembers),
		timelines: [2]map[K]eventtime.Timeline[memoryState[K, A]]{{}, {}}, minEnd: math.MaxInt64, minEmitBy: math.MaxInt64,
		watermark: eventtime.Unknown, firstPart: 1 + rand.Int64N(1<<52),
	}
	// An ordered input keeps up to two samples open, which must fit well within the limits.
	m.sampleLimit = min(maxSampleSize, m.maxWindows/4, m.maxMembers/4)
	m.output.Properties.ProcessingStarted, m.output.Properties.CardinalityChanged = true, true
	stage.Describe("mode", "memory")
	stage.Describe("max_windows", m.maxWindows)
	stage.Describe("max_members", m.maxMembers)
	stage.OnSnapshot(func(snapshot *stream.StageSnapshot) {
		snapshot.Holding = int(m.membersMetric.Load())
		snapshot.Counters = map[string]int64{
			"open_windows": m.openWindowsMetric.Load(), "early_windows": m.earlyWindowsMetric.Load(), "limit_reached": m.limitReachedMetric.Load(),
		}
	})
	stage.Run(m.run)
	return m
}

func (m *memoryStage[K, A, V]) run() {
	for {
		hasRead := m.readChunks()
		if m.areAllEnded() {
			m.closeWindows(m.stage.IsDraining(), func(*memoryWindow[K, A]) bool { return true })
			m.publishMetrics()
			return
		}
		if m.isTickDue() {
			m.advanceWatermark(false)
		}
		if len(m.changed) > 0 && m.clock.Now >= m.earlyAt {
			m.emitEarlyResults()
		}
		if m.clock.Now >= m.minEmitBy {
			m.closeAtLimit(func(w *memoryWindow[K, A]) bool { return m.clock.Now >= w.GetState().emitBy })
		}
		if !hasRead {
			m.closeBlockingWindows()
		}
		m.publishMetrics()
		if !hasRead {
			m.waitForInput(m.computeTimeout())
		}
	}
}

func (m *memoryStage[K, A, V]) computeTimeout() time.Duration {
	switch {
	case m.windowCount == 0:
		return 0
	case len(m.changed) > 0:
		return min(eventtime.SampleInterval, max(time.Duration(m.earlyAt-m.clock.Now), time.Millisecond))
	}
	return eventtime.SampleInterval
}

func (m *memoryStage[K, A, V]) publishMetrics() {
	m.openWindowsMetric.Store(int64(m.windowCount))
	m.membersMetric.Store(int64(m.memberCount))
}

// openWindow adds a window to timeline, which the caller must store in the stage's map.
func (m *memoryStage[K, A, V]) openWindow(timeline *eventtime.Timeline[memoryState[K, A]], side int, key K, span eventtime.Span) *memoryWindow[K, A] {
	m.serial++
	w := timeline.Add(span, m.serial)
	state := w.GetState()
	state.key, state.side, state.emitBy = key, uint8(side), math.MaxInt64
	state.isPartial = m.properties.FromBroker || m.spec.MayLackMembers(span, m.closed)
	m.open, m.windowCount, m.minEnd = append(m.open, w), m.windowCount+1, min(m.minEnd, span.End)
	return w
}

// holdMember gives a window the handle of a member. keepsValue says that the accumulator has grown with it.
func (m *memoryStage[K, A, V]) holdMember(state *memoryState[K, A], handle operator.Handle, keepsValue bool) {
	if m.properties.FromBroker {
		if origin := operator.GetOrigin(handle); !origin.HoldUntil.IsZero() {
			// Half of the remaining time is left for the later stages.
			state.emitBy = min(state.emitBy, m.clock.Now+int64(time.Until(origin.HoldUntil)/2))
			m.minEmitBy = min(m.minEmitBy, state.emitBy)
		}
	}
	isFirst := state.handles.first == nil
	if state.handles.addHandle(m.stage, handle, m.properties.FromBroker) || keepsValue || isFirst {
		state.memberCount++
		m.memberCount++
	}
}

// checkSampleAndLimits follows the addition of inputs, and may close windows.
func (m *memoryStage[K, A, V]) checkSampleAndLimits() {
	if m.sampleSize >= m.sampleLimit {
		m.advanceWatermark(true)
	}
	if m.windowCount > m.maxWindows || m.memberCount > m.maxMembers {
		m.enforceLimits()
	}
}

func (m *memoryStage[K, A, V]) advanceWatermark(isSampleFull bool) {
	if m.watermark = m.computeWatermark(m.watermark, isSampleFull); m.watermark == eventtime.Idle {
		m.watermark = m.clock.Now - int64(m.idleTimeout)
	}
	through := max(m.watermark, eventtime.Unknown+int64(m.grace)) - int64(m.grace)
	if hasManyRemoved := len(m.open) > 2*m.windowCount+maxSampleSize; through >= m.minEnd || hasManyRemoved {
		m.closeWindows(false, func(w *memoryWindow[K, A]) bool { return w.GetSpan().End <= through })
	}
}

// enforceLimits closes the windows that end first, until a quarter of each limit is free.
func (m *memoryStage[K, A, V]) enforceLimits() {
	slices.SortFunc(m.open, compareWindows)
	excessWindows, excessMembers := m.windowCount-(m.maxWindows-m.maxWindows/4), m.memberCount-(m.maxMembers-m.maxMembers/4)
	m.closeAtLimit(func(w *memoryWindow[K, A]) bool {
		isExcess := excessWindows > 0 || excessMembers > 0
		excessWindows, excessMembers = excessWindows-1, excessMembers-w.GetState().memberCount
		return isExcess
	})
}

// closeBlockingWindows closes the windows that an empty input waits for, as when its source has reached its limit of
// messages in flight. No input could arrive to close them.
func (m *memoryStage[K, A, V]) closeBlockingWindows() {
	if !m.properties.BlocksSuccessors || m.windowCount == 0 {
		return
	}
	for side, input := range m.inputs {
		if m.isStarved(input) {
			m.closeAtLimit(func(w *memoryWindow[K, A]) bool {
				return int(w.GetState().side) == side && w.GetState().handles.isBlocking()
			})
		}
	}
}

func (m *memoryStage[K, A, V]) closeAtLimit(shouldClose func(*memoryWindow[K, A]) bool) {
	if m.closeWindows(true, shouldClose) > 0 {
		m.limitReachedMetric.Add(1)
	}
}

func compareWindows[K comparable, A any](a, b *memoryWindow[K, A]) int {
	return cmp.Or(cmp.Compare(a.GetSpan().End, b.GetSpan().End), cmp.Compare(a.Key.Serial, b.Key.Serial))
}

// closeWindows emits the windows that shouldClose selects, in the order of their ends. It calls shouldClose in the order
// of m.open. isEarly marks the results as partial.
func (m *memoryStage[K, A, V]) closeWindows(isEarly bool, shouldClose func(*memoryWindow[K, A]) bool) (closedCount int) {
	var closing []*memoryWindow[K, A]
	m.minEnd, m.minEmitBy = math.MaxInt64, math.MaxInt64
	m.open = slices.DeleteFunc(m.open, func(w *memoryWindow[K, A]) bool {
		switch {
		case w.GetState().isRemoved:
		case shouldClose(w):
			closing = append(closing, w)
		default:
			m.minEnd, m.minEmitBy = min(m.minEnd, w.GetSpan().End), min(m.minEmitBy, w.GetState().emitBy)
			return false
		}
		return true
	})
	if isEarly {
		m.earlyWindowsMetric.Add(int64(len(closing)))
	}
	slices.SortFunc(closing, compareWindows)
	m.removeWindows(closing)
	for _, w := range closing {
		state := w.GetState()
		state.isPartial = state.isPartial || isEarly
		switch {
		case state.handles.first == nil: // a callback panicked on its only member
		case m.stage.IsHalted():
			m.stage.Release(state.handles.combineHandles())
		default:
			m.finishWindow(w, state.handles.combineHandles())
		}
	}
	return len(closing)
}

func (m *memoryStage[K, A, V]) removeWindows(windows []*memoryWindow[K, A]) {
	removesAll := len(windows) > 0 && len(windows) == m.windowCount
	if removesAll {
		m.timelines = [2]map[K]eventtime.Timeline[memoryState[K, A]]{{}, {}}
	}
	for _, w := range windows {
		state := w.GetState()
		m.windowCount, m.memberCount, m.closed = m.windowCount-1, m.memberCount-state.memberCount, m.closed.Extend(w.GetSpan())
		if state.isRemoved = true; removesAll {
			continue
		}
		timelines := m.timelines[state.side]
		timeline := timelines[state.key]
		if timeline.Remove(w); timeline.IsEmpty() {
			delete(timelines, state.key)
		} else {
			timelines[state.key] = timeline
		}
	}
}

// getPart returns the part of the result that w would give now.
func (m *memoryStage[K, A, V]) getPart(w *memoryWindow[K, A]) int64 {
	if !w.GetState().isPartial {
		return 0
	}
	return m.firstPart + int64(w.Key.Serial)
}

func (m *memoryStage[K, A, V]) newResult(key K, span eventtime.Span, part int64, value V) Result[K, V] {
	m.revision++
	result := newResult[K, V](&m.spec, key, span, part, m.revision)
	result.Value = value
	return result
}

// emitWindowResult emits the value of w, after retracting the early results that it does not replace.
func (m *memoryStage[K, A, V]) emitWindowResult(w *memoryWindow[K, A], value V, isEarly bool, handle operator.Handle) {
	if w.GetState().early != nil {
		handle = m.retractEarlyResults(w, handle)
	}
	result := m.newResult(w.GetState().key, w.GetSpan(), m.getPart(w), value)
	result.Early = isEarly
	m.output.Emit(operator.Item[Result[K, V]]{Value: result, Handle: handle})
}
