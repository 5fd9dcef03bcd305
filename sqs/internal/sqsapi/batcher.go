package sqsapi

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/batch"
)

// NewDeleteCall returns the batcher's call that deletes each entry's message from q.
func NewDeleteCall[E any](q *Queue, getReceiptHandle func(E) string) batch.Call[E, struct{}] {
	return func(ctx context.Context, r *batch.Request[E, struct{}]) error {
		handles := make([]string, len(r.Entries))
		for i, e := range r.Entries {
			handles[i] = getReceiptHandle(e)
		}
		results, err := q.DeleteBatch(ctx, handles)
		for i := range handles {
			r.SetResult(i, struct{}{}, results[i].Err)
		}
		return err
	}
}

// NewVisibilityCall returns the batcher's call that sets the visibility timeout of each entry's message, in whole seconds.
func NewVisibilityCall[E any](q *Queue, getChange func(E) (receiptHandle string, timeout time.Duration)) batch.Call[E, struct{}] {
	return func(ctx context.Context, r *batch.Request[E, struct{}]) error {
		entries := make([]VisibilityEntry, len(r.Entries))
		for i, e := range r.Entries {
			receiptHandle, timeout := getChange(e)
			entries[i] = VisibilityEntry{ReceiptHandle: receiptHandle, TimeoutSeconds: int32(timeout / time.Second)}
		}
		results, err := q.ChangeVisibilityBatch(ctx, entries)
		for i := range entries {
			r.SetResult(i, struct{}{}, results[i].Err)
		}
		return err
	}
}
