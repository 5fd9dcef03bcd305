package sqs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/sqs/internal/sqsapi"
)

const maxRedriveReceivers = 32

// RedriveConfig holds the settings of [Redrive]. The zero value moves every message, with no rate limit.
type RedriveConfig struct {
	// Match reports whether to move a message. The default moves all. Calls are not concurrent.
	Match func(Message) bool
	// Rate is the maximum number of messages to move in a second. The default is no limit.
	Rate float64
	// DryRun counts the matches and moves none. It still increments receive counts.
	DryRun bool
	// Force allows a source that has a redrive policy, or an unreadable one; see [ErrRedrivePolicy].
	Force bool
	// OnProgress, if not nil, is called with the counts whenever they change. Calls are not concurrent.
	OnProgress func(ScanStats)
}

// Redrive moves the matching messages of one queue to another, each given by its name, URL or ARN. The other
// messages are in flight while Redrive runs and are visible again when it returns, even if ctx has ended. Their
// receive counts increase by one.
//
// A message is deleted only after SQS has confirmed its copy, so a failure or a crash can duplicate a message but
// cannot lose one. The copy has the body, attributes, group and trace header of the original. On a FIFO destination
// a group keeps its order, a message with no group gets one of its own, and the copy has a new deduplication id.
//
// Redrive ends when it has examined the messages that were on the source at its start. If some of those cannot be
// received, it returns an [ErrIncompleteScan]. If the destination rejects a message as invalid, Redrive leaves that
// message and the rest of its FIFO group in place, continues, and returns an [ErrInvalidMessage]. The counts are
// valid with any error.
func Redrive(ctx context.Context, client *awssqs.Client, from, to string, config RedriveConfig) (ScanStats, error) {
	r := &redrive{config: config}
	if err := r.moveAll(ctx, client, from, to); err != nil {
		return r.scan.stats, fmt.Errorf("sqs: redrive: %w", err)
	}
	return r.scan.stats, nil
}

type redrive struct {
	config      RedriveConfig
	scan        scan
	destination *sqsapi.Queue
	producer    *Producer
	limiter     *rate.Limiter // its burst is the number of messages that are moved together

	firstRejection error // the first ErrInvalidMessage; guarded by scan.mu
}

func (r *redrive) moveAll(ctx context.Context, client *awssqs.Client, from, to string) error {
	if !(r.config.Rate >= 0) { // also true for NaN
		return fmt.Errorf("config.Rate is %v: it must be positive, or zero for no limit", r.config.Rate)
	}
	source, sourceErr := sqsapi.NewQueue(client, from)
	destination, destinationErr := sqsapi.NewQueue(client, to)
	if err := cmp.Or(sourceErr, destinationErr); err != nil {
		return err
	}
	url, err := resolveDestination(ctx, source, destination)
	if err != nil {
		return err
	}
	if r.producer, err = NewProducer(client, url); err != nil {
		return err
	}
	// Every send has returned by the time Close is called, so it has nothing to flush or report.
	defer func() { _ = r.producer.Close(context.WithoutCancel(ctx)) }()

	messagesPerSecond := float64(rate.Inf)
	if r.config.Rate > 0 && !r.config.DryRun {
		messagesPerSecond = min(r.config.Rate, messagesPerSecond)
	}
	// A burst is a tenth of a second's messages, and the receivers hold about one second's.
	tenth := max(1, messagesPerSecond/10)
	r.destination, r.limiter = destination, rate.NewLimiter(rate.Limit(messagesPerSecond), int(min(tenth, sqsapi.MaxBatchEntries)))
	r.scan = scan{
		queue: source, force: r.config.Force, onProgress: r.config.OnProgress, visit: r.moveMatches,
		maxMessages: math.MaxInt, maxReceivers: int(min(tenth, maxRedriveReceivers)),
	}
	err = r.scan.run(ctx)
	return errors.Join(r.firstRejection, err)
}

// resolveDestination returns the URL of destination, after checking that it exists and is not source.
func resolveDestination(ctx context.Context, source, destination *sqsapi.Queue) (string, error) {
	for _, q := range []*sqsapi.Queue{source, destination} {
		if err := resolveQueue(ctx, q); err != nil {
			return "", err
		}
	}
	if source.IsSameQueue(ctx, destination) {
		return "", fmt.Errorf("from and to are both the queue %q: they must differ", source.Name)
	}
	// Resolving a URL makes no request. Other errors are ignored, since a sender needs no permission to read attributes.
	if _, _, err := readScanAttributes(ctx, destination); sqsapi.GetKind(err) == sqsapi.QueueNotFound {
		return "", err
	}
	return destination.ResolveURL(ctx)
}

// moveMatches moves the matching messages of one response, in order.
func (r *redrive) moveMatches(ctx context.Context, messages []Message) error {
	r.scan.updateStats(func(stats *ScanStats) {
		if r.config.Match != nil {
			messages = slices.DeleteFunc(messages, func(m Message) bool { return !r.config.Match(m) })
		}
		stats.Matched += len(messages)
	})
	if r.config.DryRun {
		return nil
	}
	select {
	case <-time.After(r.getLoopDelay()):
	case <-ctx.Done():
	}
	failedGroups := map[string]bool{}
	for chunk := range slices.Chunk(messages, r.limiter.Burst()) {
		// Unlike WaitN, this does not fail early if ctx has a deadline.
		select {
		case <-time.After(r.limiter.ReserveN(time.Now(), len(chunk)).Delay()):
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			break
		}
		// A send that was canceled might still arrive, and its message would then be on both queues.
		if err := r.moveMessages(context.WithoutCancel(ctx), chunk, failedGroups); err != nil {
			return err
		}
	}
	return nil
}

// getLoopDelay returns how long to delay a move so that its copy counts as late if it returns to the source. It is zero
// until the scan has examined more messages than the source had at the start, which suggests that copies are returning.
func (r *redrive) getLoopDelay() time.Duration {
	if stats := r.scan.getStats(); stats.Examined <= stats.Total {
		return 0
	}
	// The cutoff is scanClockTolerance after the start, and the clock offset can be wrong by as much again.
	return time.Until(r.scan.startedAt.Add(2 * scanClockTolerance))
}

// moveMessages sends the messages, and deletes those that were sent. It skips the FIFO groups in failedGroups, and
// adds the groups in which a send fails.
func (r *redrive) moveMessages(ctx context.Context, messages []Message, failedGroups map[string]bool) error {
	messages = slices.DeleteFunc(messages, func(m Message) bool { return failedGroups[m.GroupID] })
	copies := make([]Outgoing, len(messages))
	for i, m := range messages {
		copies[i] = r.buildCopy(m)
	}
	results, _ := r.producer.SendAll(ctx, copies) // each result has its own error

	var sentIDs []string
	var rejection, sendErr error
	for i, result := range results {
		if result.Err == nil {
			sentIDs = append(sentIDs, messages[i].ID)
			continue
		}
		failedGroups[copies[i].GroupID] = r.destination.IsFIFO()
		switch err := fmt.Errorf("message %q was left in place: %w", messages[i].ID, result.Err); {
		case errors.Is(err, ErrInvalidMessage):
			rejection = cmp.Or(rejection, err)
		case !errors.Is(err, ErrGroupBroken):
			sendErr = cmp.Or(sendErr, err)
		}
	}

	undeletedCount, deleteErr := r.scan.held.deleteMessages(sentIDs)
	r.scan.updateStats(func(stats *ScanStats) {
		stats.Moved += len(sentIDs) - undeletedCount
		r.firstRejection = cmp.Or(r.firstRejection, rejection)
	})
	if deleteErr != nil {
		return fmt.Errorf("messages were sent but not deleted, and are now on both queues: %w", deleteErr)
	}
	return sendErr
}

func (r *redrive) buildCopy(m Message) Outgoing {
	outgoing := m.Forward()
	if r.destination.IsFIFO() {
		// Under its old id or by its content, the destination could drop the copy as a duplicate. This id is unique
		// to the original, and is the same if Redrive is repeated after a crash.
		identity := sha256.Sum256(fmt.Appendf(nil, "%s/%s/%s/%d", m.Queue, m.ID, m.SequenceNumber, m.SentAt.UnixMilli()))
		outgoing.DeduplicationID = fmt.Sprintf("redrive-%x", identity)
		outgoing.GroupID = cmp.Or(m.GroupID, outgoing.DeduplicationID)
	}
	return outgoing
}
