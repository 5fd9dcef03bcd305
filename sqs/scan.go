package sqs

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/sourcegraph/conc"
	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/sqs/internal/sqsapi"
)

const (
	// scanWaitTime is short because a canceled scan waits for its open polls, which could otherwise hide messages.
	scanWaitTime = time.Second
	// scanIdleTimeout is how long a scan polls for messages that the queue's counts report and no receive returns.
	scanIdleTimeout = 3 * time.Second
	// scanClockTolerance covers the error of the clock offset, which is derived from a header in whole seconds.
	scanClockTolerance = 2 * time.Second

	maxLookupAttempts  = 6  // about 2 s of backoff, so that a wrong endpoint fails quickly
	maxReceiveAttempts = 12 // about 25 s
)

var scanBackoff = backoff.Policy{Base: 100 * time.Millisecond, Max: 5 * time.Second}

// ScanStats counts the work of a [Peek] or a [Redrive].
type ScanStats struct {
	Total    int // the approximate number of messages on the queue at the start; zero if it could not be read
	Examined int // messages that were received, excluding Late ones
	Late     int // messages that were received and left in place because they were sent after the start
	Matched  int // examined messages that [RedriveConfig.Match] selected
	Moved    int // matched messages that were sent to the destination and deleted
}

// A scan receives each message of a queue once. SQS has no cursor, so the scan keeps the messages that it has
// received in flight until it ends, and then releases those that were not deleted.
type scan struct {
	queue        *sqsapi.Queue
	force        bool
	maxMessages  int // exact only if maxReceivers is 1
	maxReceivers int
	onProgress   func(ScanStats) // may be nil
	// visit is called with the messages of one response that have not been examined before. Up to maxReceivers calls
	// are concurrent. An error ends the scan.
	visit func(context.Context, []Message) error

	startedAt time.Time
	held      *heldMessages

	mu    sync.Mutex // guards stats, and serializes the user's callbacks
	stats ScanStats
}

func (s *scan) run(ctx context.Context) (err error) {
	s.startedAt = time.Now()
	if err := s.checkQueue(ctx); err != nil {
		return err
	}
	s.held = newHeldMessages(ctx, s.queue)
	defer func() { err = errors.Join(err, s.held.releaseAll()) }()

	for idleSince := time.Now(); ; {
		examinedBefore := s.stats.Examined
		if err := s.receiveUntilIdle(ctx); err != nil || s.stats.Examined >= s.maxMessages {
			return err
		}
		if s.stats.Examined > examinedBefore {
			idleSince = time.Now()
		}
		// A poll can be empty while messages are available, so the queue's counts must agree that none is left.
		depth, _, depthErr := readScanAttributes(ctx, s.queue)
		if depthErr == nil && depth.total <= s.held.getCount() && depth.visible == 0 {
			return nil
		}
		if err := scanBackoff.Sleep(ctx, 1); err != nil {
			return err
		}
		if time.Since(idleSince) >= scanIdleTimeout {
			return s.checkCompleteness(depth, depthErr == nil)
		}
	}
}

// receiveUntilIdle runs receivers until each has had a response with no message to examine. Every other response
// starts one more receiver, up to maxReceivers.
func (s *scan) receiveUntilIdle(ctx context.Context) error {
	receiverCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		receivers     conc.WaitGroup
		receiverSlots = semaphore.NewWeighted(int64(s.maxReceivers))
		firstErr      = make(chan error, 1)
		startReceiver func()
	)
	startReceiver = func() {
		if !receiverSlots.TryAcquire(1) {
			return
		}
		receivers.Go(func() {
			defer receiverSlots.Release(1)
			if err := s.runReceiver(receiverCtx, startReceiver); err != nil {
				select {
				case firstErr <- err:
				default:
				}
				cancel()
			}
		})
	}
	startReceiver()
	receivers.Wait()
	close(firstErr)
	return errors.Join(<-firstErr, context.Cause(ctx))
}

// runReceiver does not report the end of ctx as an error.
func (s *scan) runReceiver(ctx context.Context, startReceiver func()) error {
	for ctx.Err() == nil {
		remainingCount := s.maxMessages - s.getStats().Examined
		if remainingCount <= 0 {
			break
		}
		received, requestedAt, err := s.receiveMessages(ctx, min(remainingCount, sqsapi.MaxBatchEntries))
		if err != nil && ctx.Err() == nil {
			return err
		}
		messages := s.selectUnexamined(received, requestedAt)
		if len(messages) == 0 {
			break
		}
		startReceiver()
		if err := s.visit(ctx, messages); err != nil {
			return err
		}
	}
	return nil
}

// receiveMessages does not cancel a poll when ctx ends: SQS would continue it, and nothing would release its messages.
func (s *scan) receiveMessages(ctx context.Context, maxMessages int) (received []sqsapi.ReceivedMessage, requestedAt time.Time, err error) {
	request := sqsapi.ReceiveRequest{MaxMessages: maxMessages, WaitTime: scanWaitTime, VisibilityTimeout: holdTimeout}
	received, err = retryTransient(ctx, maxReceiveAttempts, func() ([]sqsapi.ReceivedMessage, error) {
		if requestedAt = time.Now(); s.queue.IsFIFO() {
			request.AttemptID = cmp.Or(request.AttemptID, rand.Text())
		}
		received, err := s.queue.Receive(context.WithoutCancel(ctx), request)
		if sqsapi.IsAttemptIDRejected(err) {
			request.AttemptID = ""
		}
		return received, err
	})
	return received, requestedAt, err
}

// selectUnexamined holds all of received, and returns the messages that are neither redelivered nor late. Excluding
// late messages ends the scan of a queue that is still being filled, perhaps with the messages that were just moved.
func (s *scan) selectUnexamined(received []sqsapi.ReceivedMessage, requestedAt time.Time) (messages []Message) {
	cutoff := s.startedAt.Add(s.queue.GetClockOffset() + scanClockTolerance)
	added := s.held.addMessages(received, requestedAt)
	if len(added) == 0 {
		return nil
	}
	for _, raw := range added {
		if !raw.SentAt.After(cutoff) {
			messages = append(messages, newMessage(raw, s.queue.Name))
		}
	}
	s.updateStats(func(stats *ScanStats) {
		stats.Examined += len(messages)
		stats.Late += len(added) - len(messages)
	})
	return messages
}

func (s *scan) getStats() ScanStats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stats
}

func (s *scan) updateStats(update func(*ScanStats)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	update(&s.stats)
	if s.onProgress != nil {
		s.onProgress(s.stats)
	}
}

// retryTransient repeats call while its error can be retried. If ctx ends meanwhile, it returns the context's cause.
func retryTransient[T any](ctx context.Context, maxAttempts int, call func() (T, error)) (T, error) {
	for attemptCount := 1; ; attemptCount++ {
		result, err := call()
		if attemptCount == maxAttempts || sqsapi.GetKind(err) != sqsapi.Transient && !sqsapi.IsAttemptIDRejected(err) {
			return result, err
		}
		if err := scanBackoff.Sleep(ctx, attemptCount); err != nil {
			return result, err
		}
	}
}
