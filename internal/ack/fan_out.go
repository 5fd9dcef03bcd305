package ack

import (
	"sync"
	"sync/atomic"
)

// fanOutHandle settles its parent when the last of its parts is settled. Every part carries the same handle.
type fanOutHandle struct {
	parent         Handle
	origin         Origin
	group          *leaseGroup // nil unless the parent is derived from several messages
	ownsGroup      bool
	hasIgnoredPart atomic.Bool // an optional branch was canceled

	mu           sync.Mutex
	pendingCount int
	doneCount    int
	status       Status
}

func newFanOutHandle(parent Handle, partCount int) *fanOutHandle {
	fanOut := &fanOutHandle{parent: parent, origin: *parent.getOrigin(), pendingCount: partCount}
	if fanOut.origin.IsShared() {
		if fanOut.group = findLeaseGroup(parent); fanOut.group == nil {
			fanOut.group, fanOut.ownsGroup = newLeaseGroup(ListMessages(parent)), true
		}
	}
	return fanOut
}

// Split returns a handle that replaces handle and must be settled partCount times.
func Split(handle Handle, partCount int) Handle {
	if _, isLocal := handle.(*Local); isLocal {
		return handle
	}
	fanOut := newFanOutHandle(handle, partCount)
	fanOut.origin.IsRun, fanOut.origin.ContainsRun = false, false
	return fanOut
}

// AddPart adds a part to a handle from [Split], one of whose parts the caller holds.
func AddPart(handle Handle) {
	if fanOut, ok := handle.(*fanOutHandle); ok {
		fanOut.mu.Lock()
		fanOut.pendingCount++
		fanOut.mu.Unlock()
	}
}

// RemovePart settles a part of a handle from [Split] that stood for no work.
func RemovePart(handle Handle) {
	if fanOut, ok := handle.(*fanOutHandle); ok {
		fanOut.settlePart(Done, 0)
	}
}

func (f *fanOutHandle) settle(status Status) { f.settlePart(status, 1) }

func (f *fanOutHandle) settlePart(status Status, weight int) {
	f.mu.Lock()
	f.status = combineStatuses(f.status, status)
	if status == Done {
		f.doneCount += weight
	}
	f.pendingCount--
	isLast := f.pendingCount == 0
	f.mu.Unlock()
	if !isLast {
		return
	}
	if f.status == Done && f.doneCount == 0 && f.hasIgnoredPart.Load() {
		f.status = Canceled
	}
	if f.ownsGroup {
		f.group.close()
	}
	f.parent.settle(f.status)
}

func (f *fanOutHandle) getOrigin() *Origin { return &f.origin }

func (f *fanOutHandle) visitMessages(visitor *messageVisitor) {
	if f.group != nil {
		visitor.visitGroup(f.group)
	} else {
		f.parent.visitMessages(visitor)
	}
}

func (f *fanOutHandle) isBlocking() bool { return f.parent.isBlocking() }
