package tracker

import "github.com/sluice/sluice/internal/ack"

// LocalRun takes consecutive items of one local source that user code sends on. It counts them as ended together, which
// saves an atomic operation for each.
type LocalRun struct {
	slab   *slab
	handle *ack.Local
	count  int
}

// Add takes the item of ref, as [Tracker.TakeHandle] would. It reports false, and has no effect, if the item is not a
// held one of a local source, or is from another slab than the run's.
func (r *LocalRun) Add(ref Ref) bool {
	if ref.slab == nil || r.count > 0 && ref.slab != r.slab {
		return false
	}
	if r.count == 0 {
		r.slab = ref.slab
		r.handle, _ = ref.slab.handle.(*ack.Local)
	}
	if r.handle == nil || !ref.getEntry().state.CompareAndSwap(held, forwarded) {
		return false
	}
	r.count++
	return true
}

// End empties a run that has items, and returns their handle.
func (r *LocalRun) End() *ack.Local {
	r.slab.addEnded(r.count)
	r.count = 0
	return r.handle
}
