package eventtime

import (
	"iter"

	"github.com/sluice/sluice/stages/window/internal/treap"
)

// Window is a span of event time with the state that a mode keeps for it.
type Window[S any] treap.Node[windowValue[S]]

type windowValue[S any] struct {
	end   int64
	state S
}

// GetSpan returns the window's bounds.
func (w *Window[S]) GetSpan() Span { return Span{w.Key.Time, w.Value.end} }

// GetState returns the window's state.
func (w *Window[S]) GetState() *S { return &w.Value.state }

// Timeline holds the windows of one key, ordered by their starts. The zero value is empty.
type Timeline[S any] struct{ tree treap.Tree[windowValue[S]] }

// IsEmpty reports whether the timeline has no window.
func (t *Timeline[S]) IsEmpty() bool { return t.tree.IsEmpty() }

// Add adds a window with the zero state. serial must be unique in the timeline.
func (t *Timeline[S]) Add(span Span, serial uint64) *Window[S] {
	node := &treap.Node[windowValue[S]]{Key: treap.Key{Time: span.Start, Serial: serial}}
	node.Value.end = span.End
	t.tree.Insert(node)
	return (*Window[S])(node)
}

// Remove removes w, which must be in the timeline.
func (t *Timeline[S]) Remove(w *Window[S]) { t.tree.Remove((*treap.Node[windowValue[S]])(w)) }

// FindBefore returns the last window that starts before start, or nil.
func (t *Timeline[S]) FindBefore(start int64) *Window[S] {
	return (*Window[S])(t.tree.FindBefore(treap.Key{Time: start}))
}

// ListStartingIn yields the windows that start within span, from the last to the first.
func (t *Timeline[S]) ListStartingIn(span Span) iter.Seq[*Window[S]] {
	return func(yield func(*Window[S]) bool) {
		node := t.tree.FindBefore(treap.Key{Time: span.End})
		for node != nil && node.Key.Time >= span.Start && yield((*Window[S])(node)) {
			node = t.tree.FindBefore(node.Key)
		}
	}
}

// Merge finds the window that takes an input with the assigned span. It returns nil if the caller must add one.
//
// A session is extended to cover the span, and isExtended reports whether that changed its bounds. If the span
// bridges two sessions, the later one is removed and returned as absorbed. There cannot be a third, because no
// session is shorter than the span.
func (t *Timeline[S]) Merge(spec *Spec, assigned Span) (w, absorbed *Window[S], isExtended bool) {
	if spec.Kind != Session {
		if w = t.FindBefore(assigned.Start + 1); w == nil || w.Key.Time != assigned.Start {
			return nil, nil, false
		}
		return w, nil, false
	}
	if w = t.FindBefore(assigned.End); w == nil || w.Value.end <= assigned.Start {
		return nil, nil, false
	}
	merged := w.GetSpan().Extend(assigned)
	if assigned.Start < w.Key.Time {
		if earlier := t.FindBefore(w.Key.Time); earlier != nil && earlier.Value.end > assigned.Start {
			t.Remove(w)
			w, absorbed, merged = earlier, w, merged.Extend(earlier.GetSpan())
		}
	}
	isExtended = merged != w.GetSpan()
	w.Key.Time, w.Value.end = merged.Start, merged.End
	return w, absorbed, isExtended
}
