package window

import (
	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// joinEntry is the accumulator of a join's window, which has one input.
type joinEntry[L, R any] struct {
	value     Pair[L, R] // only the input's own side is set
	isMatched bool
}

// memoryJoin holds each input until no partner can follow. A pair takes a part of the handles of both its inputs.
type memoryJoin[K comparable, L, R any] struct {
	*memoryStage[K, joinEntry[L, R], Pair[L, R]]
}

func joinInMemory[K comparable, L, R any](c *config, left *keyedInput[K, L], right *keyedInput[K, R]) stream.Stream[Result[K, Pair[L, R]]] {
	m := memoryJoin[K, L, R]{newMemoryStage[K, joinEntry[L, R], Pair[L, R]](c)}
	m.finishWindow = m.emitIfUnmatched
	m.addSide(left, func(value L) Pair[L, R] { return Pair[L, R]{Left: &value} })
	m.addSide(right, func(value R) Pair[L, R] { return Pair[L, R]{Right: &value} })
	return m.output.GetStream()
}

func (m memoryJoin[K, L, R]) addSide[T any](input *keyedInput[K, T], wrapValue func(T) Pair[L, R]) {
	var key K
	var eventTime int64
	locateValue := func(value T) (err error) {
		key = argument.RequireValidKey(input.getKey(value))
		eventTime, err = m.convertEventTime(input.getTime(value))
		return err
	}
	m.addInput(input.Input, func(item *operator.Item[T]) bool {
		if err, ok := operator.Apply(m.stage, item, locateValue); err != nil {
			m.stage.Finish(item.Handle, err)
		} else if ok {
			m.joinValue(input.side, key, eventTime, wrapValue(item.Value), item.Handle)
		}
		return true
	})
}

func (m memoryJoin[K, L, R]) joinValue(side int, key K, eventTime int64, value Pair[L, R], handle operator.Handle) {
	m.observeInput(side, handle, eventTime, 1)
	span, _ := m.spec.Assign(eventTime)
	timeline, partners := m.timelines[side][key], m.timelines[1-side][key]
	w := m.openWindow(&timeline, side, key, span)
	m.timelines[side][key] = timeline
	w.GetState().accumulator.value = value
	m.holdMember(w.GetState(), handle, true)
	for partner := range partners.ListStartingIn(m.spec.GetPartnerSpan(eventTime)) {
		if side == 0 {
			m.emitPair(w, partner)
		} else {
			m.emitPair(partner, w)
		}
	}
	m.checkSampleAndLimits()
}

func (m memoryJoin[K, L, R]) emitPair(left, right *memoryWindow[K, joinEntry[L, R]]) {
	var handles handleSet
	for _, state := range [...]*memoryState[K, joinEntry[L, R]]{left.GetState(), right.GetState()} {
		state.accumulator.isMatched = true
		state.handles.first = operator.Split(state.handles.first, 2)
		handles.addHandle(m.stage, state.handles.first, m.properties.FromBroker)
	}
	span, _ := m.spec.Assign(min(left.GetSpan().Start, right.GetSpan().Start))
	pair := Pair[L, R]{left.GetState().accumulator.value.Left, right.GetState().accumulator.value.Right}
	var part int64
	if m.properties.FromBroker {
		m.serial++
		part = m.firstPart + int64(m.serial)
	}
	m.output.Emit(operator.Item[Result[K, Pair[L, R]]]{Value: m.newResult(left.GetState().key, span, part, pair), Handle: handles.combineHandles()})
}

func (m memoryJoin[K, L, R]) emitIfUnmatched(w *memoryWindow[K, joinEntry[L, R]], handle operator.Handle) {
	if state := w.GetState(); state.accumulator.isMatched {
		m.stage.Finish(handle, nil)
	} else {
		m.emitWindowResult(w, state.accumulator.value, false, handle)
	}
}
