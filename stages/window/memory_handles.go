package window

import (
	"slices"

	"github.com/sluice/sluice/stream/operator"
)

// maxComparedHandles is how many local sources can feed one window without memory for each member.
const maxComparedHandles = 16

// handleSet is the handles of a window's members.
type handleSet struct {
	first  operator.Handle // nil while the set is empty
	others []operator.Handle
}

// addHandle takes over handle, and reports whether that took memory.
//
// All items of a local source have the same handle. A repeat is therefore finished at once, and the copy that the set
// already holds stands for both.
func (s *handleSet) addHandle(stage *operator.Stage, handle operator.Handle, mayBeFromBroker bool) (hasGrown bool) {
	if s.first == nil {
		s.first = handle
		return false
	}
	isRepeat := handle == s.first || slices.Contains(s.others[:min(len(s.others), maxComparedHandles)], handle)
	if isRepeat && (!mayBeFromBroker || !operator.GetOrigin(handle).FromBroker) {
		stage.Finish(handle, nil)
		return false
	}
	s.others = append(s.others, handle)
	return true
}

// mergeSet takes over the handles of other, and copies those of the smaller set.
func (s *handleSet) mergeSet(stage *operator.Stage, other handleSet, mayBeFromBroker bool) {
	if s.first == nil || len(other.others) > len(s.others) {
		*s, other = other, *s
	}
	if other.first != nil {
		s.addHandle(stage, other.first, mayBeFromBroker)
	}
	for _, handle := range other.others {
		s.addHandle(stage, handle, mayBeFromBroker)
	}
}

// combineHandles returns one handle for the whole set, which must not be empty.
func (s *handleSet) combineHandles() operator.Handle {
	if len(s.others) == 0 {
		return s.first
	}
	return s.buildBatch().Combine()
}

// isBlocking reports whether a source or a keyed stage upstream waits for one of the handles.
func (s *handleSet) isBlocking() bool { return s.first != nil && s.buildBatch().IsBlocking() }

func (s *handleSet) buildBatch() *operator.Batch[struct{}] {
	batch := &operator.Batch[struct{}]{}
	batch.Add(operator.Item[struct{}]{Handle: s.first})
	for _, handle := range s.others {
		batch.Add(operator.Item[struct{}]{Handle: handle})
	}
	return batch
}
