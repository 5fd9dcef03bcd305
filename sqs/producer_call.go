package sqs

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/sqs/internal/sqsapi"
)

type sendRequest = batch.Request[*pendingSend, Receipt]

// sendOutage is a sequence of requests that have all failed transiently.
type sendOutage struct {
	startedAt, lastFailedAt time.Time
	lastErr                 error
}

// validateAttempt returns an error if s must no longer be sent.
//
// The retry time runs from the first attempt, because a message can be queued for longer than that behind its group
// or a slow network without any failure. Time in the buffer during an outage does count: few requests are in flight
// then, so a full buffer would otherwise take hours to fail.
func (p *Producer) validateAttempt(s *pendingSend) error {
	if s.senderCtx != nil && s.senderCtx.Err() != nil {
		return context.Cause(s.senderCtx)
	}
	if outage := p.outage.Load(); outage != nil && p.config.retryDuration > 0 {
		if s.retryDeadline.IsZero() {
			s.retryDeadline = s.acceptedAt.Add(max(outage.startedAt.Sub(s.acceptedAt), 0)).Add(p.config.retryDuration)
		}
		if !outage.lastFailedAt.Before(s.retryDeadline) {
			return outage.lastErr
		}
	}
	return p.getPredecessorError(s)
}

func (p *Producer) shouldRetry(s *pendingSend, _ int, _ error) bool {
	if s.overtaken || !time.Now().Before(s.retryDeadline) {
		return false
	}
	p.retryCount.Add(1)
	return true
}

func (p *Producer) sendBatch(ctx context.Context, request *sendRequest) error {
	startedAt := time.Now()
	for _, s := range request.Entries {
		if s.retryDeadline.IsZero() {
			s.retryDeadline = startedAt.Add(p.config.retryDuration)
		}
	}
	var err error
	if p.queue.IsFIFO() {
		err = p.deduplicator.sendWithIDs(ctx, request.Entries, func() error { return p.sendEntries(ctx, request) })
	} else if err = p.delayScheduler.setDelays(ctx, request.Entries); err == nil {
		err = p.sendEntries(ctx, request)
	}
	p.updateOutage(err)
	if err == nil {
		p.reporter.RecordSuccess(sqsapi.OpSend.String())
	} else if !errors.Is(ctx.Err(), context.Canceled) {
		p.reporter.RecordFailure(sqsapi.OpSend.String(), "a send failed", err)
	}
	return err
}

// updateOutage records the error of a request, which may be nil.
func (p *Producer) updateOutage(err error) {
	if err == nil || sqsapi.GetKind(err) != sqsapi.Transient {
		p.outage.Store(nil)
		return
	}
	now := time.Now()
	previous, current := p.outage.Load(), &sendOutage{now, now, err}
	if previous != nil {
		current.startedAt = previous.startedAt
	}
	p.outage.CompareAndSwap(previous, current) // a concurrent success takes precedence
}

func (p *Producer) sendEntries(ctx context.Context, request *sendRequest) error {
	entries := make([]sqsapi.SendEntry, len(request.Entries))
	for i, s := range request.Entries {
		entries[i] = s.entry
	}
	results, err := p.queue.SendBatch(ctx, entries)
	if err != nil {
		return err
	}
	for i, result := range results[:len(entries)] {
		request.SetResult(i, Receipt{result.MessageID, result.SequenceNumber}, result.Err)
	}
	if p.config.packGroups {
		markOvertaken(request.Entries, &results)
	}
	return nil
}
