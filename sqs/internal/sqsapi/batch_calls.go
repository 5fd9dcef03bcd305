package sqsapi

import (
	"context"
	"fmt"
	"slices"
)

// entryIDs holds the id of the entry at each index of a batch.
var entryIDs = [MaxBatchEntries]string{"0", "1", "2", "3", "4", "5", "6", "7", "8", "9"}

// batchResponse holds what a response states about the entry at each index.
type batchResponse [MaxBatchEntries]responseEntry

type responseEntry struct {
	isListed                  bool
	bodyChecksum              checksum
	messageID, sequenceNumber string
	failure                   *entryFailure // nil if the entry succeeded
}

type entryFailure struct {
	code, message string
	senderFault   bool
}

// setEntry ignores an unknown id. A failure takes precedence over a success with the same id.
func (r *batchResponse) setEntry(id string, entry responseEntry) {
	if i := slices.Index(entryIDs[:], id); i >= 0 && (entry.failure != nil || r[i].failure == nil) {
		entry.isListed = true
		r[i] = entry
	}
}

// SendBatch sends up to [MaxBatchEntries] messages. The caller sets the deadline.
func (q *Queue) SendBatch(ctx context.Context, entries []SendEntry) (BatchResult, error) {
	var response batchResponse
	result, err := q.invokeBatch(ctx, OpSend, entries, &response, transport.sendBatch)
	if err != nil {
		return result, err
	}
	for i := range entries {
		if result[i].Err == nil && !q.isChecksumValid(entries[i].Body, response[i].bodyChecksum) {
			result[i] = EntryResult{Err: &Error{
				Op: OpSend, Queue: q.Name, Origin: OriginEntry, Kind: ChecksumMismatch,
				text: fmt.Sprintf("message %.100q was stored, but its MD5 checksum does not match the body that was sent", result[i].MessageID),
			}}
		}
	}
	return result, nil
}

// DeleteBatch deletes up to [MaxBatchEntries] messages. The caller sets the deadline.
func (q *Queue) DeleteBatch(ctx context.Context, receiptHandles []string) (BatchResult, error) {
	return q.invokeBatch(ctx, OpDelete, receiptHandles, new(batchResponse), transport.deleteBatch)
}

// ChangeVisibilityBatch sets the visibility timeout of up to [MaxBatchEntries] messages. The caller sets the deadline.
func (q *Queue) ChangeVisibilityBatch(ctx context.Context, entries []VisibilityEntry) (BatchResult, error) {
	return q.invokeBatch(ctx, OpChangeVisibility, entries, new(batchResponse), transport.changeVisibilityBatch)
}

func (q *Queue) invokeBatch[Entry any](ctx context.Context, op Operation, entries []Entry, response *batchResponse,
	method func(transport, context.Context, string, []Entry, *batchResponse) error,
) (result BatchResult, err error) {
	url, err := q.ResolveURL(ctx)
	if err != nil {
		return result, err
	}
	_, err = q.invoke(ctx, op, func() (struct{}, error) { return struct{}{}, method(q.transport, ctx, url, entries, response) })
	if err != nil {
		return result, err
	}
	for i := range entries {
		switch entry := &response[i]; {
		case entry.failure != nil:
			result[i].Err = q.newEntryError(op, entry.failure.code, entry.failure.message, entry.failure.senderFault)
		case entry.isListed:
			result[i] = EntryResult{MessageID: entry.messageID, SequenceNumber: entry.sequenceNumber}
		default:
			result[i].Err = &Error{
				Op: op, Queue: q.Name, Origin: OriginEntry, Kind: Transient,
				text: "the response lists the entry neither as successful nor as failed",
			}
		}
	}
	return result, nil
}
