package sqs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/internal/failure"
	"github.com/sluice/sluice/internal/health"
	"github.com/sluice/sluice/internal/weakmap"
	"github.com/sluice/sluice/sqs/internal/multiplex"
	"github.com/sluice/sluice/sqs/internal/poll"
	"github.com/sluice/sluice/sqs/internal/sqsapi"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

const (
	kindSourceByPrefix = "sqs.SourceByPrefix"
	listInterval       = 10 * time.Second
	// maxListedQueues bounds the connections of one source, which has a long poll open on each queue.
	maxListedQueues = 10_000
)

var errTooManyQueues = fmt.Errorf("more than %d queues match, and the rest are not read: use a longer prefix, or MatchQueues", maxListedQueues)

// deadLetterNames holds the names of the queues that a pipeline's [DeadLetter] interceptors send to.
var deadLetterNames weakmap.Map[stream.Pipeline, *sync.Map]

func getDeadLetterNames(p *stream.Pipeline) *sync.Map {
	return deadLetterNames.GetOrCreate(p, func() *sync.Map { return new(sync.Map) })
}

// SourceByPrefix is a [Source] for all queues whose names start with prefix, which may be standard or FIFO. [Message.Queue] says which
// one a message came from. The queues divide the pipeline's demand evenly, and share [MaxInFlight] and [MaxBytes].
//
// It lists the queues every 10 s, up to 10,000 of them. A queue that is deleted or denied stops no other, and is tried again while it
// is listed. A queue is skipped if another queue's redrive policy or a [DeadLetter] of the pipeline names it, or if [MatchQueues]
// rejects it. With [UntilEmpty], the queues are listed once, and Run returns the errors of those that could not be read.
//
// It needs sqs:ListQueues, without which Run fails, and sqs:ListDeadLetterSourceQueues on each queue.
func SourceByPrefix(p *stream.Pipeline, client *awssqs.Client, prefix string, opts ...SourceOption) stream.Stream[Message] {
	config, errs := newSourceConfig(opts)
	lister, err := sqsapi.NewLister(client, prefix)
	if err != nil {
		pipeline, output := broker.NewSource[Message](p, broker.Config{Kind: kindSourceByPrefix, Options: config.stageOptions})
		pipeline.GetStage().AddBuildErrors(append(errs, err)...)
		return output
	}
	s := &prefixSource{lister: lister, config: config, queues: map[string]*listedQueue{}, endedRequests: map[string]int64{}}
	pipeline, output := broker.NewSource[Message](p, broker.Config{
		Kind: kindSourceByPrefix, Options: config.stageOptions, Address: lister.Prefix + "*", CanHold: true,
		Redelivery: broker.Ordered, HasKeys: true, ConfirmAttemptLimit: s.confirmMaxReceiveCount,
	})
	s.sourceStage, s.multiplexer = newSourceStage(pipeline, client, &s.config), multiplex.New(pipeline)
	s.reporter.Log = s.stage.GetLogger().With("prefix", lister.Prefix)
	s.stage.Describe("prefix", lister.Prefix)
	s.stage.AddBuildErrors(errs...)
	s.stage.OnSnapshot(s.amendSnapshot)
	s.stage.AddHealthCheck(s.getHealthError)
	s.stage.RunService(s.run)
	return output
}

// MatchQueues has [SourceByPrefix] read only the queues for whose name match returns true. It is called for each queue in each
// listing, never concurrently, until it has accepted that queue.
func MatchQueues(match func(name string) bool) SourceOption {
	return sourceOption(func(c *sourceConfig) error {
		if c.matchQueue = match; match == nil {
			return errors.New("MatchQueues(nil): pass a function")
		}
		return nil
	})
}

// prefixSource lists queues, and runs a [source] for each.
type prefixSource struct {
	*sourceStage
	config      sourceConfig
	lister      *sqsapi.Lister
	multiplexer *multiplex.Multiplexer
	reporter    health.Reporter
	polling     sync.WaitGroup // the sources that may still deliver messages
	running     sync.WaitGroup // the sources that may still settle messages

	mu            sync.Mutex
	queues        map[string]*listedQueue // by name
	endedRequests map[string]int64        // the request counters of the sources that have ended
}

// run lists the queues until the stage drains, and returns when all their sources have.
func (s *prefixSource) run(ctx context.Context, allSettled <-chan struct{}) {
	draining, _ := s.stage.GetContexts()
	s.fitBatchSize(&s.config)
	s.running.Go(func() { s.multiplexer.Run(allSettled) })
	if err := s.listRepeatedly(draining, func(q *listedQueue) { q.run(ctx, draining, allSettled) }); err != nil {
		s.stage.DrainWithError(err)
	}
	s.polling.Wait()
	if err := errors.Join(s.listQueueErrors()...); err != nil && s.config.untilEmpty {
		s.stage.DrainWithError(err)
	}
	s.pipeline.End()
	s.running.Wait()
}

// listRepeatedly has runQueue called in a new goroutine for each queue that must start. It returns an error if the first listing is rejected.
func (s *prefixSource) listRepeatedly(draining context.Context, runQueue func(*listedQueue)) error {
	hasListed := false
	for failureCount := 0; draining.Err() == nil; {
		urls, err := s.listQueues(draining)
		s.updateQueues(urls, err == nil, runQueue)
		s.multiplexer.SetListing(false)
		delay := listInterval
		switch {
		case draining.Err() != nil:
		case err == nil && s.config.untilEmpty:
			return nil
		case err == nil:
			hasListed, failureCount = true, 0
			s.reporter.RecordSuccess(sqsapi.OpListQueues.String())
		case sqsapi.GetKind(err) != sqsapi.Transient && !hasListed:
			return fmt.Errorf("cannot list the queues with prefix %q: %w", s.lister.Prefix, err)
		default:
			s.reporter.RecordFailure(sqsapi.OpListQueues.String(), "the queues could not be listed, and the call will be retried", err)
			if failureCount++; !hasListed {
				delay = poll.Backoff.ComputeDelay(failureCount)
			}
		}
		select {
		case <-time.After(delay):
		case <-draining.Done():
		}
	}
	return nil
}

// listQueues returns the URLs of the queues to read, by name. With an error it returns those of the earlier pages.
func (s *prefixSource) listQueues(ctx context.Context) (map[string]string, error) {
	urlByName := map[string]string{}
	for token := ""; ; {
		urls, nextToken, err := s.lister.ListPage(ctx, token)
		for _, url := range urls {
			if name := path.Base(url); s.acceptsQueue(name) {
				if len(urlByName) == maxListedQueues {
					return urlByName, errTooManyQueues
				}
				urlByName[name] = url
			}
		}
		if token = nextToken; err != nil || token == "" {
			return urlByName, err
		}
	}
}

func (s *prefixSource) acceptsQueue(name string) (isAccepted bool) {
	if _, isDeadLetterTarget := getDeadLetterNames(s.stage.GetPipeline()).Load(name); isDeadLetterTarget {
		return false
	}
	s.mu.Lock()
	isKnown := s.queues[name] != nil
	s.mu.Unlock()
	if isKnown || s.config.matchQueue == nil {
		return true
	}
	if err := failure.CatchPanic(func() error { isAccepted = s.config.matchQueue(name); return nil }); err != nil {
		s.reporter.LogFailure("MatchQueues", "the MatchQueues function failed", err, "queue", name)
	}
	return isAccepted
}

// updateQueues starts the listed queues that are due. A listing can lag, so only its own errors stop a queue that is running.
func (s *prefixSource) updateQueues(urlByName map[string]string, isComplete bool, runQueue func(*listedQueue)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if isComplete {
		maps.DeleteFunc(s.queues, func(name string, q *listedQueue) bool { return q.source == nil && urlByName[name] == "" })
	}
	for name, url := range urlByName {
		q := s.queues[name]
		if q == nil {
			q = &listedQueue{parent: s}
			s.queues[name] = q
		}
		if q.prepareStart(url, len(urlByName)) {
			s.polling.Add(1)
			s.running.Go(func() { runQueue(q) })
		}
	}
}

// listSources returns the sources that are running.
func (s *prefixSource) listSources() (sources []*source) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		if q.source != nil {
			sources = append(sources, q.source)
		}
	}
	return sources
}

// listQueueErrors returns the errors of the queues that cannot be read, in the order of their names.
func (s *prefixSource) listQueueErrors() (errs []error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.queues)) {
		if err := s.queues[name].err; err != nil {
			errs = append(errs, err)
		}
	}
	return errs
}

// getHealthError returns an error if no queue works, and there is a reason other than that none exists.
func (s *prefixSource) getHealthError() error {
	var firstErr error
	for _, source := range s.listSources() {
		err := source.reporter.GetHealthError()
		if err == nil && source.table.Load() != nil {
			return nil
		}
		if firstErr == nil {
			firstErr = err
		}
	}
	if errs := s.listQueueErrors(); firstErr == nil && len(errs) > 0 {
		firstErr = errs[0]
	}
	return errors.Join(s.reporter.GetHealthError(), firstErr)
}

// confirmMaxReceiveCount reports whether every FIFO queue that has had the expected limit still has it. The caller does not say which
// queue its message is from, so only those with unsettled messages are asked.
func (s *prefixSource) confirmMaxReceiveCount(ctx context.Context, expected int) bool {
	return !slices.ContainsFunc(s.listSources(), func(source *source) bool {
		return source.queue.IsFIFO() && source.maxReceiveCount.Load() == int64(expected) && source.hasUnsettled() && !source.confirmMaxReceiveCount(ctx, expected)
	})
}
