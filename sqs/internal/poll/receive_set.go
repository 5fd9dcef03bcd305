package poll

import (
	"slices"
	"sync/atomic"
	"time"
)

// maxSmallBody is the size of a response that any usable link transfers within minStallTime.
const maxSmallBody = 64 << 10

// Request holds the parameters of one receive.
type Request struct {
	MaxMessages int
	WaitTime    time.Duration
	// AttemptID is set on a FIFO queue, which returns the same messages when a failed receive is repeated with it.
	AttemptID string

	isReadingLargeBody atomic.Bool
}

// RecordContentLength records that the response's headers have arrived.
func (r *Request) RecordContentLength(bytes int) { r.isReadingLargeBody.Store(bytes > maxSmallBody) }

// ReceiveStats describes the response to one receive.
type ReceiveStats struct {
	MessageCount int
	HeadCount    int // the distinct groups of a FIFO response; otherwise MessageCount
	EarlyCount   int // the deferred copies that were not due, and so did not enter the pipeline
	Bytes        int
	OldestAge    time.Duration // from the earliest SentTimestamp to the response's headers, across two clocks
	HeaderTime   time.Duration // from the request to the response's headers
	TransferTime time.Duration // of reading and decoding the body
}

// receive is one call, and its result once it has ended.
type receive struct {
	Request
	startedAt   time.Time
	concurrency int  // the receives in flight when it started, including itself
	isRetry     bool // an earlier receive had the same AttemptID
	stats       ReceiveStats
	err         error
}

// receiveSet holds the receives in flight, oldest first. The first stalledCount of them are presumed to have stalled,
// and are not expected to return messages.
type receiveSet struct {
	receives       []*receive
	stalledCount   int
	requestedCount int // the sum of MaxMessages
	expectedCount  int // the same, without the stalled receives
}

func (s *receiveSet) add(r *receive) {
	s.receives = append(s.receives, r)
	s.requestedCount += r.MaxMessages
	s.expectedCount += r.MaxMessages
}

func (s *receiveSet) remove(r *receive) {
	index := slices.Index(s.receives, r)
	s.receives = slices.Delete(s.receives, index, index+1)
	s.requestedCount -= r.MaxMessages
	if index < s.stalledCount {
		s.stalledCount--
	} else {
		s.expectedCount -= r.MaxMessages
	}
}

// countActive returns the number of receives that have not stalled.
func (s *receiveSet) countActive() int { return len(s.receives) - s.stalledCount }

// getNextStallCandidate returns the oldest receive that has not stalled. It returns nil if there is none, or if that
// receive is reading a large body, which another receive would only slow down.
func (s *receiveSet) getNextStallCandidate() *receive {
	if s.countActive() == 0 || s.receives[s.stalledCount].isReadingLargeBody.Load() {
		return nil
	}
	return s.receives[s.stalledCount]
}

// markStalled marks the receives that started at or before cutoff as stalled, and reports whether there were any.
func (s *receiveSet) markStalled(cutoff time.Time) (marked bool) {
	for r := s.getNextStallCandidate(); r != nil && !r.startedAt.After(cutoff); r = s.getNextStallCandidate() {
		s.stalledCount++
		s.expectedCount -= r.MaxMessages
		marked = true
	}
	return marked
}

// clearStalled marks every receive as active.
func (s *receiveSet) clearStalled() { s.stalledCount, s.expectedCount = 0, s.requestedCount }
