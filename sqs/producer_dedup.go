package sqs

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/sqs/internal/sqsapi"
)

// deduplicationHints determine the id of a FIFO message that has no DeduplicationID.
type deduplicationHints struct {
	needsUniqueID bool   // see [Outgoing]
	derivedID     string // see [Outgoing]
	contentID     string // the id that the queue would derive from the body before [BeforeSend] replaced it
}

// deduplicator assigns ids to the FIFO messages that need one. An id overrides content-based deduplication, so it
// first reads whether the queue has that setting.
type deduplicator struct {
	queue        *sqsapi.Queue
	idPrefix     string        // random, so that no two producers generate the same id
	lookupLock   chan struct{} // unlike a mutex, waiting for it lets a synctest bubble's time advance
	lookupDone   atomic.Bool
	contentBased atomic.Bool // the queue is known to deduplicate by content
	idRequired   atomic.Bool // the queue is known to require an id on every message
}

func newDeduplicator(q *sqsapi.Queue) *deduplicator {
	return &deduplicator{queue: q, idPrefix: rand.Text() + "-", lookupLock: make(chan struct{}, 1)}
}

// sendWithIDs calls send after assigning the ids that sends need. A message keeps its id for every retry.
func (d *deduplicator) sendWithIDs(ctx context.Context, sends []*pendingSend, send func() error) error {
	d.assignIDs(sends)
	if !slices.ContainsFunc(sends, lacksDeduplicationID) {
		return send()
	}
	if err := d.loadQueueSetting(ctx); err != nil {
		return err
	}
	d.assignIDs(sends)
	err := send()
	// If the lookup was denied or the setting has changed, only this rejection reveals that ids are required. It has no
	// code of its own, and nothing was stored.
	if sqsapi.GetKind(err) == sqsapi.InvalidRequest && strings.Contains(err.Error(), "Deduplication") && slices.ContainsFunc(sends, lacksDeduplicationID) {
		d.idRequired.Store(true)
		d.assignIDs(sends)
		return send()
	}
	return err
}

func lacksDeduplicationID(s *pendingSend) bool { return s.entry.DeduplicationID == "" }

func (d *deduplicator) assignIDs(sends []*pendingSend) {
	for _, s := range sends {
		switch {
		case !lacksDeduplicationID(s):
		case s.deduplication.needsUniqueID || d.idRequired.Load():
			s.entry.DeduplicationID = cmp.Or(s.deduplication.derivedID, d.idPrefix+strconv.FormatInt(s.sequence, 10))
		case d.contentBased.Load():
			s.entry.DeduplicationID = s.deduplication.contentID
		}
	}
}

func (d *deduplicator) loadQueueSetting(ctx context.Context) error {
	if d.lookupDone.Load() {
		return nil
	}
	// The wait is bounded, because every holder has a deadline that is about as early as that of ctx.
	d.lookupLock <- struct{}{}
	defer func() { <-d.lookupLock }()
	if d.lookupDone.Load() {
		return nil
	}
	const name = types.QueueAttributeNameContentBasedDeduplication
	attributes, err := d.queue.GetAttributes(ctx, name)
	if err != nil && sqsapi.GetDeniedPermission(err) != sqsapi.OpGetAttributes.GetPermission() {
		return err
	}
	d.contentBased.Store(attributes[string(name)] == "true")
	d.idRequired.Store(err == nil && !d.contentBased.Load())
	d.lookupDone.Store(true)
	return nil
}
