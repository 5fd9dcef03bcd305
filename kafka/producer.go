package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/weakmap"
	"github.com/sluice/sluice/stream/operator"
)

// maxConfirmationDelay is how long a producer may go without any confirmation, while it waits for one, and still be healthy.
const maxConfirmationDelay = 30 * time.Second

// recordErrors are those that a record itself can cause. A broker returns them for the record's whole batch, and the client
// then fails every record that it has buffered for that partition.
var recordErrors = []error{kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.InvalidTimestamp}

var errRequeued = errors.New("the record's batch was rejected")

// sendWindows holds a *sendWindow for each topic of a client. Stages that share a client also share its batches.
var sendWindows weakmap.Map[kgo.Client, *sync.Map]

// producer sends single records through a client, and fails a record only for its own fault or the brokers'.
type producer struct {
	client        *kgo.Client
	windows       *sync.Map
	getBatchLimit func(topic string) int32
	defaultTopic  string
	ignoresTopics bool // every record goes to defaultTopic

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
	p := &producer{
		client: client, windows: sendWindows.GetOrCreate(client, func() *sync.Map { return new(sync.Map) }),
		getBatchLimit: client.OptValue(kgo.ProducerBatchMaxBytesFn).(func(string) int32),
		defaultTopic:  client.OptValue(kgo.DefaultProduceTopic).(string), ignoresTopics: client.OptValue(kgo.DefaultProduceTopicAlways) == true,
	}
	stage.AddHealthCheck(p.checkHealth)
	if topic != "" {
		stage.RunService(func(ctx context.Context, settled <-chan struct{}) {
			ctx, cancel := context.WithCancel(ctx)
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

// send returns nil when the brokers have confirmed a copy of value. An error in recordErrors is the record's own.
func (p *producer) send(ctx context.Context, value kgo.Record) error {
	if value.Topic == "" || p.ignoresTopics {
		value.Topic = p.defaultTopic
	}
	window, ok := p.windows.Load(value.Topic)
	if !ok {
		window, _ = p.windows.LoadOrStore(value.Topic, new(sendWindow))
	}
	size, batchLimit := getRecordSize(&value), int(p.getBatchLimit(value.Topic))
	err := error(kerr.MessageTooLarge)
	if size <= batchLimit {
		err = p.sendUntilAttributed(ctx, value, window.(*sendWindow))
	}
	if errors.Is(err, kerr.MessageTooLarge) {
		return fmt.Errorf("the record has %d bytes, and must fit both the client's kgo.ProducerBatchMaxBytes of %d and the topic's max.message.bytes: %w",
			size, batchLimit, err)
	}
	return err
}

// sendUntilAttributed sends value again for as long as its failure may be that of another record.
func (p *producer) sendUntilAttributed(ctx context.Context, value kgo.Record, window *sendWindow) error {
	send := window.enqueue(getRecordSize(&value) + encodingOverhead)
	for purgeCount := 0; ; {
		if err := window.waitForAdmission(ctx, send); err != nil {
			return err
		}
		generation, outgoing, result := window.generation.Load(), value, make(chan error, 1)
		p.addPending(+1)
		p.client.Produce(ctx, &outgoing, func(_ *kgo.Record, err error) {
			p.addPending(-1)
			if isRequeued := window.finish(send, isAnyOf(err, recordErrors)); isRequeued {
				err = errRequeued
			}
			result <- err
		})
		var err error
		select {
		case err = <-result:
		case <-ctx.Done(): // the client cannot cancel a record that it has sent
			window.cancel(send)
			return ctx.Err()
		}
		switch {
		case errors.Is(err, errRequeued):
			continue
		case err == nil || ctx.Err() != nil || p.client.Context().Err() != nil:
			return err
		case generation%2 == 1 || generation != window.generation.Load(): // a purge fails the buffered records
			_ = requestBackoff.Sleep(ctx, 1)
		case errors.Is(err, kerr.UnknownTopicID) && purgeCount == 0: // the client keeps the id of a deleted topic until a purge
			purgeCount++
			window.purgeOnce(generation, func() { p.client.PurgeTopicsFromProducing(value.Topic) })
		case !isAnyOf(err, []error{context.Canceled, context.DeadlineExceeded}): // one record's context fails its whole partition
			return err
		}
		send = window.enqueue(send.size)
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
