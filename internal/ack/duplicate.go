package ack

// Branch is one of two outputs that receive the same items.
type Branch interface {
	// IsOptional reports whether the branch has finished early on purpose, so that the other one alone decides.
	IsOptional() bool
}

// branchHandle is one branch's part of a fan-out handle.
type branchHandle struct {
	*fanOutHandle
	branch Branch
}

// Duplicate returns one handle for each of two branches that receive the same value. A batch is duplicated member by
// member, so that each branch can fail a part of it.
func Duplicate(handle Handle, firstBranch, secondBranch Branch) (first, second Handle) {
	if _, isLocal := handle.(*Local); isLocal {
		return handle, handle
	}
	batch := FindIndexableBatch(handle)
	if batch == nil {
		fanOut := newFanOutHandle(handle, 2)
		handles := &[2]branchHandle{{fanOut, firstBranch}, {fanOut, secondBranch}}
		return &handles[0], &handles[1]
	}
	firstBatch := &Batch{Ordered: batch.Ordered, Pending: batch.Pending, Values: batch.Values}
	secondBatch := new(*firstBatch)
	for _, member := range TakeMembers(handle) {
		first, second = Duplicate(member, firstBranch, secondBranch)
		firstBatch.Add(first)
		secondBatch.Add(second)
	}
	return firstBatch, secondBatch
}

func (b *branchHandle) settle(status Status) {
	if status == Canceled && b.branch.IsOptional() {
		b.hasIgnoredPart.Store(true)
		b.settlePart(Done, 0)
	} else {
		b.settlePart(status, 1)
	}
}
