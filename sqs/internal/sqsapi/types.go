package sqsapi

import (
	"context"
	"strings"
	"time"
)

// SQS's limits.
const (
	// MaxBatchEntries is the limit on the entries of a batch request, and on the messages of a receive.
	MaxBatchEntries = 10
	// MaxBatchBytes is the limit on a message and on a batch request.
	MaxBatchBytes = 1 << 20
	// LegacyMaxBatchBytes is that of older servers.
	LegacyMaxBatchBytes = 256 << 10
	// MaxWaitTime is the limit on the wait time of a long poll.
	MaxWaitTime = 20 * time.Second
	// MaxVisibility is the limit on a visibility timeout, and on a message's total time in flight.
	MaxVisibility = 12 * time.Hour
	// MaxLeaseDuration has a margin because SQS rejects a visibility change that would exceed MaxVisibility, instead of
	// shortening it.
	MaxLeaseDuration = MaxVisibility - time.Minute
)

// Attribute is a message attribute. The Value of a Binary attribute holds the raw bytes.
type Attribute struct{ Name, DataType, Value string }

func (a Attribute) isBinary() bool { return strings.HasPrefix(a.DataType, "Binary") }

// ReceiveRequest holds the parameters of one receive. Durations are truncated to whole seconds.
type ReceiveRequest struct {
	MaxMessages       int
	WaitTime          time.Duration // zero selects the queue's setting
	VisibilityTimeout time.Duration // zero selects the queue's setting
	AttemptID         string        // the ReceiveRequestAttemptId of a FIFO receive, or empty

	// BeforeRead, if not nil, is called on the caller's goroutine between the headers and the body of a successful
	// response. contentLength is -1 if it is unknown. It may block, and its error fails the receive.
	BeforeRead func(ctx context.Context, contentLength int64) error
}

// ReceivedMessage is one delivery. A receive requests all message attributes, and the system attributes listed here.
type ReceivedMessage struct {
	ID            string
	ReceiptHandle string
	Body          string
	Attributes    []Attribute // in no particular order

	// HasSystemAttributes is false if the server returned no system attribute. The fields below are then zero.
	HasSystemAttributes bool
	ReceiveCount        int
	SentAt              time.Time
	FirstReceivedAt     time.Time
	GroupID             string
	DeduplicationID     string
	SequenceNumber      string
	TraceHeader         string

	bodyChecksum checksum
}

// SendEntry is one message of a send batch. Zero fields are omitted from the request.
type SendEntry struct {
	Body            string
	Attributes      []Attribute
	DelaySeconds    int32
	GroupID         string
	DeduplicationID string
	TraceHeader     string
}

// VisibilityEntry is one entry of a visibility batch.
type VisibilityEntry struct {
	ReceiptHandle  string
	TimeoutSeconds int32
}

// EntryResult is the result of one batch entry. Only a send sets MessageID and SequenceNumber.
type EntryResult struct {
	MessageID      string
	SequenceNumber string
	Err            error // nil, or an [*Error] whose Origin is [OriginEntry]
}

// BatchResult holds each entry's result at the index that the entry had in the request.
type BatchResult [MaxBatchEntries]EntryResult
