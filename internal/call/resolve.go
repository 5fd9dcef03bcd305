package call

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/delivery"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/failure"
	"github.com/sluice/sluice/internal/outage"
)

// maxLoggedIDs bounds the message ids in the log record of a failed batch.
const maxLoggedIDs = 10

// resolveFailure counts and logs the failure of one item, records it on its messages, and returns the item's status.
// If isEvidence, the failure counts toward an outage.
func (c *Context) resolveFailure(handle ack.Handle, err error, isEvidence bool) ack.Status {
	stage, class := c.invoker.stage, failure.Classify(err)
	messages, origin := ack.ListMessages(handle), ack.GetOrigin(handle)
	class.Discard = false // shouldDiscard has ruled that out
	record := &delivery.Failure{Stage: stage, Epoch: stage.Outage.GetEpoch(), Err: err, Class: class, Origin: origin, DeadLetters: c.deadLetters}

	// A lost lease cancels the callback for all its messages, which says nothing about any of them.
	isSkipped := class.Skipped || !class.Fatal && c.hasLostMessage()
	if class.Released || isSkipped || stage.Lifecycle.IsHalted() && errors.Is(err, context.Canceled) {
		stage.Metrics.Released.Add(1)
		if isSkipped {
			record.Class = failure.Class{Released: true}
			c.recordOnce(handle, record.Class, func() {
				if ack.MarkSkipped(handle); stage.Outage.IsActive() { // as at an open breaker; the sources then hold the messages
					recordRelease(messages, record)
				}
			})
		}
		return stage.Lifecycle.GetReleaseStatus()
	}

	if stage.Pipeline.WorkContext.Err() == nil || !errors.Is(err, context.Canceled) {
		stage.Metrics.RecordFailure(err)
		c.invoker.logItem(slog.LevelError, "item failed", messages, err)
	}
	c.recordOnce(handle, class, func() {
		ack.MarkFailed(handle)
		var evidence []outage.Evidence
		for _, message := range messages {
			m := delivery.FromHandle(message)
			if e := m.RecordFailure(record); m.GetSource().CanHold {
				evidence = append(evidence, e)
			}
		}
		if isEvidence && evidence != nil && !class.Permanent && stage.Outage.RecordFailure(evidence) {
			stage.GetLogger().Error("outage: consecutive calls have failed, so messages are held until one succeeds", "error", err.Error())
		}
	})

	if class.Fatal {
		stage.Pipeline.Halt(stage.WrapError(err))
	} else if origin.IsFailureFatal {
		engine.StopAtFailure(stage, err)
	}
	return ack.Failed
}

// recordKey identifies results that have the same effect on the messages of a batch.
type recordKey struct {
	invoker *Invoker
	epoch   uint64
	class   failure.Class
}

// recordOnce calls record, which takes time proportional to the item's messages, unless another child of the same batch has
// already had a result of this class. The children of a batch thus also count once toward an outage.
func (c *Context) recordOnce(handle ack.Handle, class failure.Class, record func()) {
	if handle != c.handle || len(c.scope.Messages) <= 1 {
		record()
		return
	}
	ack.Memoize(c.scope.Lease, recordKey{c.invoker, c.invoker.stage.Outage.GetEpoch(), class}, func() struct{} {
		record()
		return struct{}{}
	})
}

// RecordSuccess records that the stage has processed an item, which ends an outage.
func (i *Invoker) RecordSuccess() {
	if stage := i.stage; stage.Properties.FromBroker && stage.Outage.RecordSuccess(stage.Pipeline.LastReceiveTime.Load()) {
		stage.GetLogger().Info("outage ended", "duration", time.Since(stage.Outage.GetStartTime()).Round(time.Millisecond))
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

// ReleaseAfter releases an item, and asks its sources to redeliver it after delay.
func (i *Invoker) ReleaseAfter(handle ack.Handle, delay time.Duration) {
	recordRelease(ack.ListMessages(handle), &delivery.Failure{Stage: i.stage, Class: failure.Class{Released: true, Delayed: true, Delay: delay}})
	i.stage.Release(handle)
}

func recordRelease(messages []*ack.Message, record *delivery.Failure) {
	for _, message := range messages {
		delivery.FromHandle(message).RecordFailure(record)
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
