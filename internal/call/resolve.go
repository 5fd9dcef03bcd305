package call

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/delivery"
	"github.com/sluice/sluice/internal/failure"
)

// maxLoggedIDs bounds the message ids in the log record of a failed batch.
const maxLoggedIDs = 10

// postponementDelay is the nominal wait of an item whose turn at a limiter or a breaker did not come in time.
const postponementDelay = 2 * time.Second

// resolveFailure counts and logs a group's failure. If the group may be retried, it returns the handle that replaces its leaves.
// Otherwise it returns nil, and the caller settles the leaves with the status.
func (c *Context) resolveFailure(group *groupFailure) (ack.Handle, ack.Status) {
	stage, handle, err := c.invoker.stage, group.getHandle(), group.err
	f := &delivery.Failure{Stage: stage, Err: err, Class: failure.Classify(err), Origin: ack.GetOrigin(handle), DeadLetters: c.result.deadLetters}
	f.Class.Discard = false // shouldDiscard has ruled that out

	// A lost lease cancels the callback for all its messages, which says nothing about any of them.
	isLost := !f.Class.Fatal && c.hasLostMessage()
	switch isHalted := stage.Lifecycle.IsHalted(); {
	case isLost || isHalted:
	case f.Class.Snoozed:
		f.DueAt = time.Now().Add(f.Class.Delay)
	case f.Class.Postponed && delivery.CanHold(handle):
		f.DueAt = time.Now().Add(backoff.AddJitter(postponementDelay))
	}
	if !f.DueAt.IsZero() {
		return c.invoker.getRetrier().Fail(c.extractGroup(group), f), ack.Released
	}
	if isSkipped := f.Class.Skipped || isLost; f.Class.Released || isSkipped || stage.Lifecycle.IsHalted() && errors.Is(err, context.Canceled) {
		if stage.Metrics.Released.Add(1); isSkipped {
			c.recordOnce(handle, failure.Class{Skipped: true}, func() { ack.MarkSkipped(handle) })
		}
		return nil, stage.Lifecycle.GetReleaseStatus()
	}

	if stage.Pipeline.WorkContext.Err() == nil || !errors.Is(err, context.Canceled) {
		stage.Metrics.RecordFailure(err)
		c.invoker.logItem(slog.LevelError, "item failed", ack.ListMessages(handle), err)
	}
	if f.Origin.FromBroker && !f.Class.Fatal {
		f.IsEvidence = c.isEvidence
		return c.invoker.getRetrier().Fail(c.extractGroup(group), f), ack.Failed
	}
	if f.Record(handle); f.Class.Fatal {
		stage.Pipeline.Halt(stage.WrapError(err))
	}
	return nil, ack.Failed
}

// recordKey identifies results that have the same effect on the messages of a batch.
type recordKey struct {
	invoker *Invoker
	class   failure.Class
}

// recordOnce calls record, which takes time proportional to the item's messages, unless another child of the same batch has
// already had a result of this class.
func (c *Context) recordOnce(handle ack.Handle, class failure.Class, record func()) {
	if handle != c.handle || len(c.scope.Messages) <= 1 {
		record()
		return
	}
	ack.Memoize(c.scope.Lease, recordKey{c.invoker, class}, func() struct{} {
		record()
		return struct{}{}
	})
}

// RecordSuccess records that the stage has processed handle's item.
func (i *Invoker) RecordSuccess(handle ack.Handle) { i.recordSuccess(handle, nil) }

// recordSuccess is RecordSuccess for a batch of which only the members in succeeded have, unless that is nil.
func (i *Invoker) recordSuccess(handle, succeeded ack.Handle) {
	stage := i.stage
	if !stage.Properties.FromBroker {
		return
	}
	if now := stage.Pipeline.LastReceiveTime.Load(); now != stage.LastSuccessTime.Load() {
		stage.LastSuccessTime.Store(now)
	}
	if retrier := i.retrier.Load(); retrier != nil && ack.GetOrigin(handle).FromBroker {
		retrier.RecordSuccess(handle, succeeded)
	}
}

func (c *Context) recordDiscard(handle ack.Handle, reason error, isLogged bool) {
	c.invoker.stage.Metrics.RecordDiscard(reason)
	messages := ack.ListMessages(handle)
	c.recordOnce(handle, failure.Class{Discard: true}, func() {
		for _, message := range messages {
			delivery.FromHandle(message).RecordDiscard(reason)
		}
	})
	if isLogged {
		c.invoker.logItem(slog.LevelInfo, "item discarded", messages, reason)
	}
}

func (i *Invoker) logItem(level slog.Level, text string, messages []*ack.Message, err error) {
	ctx := i.stage.Pipeline.WorkContext
	if !i.stage.Pipeline.Logger.Enabled(ctx, level) {
		return
	}
	attrs := failure.BuildLogAttrs(err)
	var ids []string
	for _, message := range messages[:min(len(messages), maxLoggedIDs)] {
		if message.ID != "" {
			ids = append(ids, message.ID)
		}
	}
	if ids != nil {
		attrs = append(attrs, "messages", ids)
	}
	i.stage.GetLogger().Log(ctx, level, text, attrs...)
}
