package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/stream/operator"
)

// maxConfirmationDelay is how long a producer may go without any confirmation, while it waits for one, and still be healthy.
const maxConfirmationDelay = 30 * time.Second

// recordErrors are those that a record itself causes. A broker returns them for the record's whole batch.
var recordErrors = []error{kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.InvalidTimestamp}

// producer sends single records through a client, and fails a record only for its own fault or the brokers'.
type producer struct {
	client *kgo.Client
	// sends has one permit for each send in progress. A record that must be sent alone takes them all.
	sends *semaphore.Weighted

	mu           sync.Mutex
	pendingCount int
	waitingSince time.Time // the later of the last result and the start of the first pending send
}

// newProducer returns a producer for topic, which may be empty. A topic that is missing at the start ends Run.
func newProducer(stage *operator.Stage, client *kgo.Client, topic string) (*producer, error) {
	switch {
	case client == nil:
		return nil, errors.New("client is nil")
	case client.OptValue(kgo.RequiredAcks) == kgo.NoAck():
		return nil, errors.New("client has RequiredAcks(NoAck()), so no broker would confirm a record: remove that option")
	case client.OptValue(kgo.ManualFlushing) == true:
		return nil, errors.New("client has ManualFlushing, so it would send nothing: remove that option")
	case client.OptValue(kgo.TransactionalID) != "":
		return nil, errors.New("client has a TransactionalID, so a confirmed record could still be aborted: remove that option")
	case client.OptValue(kgo.DefaultProduceTopicAlways) == true && topic != "" && client.OptValue(kgo.DefaultProduceTopic) != topic:
		return nil, fmt.Errorf("client has DefaultProduceTopicAlways, so no record would reach topic %q: remove that option", topic)
	}
	p := &producer{client: client, sends: semaphore.NewWeighted(math.MaxInt32)}
	stage.AddHealthCheck(p.checkHealth)
	if topic != "" {
		stage.RunService(func(ctx context.Context, settled <-chan struct{}) {
			ctx, cancel := context.WithTimeout(ctx, requestTimeout)
			defer cancel()
			go func() {
				select {
				case <-settled:
					cancel()
				case <-ctx.Done():
				}
			}()
			if err := checkTopics(ctx, client, topic); isAnyOf(err, configurationErrors) {
				stage.DrainWithError(fmt.Errorf("kafka: %w", err))
			}
		})
	}
	return p, nil
}

// send returns nil when the brokers have confirmed a copy of value. Only an error in recordErrors is the record's own.
func (p *producer) send(ctx context.Context, value kgo.Record) error {
	for {
		err := p.sendWithPermits(ctx, value, 1)
		if isAnyOf(err, recordErrors) {
			err = p.sendWithPermits(ctx, value, math.MaxInt32)
		}
		// When the context of one record ends, the client fails all the records that it has buffered for that partition.
		if ctx.Err() != nil || !isAnyOf(err, []error{context.Canceled, context.DeadlineExceeded}) || p.client.Context().Err() != nil {
			return err
		}
	}
}

func (p *producer) sendWithPermits(ctx context.Context, value kgo.Record, permitCount int64) error {
	if err := p.sends.Acquire(ctx, permitCount); err != nil {
		return err
	}
	p.addPending(+1)
	result := make(chan error, 1)
	go func() { // the client cannot cancel a record that it has sent
		defer p.sends.Release(permitCount)
		defer p.addPending(-1)
		value.Context = nil
		result <- p.client.ProduceSync(ctx, &value).FirstErr()
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *producer) addPending(delta int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pendingCount == 0 || delta < 0 {
		p.waitingSince = time.Now()
	}
	p.pendingCount += delta
}

func (p *producer) checkHealth() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if delay := time.Since(p.waitingSince); p.pendingCount > 0 && delay > maxConfirmationDelay {
		return fmt.Errorf("no broker has confirmed a record for %v, and %d are waiting", delay.Round(time.Second), p.pendingCount)
	}
	return nil
}
