package tracker

import "github.com/sluice/sluice/internal/ack"

// LocalRun takes consecutive items of one local source that user code sends on. It ends them together, which saves two atomic
// operations for each.
type LocalRun struct {
	slab       *slab // nil while the run is empty
	start, end uint32
}

// Add takes the item of ref, as [Tracker.TakeHandle] would. It reports false, and has no effect, if the item is not a
// held one of a local source, or does not follow the run's last item.
func (r *LocalRun) Add(ref Ref) bool {
	if ref.slab == nil || ref.slab.getState(ref.index) != held {
		return false
	}
	if r.slab == nil {
		if _, isLocal := ref.slab.handle.(*ack.Local); !isLocal {
			return false
		}
		*r = LocalRun{ref.slab, ref.index, ref.index}
	} else if ref.slab != r.slab || ref.index != r.end {
		return false
	}
	r.end++
	return true
}

// End empties a run that has items, and returns their handle. An item that was settled since Add goes on too, as if it had been
// settled before it was sent.
func (r *LocalRun) End() *ack.Local {
	s := r.slab
	r.slab = nil
	if count := s.setStates(r.start, r.end, forwarded); count > 0 {
		s.addEnded(count)
	}
	return s.handle.(*ack.Local)
}
