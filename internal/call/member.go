package call

import (
	"bytes"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"unsafe"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/failure"
)

type memberState uint8

const (
	notAttempted memberState = iota
	failed
	succeeded
	discarded
	extracted // it is settled as a part of an item that may be retried
)

// member is an item whose callback has failed, or one member of it if the item is a batch. It is a leaf until a partial
// error expands it. Values are held by reflection, because a sink's type parameter does not say that it is a slice.
type member struct {
	handle ack.Handle
	parent *member // its batch, or nil
	index  int     // in its batch
	value  reflect.Value
	sent   reflect.Value // what the last attempt had at this member's index

	members   []*member // nil for a leaf
	isOrdered bool
	pending   *ack.PendingCounter
	maxDepth  int8 // how many levels of batches a partial error may expand

	state   memberState   // of a leaf
	failure *groupFailure // of a failed leaf
	status  ack.Status    // of a leaf, once it is resolved
}

// groupFailure is one error, and the leaves that it failed together.
type groupFailure struct {
	err    error
	leaves []*member
	// isCommitted is true if a dead-letter target is due to take the message, so err can no longer be discarded.
	isCommitted bool
}

func failTogether(leaves []*member, err error) {
	group := &groupFailure{err: err, leaves: leaves}
	for _, leaf := range leaves {
		leaf.state, leaf.failure = failed, group
	}
}

// getHandle returns a handle for inspecting what the group is derived from. It is never settled.
func (g *groupFailure) getHandle() ack.Handle {
	if len(g.leaves) == 1 {
		return g.leaves[0].handle
	}
	batch := new(ack.Batch)
	for _, leaf := range g.leaves {
		batch.Add(leaf.handle)
	}
	return batch
}

func (g *groupFailure) setState(state memberState) {
	for _, leaf := range g.leaves {
		leaf.state = state
	}
}

// expand turns a leaf into the members of its batch, if the indexes of its value identify them.
func (m *member) expand() bool {
	batch := ack.FindIndexableBatch(m.handle)
	if m.maxDepth == 0 || batch == nil || m.value.Kind() != reflect.Slice || m.value.Len() != batch.Len() {
		return false
	}
	values := m.value
	if batch.Values != nil {
		if values = reflect.ValueOf(batch.Values); values.Type() != m.value.Type() {
			return false
		}
	}
	m.isOrdered, m.pending = batch.Ordered, batch.Pending
	for i, handle := range ack.TakeMembers(m.handle) {
		m.members = append(m.members, &member{handle: handle, parent: m, index: i, value: values.Index(i), sent: values.Index(i), maxDepth: m.maxDepth - 1})
	}
	return true
}

func (m *member) visitLeaves(yield func(*member) bool) bool {
	if m.members == nil {
		return yield(m)
	}
	for _, child := range m.members {
		if !child.visitLeaves(yield) {
			return false
		}
	}
	return true
}

func (m *member) listLeaves() iter.Seq[*member] {
	return func(yield func(*member) bool) { m.visitLeaves(yield) }
}

func (m *member) hasLeaf(predicate func(*member) bool) bool {
	return !m.visitLeaves(func(leaf *member) bool { return !predicate(leaf) })
}

func (m *member) hasState(state memberState) bool {
	return m.hasLeaf(func(leaf *member) bool { return leaf.state == state })
}

// listFailures returns each failure that still stands once, with only the leaves that it still applies to.
func (m *member) listFailures() (groups []*groupFailure) {
	seen := map[*groupFailure]bool{}
	for leaf := range m.listLeaves() {
		if group := leaf.failure; leaf.state == failed && !seen[group] {
			seen[group] = true
			group.leaves = slices.DeleteFunc(group.leaves, func(other *member) bool {
				return other.members != nil || other.state != failed || other.failure != group
			})
			groups = append(groups, group)
		}
	}
	return groups
}

// buildError returns the error of the leaves that are failed, by their original indexes, or nil.
func (m *member) buildError() error {
	if m.members == nil && m.state == failed {
		return m.failure.err
	}
	errs := map[int]error{}
	for i, child := range m.members {
		errs[i] = child.buildError()
	}
	return failure.NewPartial(errs)
}

// hasFinalFailure reports whether m has a failed leaf that another attempt cannot help.
func (m *member) hasFinalFailure() bool {
	return m.hasLeaf(func(leaf *member) bool {
		if leaf.state != failed {
			return false
		}
		class := failure.Classify(leaf.failure.err)
		return class.Permanent || class.Discard
	})
}

func (m *member) needsRetry() bool {
	if m.members == nil {
		return m.state == notAttempted || m.state == failed && !m.hasFinalFailure()
	}
	return len(m.listRetryMembers()) > 0
}

// listRetryMembers returns the members that another attempt includes. In a run, none overtakes a final failure.
func (m *member) listRetryMembers() (members []*member) {
	for _, child := range m.members {
		if child.needsRetry() {
			members = append(members, child)
		}
		if m.isOrdered && child.hasFinalFailure() {
			break
		}
	}
	return members
}

func (m *member) listRetryLeaves() (leaves []*member) {
	if m.members == nil {
		return []*member{m}
	}
	for _, child := range m.listRetryMembers() {
		leaves = append(leaves, child.listRetryLeaves()...)
	}
	return leaves
}

// buildRetryValue returns the value for another attempt.
func (m *member) buildRetryValue() reflect.Value {
	if m.members == nil {
		return m.value
	}
	values := reflect.MakeSlice(m.value.Type(), 0, len(m.members))
	for _, child := range m.listRetryMembers() {
		child.sent = child.buildRetryValue()
		values = reflect.Append(values, child.sent)
	}
	return values
}

// recordAttempt applies the result of an attempt. given is the value that the callback received, as it left it.
func (m *member) recordAttempt(err error, given reflect.Value) {
	partial := failure.FindPartial(err)
	if partial != nil && (m.members != nil || m.expand()) {
		attempted := m.listRetryMembers()
		if rangeErr := partial.CheckIndexes(len(attempted)); rangeErr != nil {
			err = rangeErr
		} else if m.areIndexesValid(attempted, partial, given) {
			m.recordPartial(attempted, partial, err, given)
			return
		} else {
			// The marks of the members' errors are dropped, since it is not known which members they concern.
			err = failure.Mark(fmt.Errorf("the callback changed its batch, so the indexes of stream.Partial do not identify members: %s", err.Error()),
				failure.Class{Fatal: failure.Classify(err).Fatal})
		}
	}
	leaves := m.listRetryLeaves()
	if err != nil {
		failTogether(leaves, err)
		return
	}
	for _, leaf := range leaves {
		leaf.state = succeeded
	}
}

// areIndexesValid reports whether the indexes of partial still identify the members. A callback may have sorted its
// slice in place, and then names values by their new indexes.
func (m *member) areIndexesValid(attempted []*member, partial *failure.Partial, given reflect.Value) bool {
	isFromBroker := ack.GetOrigin(m.handle).FromBroker
	if given.Len() != len(attempted) {
		return false
	}
	for i, child := range attempted {
		switch {
		case !isFromBroker && child.members == nil: // local items need no acknowledgement, so only the values matter
			child.value = given.Index(i)
		case len(attempted) > 1 && (m.isOrdered || partial.Errors[i] != nil) && !isSameValue(given.Index(i), child.sent):
			return false
		}
	}
	return true
}

// isSameValue compares the memory of two values first, because reflect.DeepEqual finds a NaN or a function unequal to its copy.
func isSameValue(a, b reflect.Value) bool {
	getBytes := func(v reflect.Value) []byte { return unsafe.Slice((*byte)(v.Addr().UnsafePointer()), v.Type().Size()) }
	return a.CanAddr() && b.CanAddr() && bytes.Equal(getBytes(a), getBytes(b)) || reflect.DeepEqual(a.Interface(), b.Interface())
}

func (m *member) recordPartial(attempted []*member, partial *failure.Partial, err error, given reflect.Value) {
	var (
		sharedLeaves []*member
		sharedErr    error
		isStopped    bool
	)
	for i, child := range attempted {
		memberErr := failure.CopyOuterMarks(partial.Errors[i], err)
		switch {
		case failure.Classify(memberErr).Shared && (!isStopped || sharedErr != nil):
			sharedLeaves, sharedErr = append(sharedLeaves, child.listRetryLeaves()...), memberErr
		case !isStopped:
			child.recordAttempt(memberErr, given.Index(i))
		default:
			for _, leaf := range child.listRetryLeaves() {
				leaf.state = notAttempted
			}
		}
		isStopped = isStopped || m.isOrdered && memberErr != nil
	}
	failTogether(sharedLeaves, sharedErr)
}

// settle settles every leaf with its status, except that a leaf that has succeeded goes to forward, if that is not nil.
func (m *member) settle(forward func(*member)) {
	switch {
	case m.members != nil:
		m.pending.Begin()
		defer m.pending.End()
		for _, child := range m.members {
			child.settle(forward)
		}
	case m.state == extracted:
	case m.state == succeeded && forward != nil:
		forward(m)
	default:
		ack.Settle(m.handle, m.status)
	}
}
