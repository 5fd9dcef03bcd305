package call

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/delivery"
	"github.com/sluice/sluice/internal/failure"
)

var errNotCalled = errors.New("an interceptor returned nil without calling the callback")

// result is how far each member of an item has come, over all attempts of one call.
type result struct {
	root member
	// lastErr is the error that describes root: the last attempt's, or what an interceptor made of it.
	lastErr     error
	isSettled   bool
	deadLetters []*delivery.DeadLetterTarget
	value       any // the item's, for a retry, if hasValue
	hasValue    bool
}

// applyError makes the members agree with err, which an interceptor has returned in place of lastErr.
func (r *result) applyError(err error) {
	class, groups := failure.Classify(err), r.root.listFailures()
	switch {
	case r.root.members == nil && len(groups) == 0 && err != nil:
		failTogether([]*member{&r.root}, err)
	case r.root.members == nil && r.root.state == notAttempted:
		failTogether([]*member{&r.root}, failure.Mark(errNotCalled, failure.Class{Discard: true}))
	case r.root.members != nil && !r.isRelated(err, class):
		// The interceptor failed for a reason of its own, which may have undone the successes.
		failTogether(slices.DeleteFunc(slices.Collect(r.root.listLeaves()), func(leaf *member) bool { return leaf.state == discarded }), err)
	default:
		for _, group := range groups {
			switch {
			case group.isCommitted && !class.Fatal:
			case class.Skipped: // a further attempt could not start, which does not undo the failure of this one
			case err == nil:
				group.err = failure.Mark(group.err, failure.Class{Discard: true})
			case r.root.members == nil:
				group.err = err
			case !class.Released:
				group.err = failure.CopyOuterMarks(group.err, err)
			}
		}
	}
	r.lastErr = err
}

// isRelated reports whether err, of the given class, is an interceptor's response to lastErr and not a failure of its own.
func (r *result) isRelated(err error, class failure.Class) bool {
	return err == nil || class.Discard || class.Released || errors.Is(err, r.lastErr)
}

// CountSucceeded returns the number of a batch's members that have succeeded in this call, unless err fails them too. c may be nil.
func (c *Context) CountSucceeded(err error) (count int) {
	if c == nil {
		return 0
	}
	r := c.result
	if r == nil || r.root.members == nil || !r.isRelated(err, failure.Classify(err)) {
		return 0
	}
	for leaf := range r.root.listLeaves() {
		if leaf.state == succeeded {
			count++
		}
	}
	return count
}

func (c *Context) getResult() *result {
	if c.result == nil {
		c.result = &result{root: member{handle: c.handle}}
		if c.hasSucceeded {
			c.result.root.state = succeeded
		}
	}
	return c.result
}

// keepValue records the item's value, with which it can re-enter the stage.
func (c *Context) keepValue(value any) {
	r := c.getResult()
	r.value, r.hasValue = value, true
}

// syncResult returns the call's result after err, or nil if the context is not a running callback's.
func (c *Context) syncResult(err error) *result {
	if c == nil || !c.isRunning {
		return nil
	}
	c.getResult().applyError(err)
	return c.result
}

// shouldDiscard reports whether the group's error drops it. A Partial that could not be attributed to members does so
// only where no member that it does not name would be dropped without having been processed.
func (c *Context) shouldDiscard(group *groupFailure) bool {
	class := failure.Classify(group.err)
	if class.Fatal || failure.FindPartial(group.err) == nil {
		return class.Discard && !class.Fatal
	}
	origin, value := ack.GetOrigin(group.getHandle()), group.leaves[0].value
	hasOneMember := len(group.leaves) == 1 && !origin.IsShared() && (value.Kind() != reflect.Slice || value.Len() <= 1)
	return failure.DiscardsAllNamed(group.err) && (hasOneMember || c.isSink && !origin.ContainsRun)
}

// HandleOwnFailures calls handle for each failure in err, the result of an interceptor's next, that concerns at most one
// message. handle returns nil to discard the item, or an error to replace the failure. The result is what is left of err.
func HandleOwnFailures(ctx context.Context, err error, handle func(context.Context, error) error) error {
	c := FromContext(ctx)
	if err == nil || c.IsInterrupted(err) {
		return err
	}
	r := c.syncResult(err)
	if r == nil {
		return handleEachNamed(ctx, err, handle)
	}
	for _, group := range r.root.listFailures() {
		groupHandle := group.getHandle()
		origin := ack.GetOrigin(groupHandle)
		if origin.IsShared() || group.isCommitted {
			continue
		}
		groupCtx := &Context{invoker: c.invoker, handle: groupHandle, origin: origin, parent: ctx, scope: ack.Scope{Messages: ack.ListMessages(groupHandle)}}
		if remainingErr := handleEachNamed(groupCtx, group.err, handle); remainingErr != nil {
			group.err = remainingErr
		} else if group.err = failure.Mark(group.err, failure.Class{Discard: true}); c.shouldDiscard(group) {
			c.recordDiscard(groupHandle, group.err, false)
			group.setState(discarded)
		}
	}
	r.lastErr = r.root.buildError()
	return r.lastErr
}

// handleEachNamed calls handle for err, or for each error that it names if it has a Partial, except for releases. The result
// is nil if handle discards them all.
func handleEachNamed(ctx context.Context, err error, handle func(context.Context, error) error) error {
	if failure.Classify(err).Released {
		return err
	}
	partial := failure.FindPartial(err)
	if partial == nil {
		return handle(ctx, err)
	}
	errs := map[int]error{}
	for _, index := range partial.ListIndexes() {
		errs[index] = handleEachNamed(ctx, failure.CopyOuterMarks(partial.Errors[index], err), handle)
	}
	return failure.NewPartial(errs)
}

// RegisterDeadLetter records that target covers the failures in err, the result of an interceptor's next. A failure
// for which the target is due can no longer be discarded by the interceptors outside.
func RegisterDeadLetter(ctx context.Context, err error, target *delivery.DeadLetterTarget) {
	c := FromContext(ctx)
	if err == nil || !c.GetOrigin().FromBroker {
		return
	}
	r := c.syncResult(err)
	if r == nil {
		return
	}
	if !slices.Contains(r.deadLetters, target) {
		r.deadLetters = append(r.deadLetters, target)
	}
	for _, group := range r.root.listFailures() {
		class, message := failure.Classify(group.err), ack.GetOrigin(group.getHandle()).Message
		if message != nil && !class.Released && !c.shouldDiscard(group) && delivery.FromHandle(message).IsDueForDeadLetter(target, class) {
			group.isCommitted = true
		}
	}
}

// applyDiscards drops the members whose errors request it.
func (c *Context) applyDiscards() {
	for _, group := range c.result.root.listFailures() {
		if c.shouldDiscard(group) {
			c.recordDiscard(group.getHandle(), group.err, true)
			group.setState(discarded)
		}
	}
}

// settleResult settles every member. It resolves all failures before it settles any, so that one that ends the run
// does so before a successor can start. If forward is not nil, it receives the members that have succeeded.
func (c *Context) settleResult(forward func(*member)) {
	root, stage := &c.result.root, c.invoker.stage
	c.result.isSettled = true
	var retried []ack.Item[ack.Status]
	for _, group := range root.listFailures() {
		handle, status := c.resolveFailure(group)
		if handle != nil {
			retried = append(retried, ack.Item[ack.Status]{Value: status, Handle: handle})
		}
		for _, leaf := range group.leaves {
			leaf.status = status
		}
	}
	c.recordSucceededMembers()
	for _, item := range retried {
		ack.Settle(item.Handle, item.Value)
	}
	for leaf := range root.listLeaves() {
		if leaf.state == notAttempted {
			stage.Metrics.Released.Add(1)
			ack.MarkSkipped(leaf.handle)
			leaf.status = ack.Released
		}
	}
	root.settle(forward)
}

// recordSucceededMembers follows the failures of the same call, so that they start no streak.
func (c *Context) recordSucceededMembers() {
	root, members := &c.result.root, new(ack.Batch)
	for leaf := range root.listLeaves() {
		if leaf.state == succeeded {
			members.Add(leaf.handle)
		}
	}
	if members.Len() > 0 && root.members == nil {
		c.invoker.RecordSuccess(c.handle)
	} else if members.Len() > 0 {
		c.invoker.recordSuccess(c.handle, members)
	}
}
