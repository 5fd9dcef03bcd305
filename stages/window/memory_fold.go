package window

import (
	"errors"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/internal/builtin"
	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

var errCorruptWindow = errors.New("the merge function panicked on this session, so its value is incomplete")

// memoryFold adds the inputs of Collect, Aggregate or Debounce to windows in memory.
type memoryFold[K comparable, T, A, V any] struct {
	*memoryStage[K, A, V]
	input *keyedInput[K, T]
	fold  fold[T, A, V]

	// addValue leaves the last input's time and windows here.
	eventTime int64
	firstSpan eventtime.Span
	states    []*memoryState[K, A]

	// After two consecutive inputs for one window, addRun takes the following ones without looking their window up.
	isInRun  bool
	buffered []operator.Item[T] // taken from the input, and not yet added

	addValueFunc func(T) error
	addRunFunc   func(struct{}) struct{}
}

func foldInMemory[K comparable, T, A, V any](c *config, input *keyedInput[K, T], f fold[T, A, V]) stream.Stream[Result[K, V]] {
	m := &memoryFold[K, T, A, V]{memoryStage: newMemoryStage[K, A, V](c), input: input, fold: f}
	m.finishWindow, m.addValueFunc, m.addRunFunc = m.emitWindow, m.addValue, m.addRun
	if c.earlyInterval > 0 {
		m.copyValue = newValueCopier(c.stage, f)
	}
	state := m.addInput(input.Input, func(item *operator.Item[T]) bool {
		if m.addItem(item); m.isInRun {
			m.buffered = builtin.PollBuffered(input.Input, max(min(m.sampleLimit-m.sampleSize, m.maxMembers-m.memberCount), 0))
			m.addBuffered()
		}
		return true
	})
	readChunk := state.readChunk
	state.readChunk = func() bool {
		m.addBuffered() // a callback that called runtime.Goexit may have left some
		return readChunk()
	}
	return m.output.GetStream()
}

// addItem gives the windows the item's handle only after all user functions have returned, so that a panic can fail it.
func (m *memoryFold[K, T, A, V]) addItem(item *operator.Item[T]) {
	if err, ok := operator.Apply(m.stage, item, m.addValueFunc); err != nil {
		m.stage.Finish(item.Handle, err)
	} else if ok {
		m.addHandle(item.Handle)
	}
}

func (m *memoryFold[K, T, A, V]) addValue(value T) (err error) {
	m.isInRun = false
	if m.eventTime, err = m.convertEventTime(m.input.getTime(value)); err != nil {
		return err
	}
	key := m.input.getKey(value)
	timeline := m.timelines[0][key]
	span, windowCount := m.spec.Assign(m.eventTime)
	var previous *memoryState[K, A]
	if len(m.states) > 0 {
		previous = m.states[0]
	}
	m.states, m.firstSpan = m.states[:0], span
	for range windowCount {
		w, absorbed, isExtended := timeline.Merge(&m.spec, span)
		if w == nil {
			w = m.openWindow(&timeline, 0, argument.RequireValidKey(key), span)
			m.timelines[0][key] = timeline
		}
		state := w.GetState()
		if isExtended && m.spec.MayLackMembers(span, m.closed) {
			state.isPartial = true
		}
		if absorbed != nil {
			m.timelines[0][key] = timeline
			m.absorbSession(state, absorbed.GetState())
		}
		m.fold.add(&state.accumulator, value, m.eventTime)
		if m.earlyInterval > 0 {
			m.markChanged(w)
		}
		m.states, span = append(m.states, state), span.Shift(m.spec.Slide)
	}
	m.isInRun = m.states[0] == previous && m.spec.Size == m.spec.Slide && m.earlyInterval == 0
	return nil
}

func (m *memoryFold[K, T, A, V]) addHandle(handle operator.Handle) {
	m.observeInput(0, handle, m.eventTime, len(m.states))
	if len(m.states) > 1 {
		handle = operator.Split(handle, len(m.states))
	}
	for _, state := range m.states {
		m.holdMember(state, handle, m.fold.keepsMembers)
	}
	m.checkSampleAndLimits()
}

func (m *memoryFold[K, T, A, V]) addBuffered() {
	for len(m.buffered) > 0 {
		if m.isInRun && !m.states[0].isRemoved {
			// All items of a run have the same handle, so this one stands for whichever of them causes a panic.
			operator.Apply(m.stage, &operator.Item[struct{}]{Handle: m.buffered[0].Handle}, m.addRunFunc)
			m.checkSampleAndLimits()
		}
		if len(m.buffered) > 0 {
			item := &m.buffered[0]
			m.buffered = m.buffered[1:]
			m.addItem(item)
		}
	}
}

// addRun adds the buffered items that have the handle, the key and the tumbling window of the last input.
func (m *memoryFold[K, T, A, V]) addRun(struct{}) (_ struct{}) {
	state, span, items := m.states[0], m.firstSpan, m.buffered
	sources := m.inputs[0].findSources(state.handles.first) // local ones, which have no partitions
	var takenCount int                                      // includes an item that causes a panic, which Apply then settles
	defer func() { m.buffered = items[takenCount:] }()
	for i := range items {
		item := &items[i]
		if item.Handle != state.handles.first {
			return
		}
		takenCount++
		eventTime, err := m.convertEventTime(m.input.getTime(item.Value))
		if err != nil || eventTime < span.Start || eventTime >= span.End || m.input.getKey(item.Value) != state.key {
			takenCount--
			return
		}
		m.fold.add(&state.accumulator, item.Value, eventTime)
		m.sampleSize++
		for _, source := range sources {
			source.watermark.Observe(eventTime, &m.clock)
		}
		m.stage.Finish(item.Handle, nil) // as handleSet.addHandle does with a repeat
		if m.fold.keepsMembers {
			state.memberCount, m.memberCount = state.memberCount+1, m.memberCount+1
		}
	}
	return
}

func (m *memoryFold[K, T, A, V]) absorbSession(state, absorbed *memoryState[K, A]) {
	other := *absorbed
	*absorbed = memoryState[K, A]{isRemoved: true}
	m.windowCount--
	state.absorbEarlyResults(other.early)
	state.handles.mergeSet(m.stage, other.handles, m.properties.FromBroker)
	state.emitBy, state.isPartial = min(state.emitBy, other.emitBy), state.isPartial || other.isPartial

	memberCount := state.memberCount + other.memberCount
	if !m.fold.keepsMembers {
		memberCount = min(memberCount, 1+len(state.handles.others))
	}
	m.memberCount += memberCount - state.memberCount - other.memberCount
	state.memberCount = memberCount

	isCorrupt := state.isCorrupt || other.isCorrupt
	state.isCorrupt = true // and stays so if merge panics
	m.fold.merge(&state.accumulator, other.accumulator)
	state.isCorrupt = isCorrupt
}

func (m *memoryFold[K, T, A, V]) emitWindow(w *memoryWindow[K, A], handle operator.Handle) {
	state := w.GetState()
	if state.isCorrupt {
		m.stage.Finish(handle, errCorruptWindow)
	} else if value, ok := operator.Apply(m.stage, &operator.Item[A]{Value: state.accumulator, Handle: handle}, m.fold.finish); ok {
		m.emitWindowResult(w, value, false, handle)
	}
}
