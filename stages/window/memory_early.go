package window

import (
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/failure"
	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stream/operator"
)

// earlyState is the early results of an open window.
type earlyState struct {
	emitted   []resultID // includes those of the sessions that the window has absorbed
	isChanged bool       // the window is in the stage's changed list
}

// resultID identifies a result among those of its key.
type resultID struct {
	span eventtime.Span
	part int64
}

// newValueCopier returns a function whose result shares no memory that f modifies with the accumulator.
func newValueCopier[T, A, V any](stage *operator.Stage, f fold[T, A, V]) func(A) (V, error) {
	if f.clone != nil {
		return func(accumulator A) (V, error) { return f.finish(f.clone(accumulator)), nil }
	}
	accumulatorCodec, err := f.readCodec(stage)
	if err != nil {
		stage.AddBuildErrors(fmt.Errorf("window.EarlyResults cannot copy the accumulator as JSON: %w: change the type, or pass window.Codec", err))
	}
	return func(accumulator A) (value V, err error) {
		data, err := accumulatorCodec.EncodeChecked(accumulator, math.MaxInt)
		if err != nil {
			return value, err
		}
		accumulator, err = accumulatorCodec.Decode(data)
		return f.finish(accumulator), err
	}
}

func (s *memoryState[K, A]) absorbEarlyResults(other *earlyState) {
	if s.early != nil && other != nil {
		s.early.emitted = append(s.early.emitted, other.emitted...)
	}
}

func (m *memoryStage[K, A, V]) markChanged(w *memoryWindow[K, A]) {
	state := w.GetState()
	if state.early == nil {
		state.early = &earlyState{}
	}
	if !state.early.isChanged {
		if len(m.changed) == 0 {
			m.earlyAt = m.clock.Now + int64(m.earlyInterval)
		}
		state.early.isChanged, m.changed = true, append(m.changed, w)
	}
}

// emitEarlyResults gives each result a part of its window's handles, so an input is done only when its early results are too.
func (m *memoryStage[K, A, V]) emitEarlyResults() {
	changed := m.changed
	m.changed = nil
	var lastErr error
	for _, w := range changed {
		state := w.GetState()
		if state.isRemoved {
			continue
		}
		if state.early.isChanged = false; state.isCorrupt || state.handles.first == nil {
			continue
		}
		var value V
		if err := failure.CatchPanic(func() (err error) { value, err = m.copyValue(state.accumulator); return err }); err != nil {
			lastErr = err
			continue
		}
		state.handles = handleSet{first: operator.Split(state.handles.combineHandles(), 2)}
		m.emitWindowResult(w, value, true, state.handles.first)
		state.early.emitted = []resultID{{w.GetSpan(), m.getPart(w)}}
	}
	if lastErr != nil {
		m.stage.GetLogger().Warn("an accumulator cannot be copied, so its early result is omitted", failure.BuildLogAttrs(lastErr)...)
	}
}

// retractEarlyResults retracts those that have other bounds or another part than w has now. It returns the rest of handle.
func (m *memoryStage[K, A, V]) retractEarlyResults(w *memoryWindow[K, A], handle operator.Handle) operator.Handle {
	state, current := w.GetState(), resultID{w.GetSpan(), m.getPart(w)}
	stale := slices.DeleteFunc(state.early.emitted, func(id resultID) bool { return id == current })
	if len(stale) > 0 {
		handle = operator.Split(handle, len(stale)+1)
	}
	for _, id := range stale {
		var zero V
		retraction := m.newResult(state.key, id.span, id.part, zero)
		retraction.Retraction = true
		m.output.Emit(operator.Item[Result[K, V]]{Value: retraction, Handle: handle})
	}
	return handle
}
