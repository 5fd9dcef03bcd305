package ack

// Local is the handle of all items of a local source. Such a source has nothing to acknowledge, so its items
// share one handle and cost no allocation.
type Local struct {
	origin    Origin
	onRelease func(itemCount int)
}

// NewLocal returns a handle that calls onRelease with the number of items that were released. [Origin] documents the flags.
func NewLocal(mustFinishOnDrain, isFailureFatal bool, onRelease func(itemCount int)) Local {
	return Local{Origin{Count: 1, FromLocal: true, MustFinishOnDrain: mustFinishOnDrain, IsFailureFatal: isFailureFatal}, onRelease}
}

func (l *Local) settle(status Status) { l.settleMany(status, 1) }

func (l *Local) settleMany(status Status, itemCount int) {
	if status == Released {
		l.onRelease(itemCount)
	}
}

func (l *Local) getOrigin() *Origin { return &l.origin }

func (*Local) visitMessages(*messageVisitor) {}

func (*Local) isBlocking() bool { return false }

// IsFromLocal reports whether handle's item is derived from the source that local belongs to, and from nothing else.
func IsFromLocal(handle Handle, local *Local) bool { return handle.getOrigin() == &local.origin }
