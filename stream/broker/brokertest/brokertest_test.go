package brokertest

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

const (
	pollInterval   = 10 * time.Millisecond
	redeliveryTime = time.Second
)

// defect is a deliberate fault of a logBroker.
type defect string

const (
	noDefect              defect = ""
	neverAcknowledges     defect = "never acknowledges"
	commitsPastFailure    defect = "commits past a failure"
	acknowledgesFailed    defect = "acknowledges failed messages"
	acknowledgesReleased  defect = "acknowledges released messages"
	acknowledgesOnReceive defect = "acknowledges on receive"
	dropsAcksInDrain      defect = "drops acknowledgements in a drain"
	expiresLeases         defect = "does not extend leases"
	revokesInDrain        defect = "revokes in a drain"
	omitsKeys             defect = "omits keys"
	reversesResponses     defect = "reverses responses"
	neverIdle             defect = "never reports idleness"
	neverEnds             defect = "never calls End"
	corruptsBodies        defect = "corrupts bodies"
	hidesErrors           defect = "hides the error of Run"
	ignoresContext        defect = "ignores the context"
)

// logBroker keeps its messages in order, and each consumer reads all that are not acknowledged. With broker.Never it commits
// only a prefix, as Kafka does.
type logBroker struct {
	redelivery broker.Redelivery
	defect     defect
	testCtx    context.Context

	mu      sync.Mutex
	entries []*logEntry
}

type logEntry struct {
	Message
	isDone     bool
	isInFlight bool
	receivedAt time.Time
}

type acknowledgerFunc func(stream.Outcome)

func (f acknowledgerFunc) Settle(outcome stream.Outcome) { f(outcome) }

func newLogFixture(t *testing.T, redelivery broker.Redelivery, d defect) Fixture[string] {
	b := &logBroker{redelivery: redelivery, defect: d, testCtx: t.Context()}
	return Fixture[string]{Send: b.send, Consume: b.consume, GetBody: func(body string) string { return body }}
}

func (b *logBroker) send(messages []Message) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, message := range messages {
		b.entries = append(b.entries, &logEntry{Message: message})
	}
	return nil
}

func (b *logBroker) consume(ctx context.Context, build func(stream.Stream[string]), opts ...stream.Option) error {
	p := stream.New(opts...)
	source, output := broker.NewSource[string](p, broker.Config{Kind: "log", Redelivery: b.redelivery})
	build(output)
	source.GetStage().RunService(func(context.Context, <-chan struct{}) { b.poll(source) })
	if b.defect == ignoresContext {
		ctx = b.testCtx
	}
	err := p.Run(ctx)
	b.commit()
	if b.defect == hidesErrors {
		return nil
	}
	return err
}

func (b *logBroker) poll(source *broker.Source[string]) {
	draining, _ := source.GetStage().GetContexts()
	var delivered []*broker.Message[string]
	for isFirst := true; isFirst || draining.Err() == nil; isFirst = false {
		messages := b.receive(draining)
		delivered = append(delivered, messages...)
		source.Deliver(messages...)
		source.SetFlow(broker.Flow{IsIdle: b.defect != neverIdle})
		time.Sleep(pollInterval)
	}
	if b.defect == revokesInDrain {
		for _, message := range delivered {
			message.Revoke(errInjected)
		}
	}
	if b.defect != neverEnds {
		source.End()
	}
}

func (b *logBroker) receive(draining context.Context) (messages []*broker.Message[string]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, entry := range b.entries {
		isExpired := b.defect == expiresLeases && time.Since(entry.receivedAt) > redeliveryTime
		if entry.isDone || entry.isInFlight && !isExpired {
			continue
		}
		entry.isInFlight, entry.isDone, entry.receivedAt = true, b.defect == acknowledgesOnReceive, time.Now()
		message := &broker.Message[string]{Value: entry.Body, ID: entry.Body, Key: entry.Key}
		message.Acknowledger = acknowledgerFunc(func(outcome stream.Outcome) { b.settle(entry, outcome.Status, draining.Err() != nil) })
		switch b.defect {
		case omitsKeys:
			message.Key = ""
		case corruptsBodies:
			message.Value += "?"
		}
		messages = append(messages, message)
	}
	if b.defect == reversesResponses {
		slices.Reverse(messages)
	}
	return messages
}

func (b *logBroker) settle(entry *logEntry, status stream.Status, isDraining bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.defect == dropsAcksInDrain && isDraining:
	case status == stream.Done, status == stream.Failed && b.defect == acknowledgesFailed, status == stream.Released && b.defect == acknowledgesReleased:
		entry.isDone = true
	case !isDraining:
		entry.isInFlight = false
	}
}

// commit removes the acknowledged entries, and makes the others available to the next consumer.
func (b *logBroker) commit() {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.defect == neverAcknowledges:
	case b.defect == commitsPastFailure:
		for i, entry := range slices.Backward(b.entries) {
			if entry.isDone {
				b.entries = b.entries[i+1:]
				break
			}
		}
	case b.redelivery == broker.Never:
		for len(b.entries) > 0 && b.entries[0].isDone {
			b.entries = b.entries[1:]
		}
	default:
		b.entries = slices.DeleteFunc(b.entries, func(entry *logEntry) bool { return entry.isDone })
	}
	for _, entry := range b.entries {
		entry.isDone, entry.isInFlight = false, false
	}
}

func TestCorrectBrokersPass(t *testing.T) {
	for name, test := range map[string]struct {
		redelivery broker.Redelivery
		config     Config
	}{
		"unordered":           {broker.Unordered, Config{RedeliveryTime: redeliveryTime}},
		"unordered with keys": {broker.Unordered, Config{RedeliveryTime: redeliveryTime, HasKeys: true}},
		"never":               {broker.Never, Config{RedeliveryTime: redeliveryTime}},
		"never with keys":     {broker.Never, Config{RedeliveryTime: redeliveryTime, HasKeys: true}},
	} {
		t.Run(name, func(t *testing.T) {
			Run(t, test.config, func(t *testing.T) Fixture[string] { return newLogFixture(t, test.redelivery, noDefect) })
		})
	}
}

func TestEveryCheckDetectsADefect(t *testing.T) {
	tests := []struct {
		check         string
		defect        defect
		expectedError string
	}{
		{"AcknowledgesDoneMessages", neverAcknowledges, "delivered again after it was done"},
		{"AcknowledgesDoneMessages", corruptsBodies, "never sent"},
		{"AcknowledgesDoneMessages", neverEnds, "drain timed out"},
		{"AcknowledgesDoneMessages", ignoresContext, "did not return"},
		{"KeepsMessageDuringLongJob", expiresLeases, "while it was being processed"},
		{"ReportsIdleness", neverIdle, "a batch waited"},
		{"RedeliversFailedMessage", acknowledgesFailed, "message-2 was not delivered"},
		{"RedeliversReleasedMessage", acknowledgesReleased, "message-2 was not delivered"},
		{"KeepsFailingMessageForNextConsumer", commitsPastFailure, "message-0 was not delivered to the next consumer"},
		{"KeepsKeyOrder", omitsKeys, "precedes it in its key"},
		{"KeepsKeyOrder", reversesResponses, "precedes it in its key"},
		{"DrainFinishesStartedWorkAndLosesNothing", dropsAcksInDrain, "message-2 was delivered again"},
		{"DrainFinishesStartedWorkAndLosesNothing", revokesInDrain, "canceled a callback"},
		{"DrainFinishesStartedWorkAndLosesNothing", acknowledgesReleased, "not delivered to the next consumer"},
		{"DrainTimeoutLosesNothing", acknowledgesOnReceive, "message-2 was not delivered to the next consumer"},
		{"FatalErrorLosesNothing", acknowledgesFailed, "message-2 was not delivered to the next consumer"},
		{"FatalErrorLosesNothing", hidesErrors, "returned nil after a fatal error"},
		{"StopBeforeStartLosesNothing", acknowledgesOnReceive, "not delivered to the next consumer"},
	}
	for _, c := range listChecks[string](Config{}) {
		isCovered := false
		for _, test := range tests {
			if test.check != c.name {
				continue
			}
			isCovered = true
			t.Run(c.name+"/"+string(test.defect), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					config := Config{RedeliveryTime: redeliveryTime, HasKeys: c.name == "KeepsKeyOrder"}
					err := runCheck(c, config, newLogFixture(t, broker.Unordered, test.defect), slog.New(slog.DiscardHandler))
					if err == nil || !strings.Contains(err.Error(), test.expectedError) {
						t.Errorf("the check returned %v, expected %q", err, test.expectedError)
					}
					t.Cleanup(func() { time.Sleep(time.Minute) }) // a consumer that ignores its context ends with the test's
				})
			})
		}
		if !isCovered {
			t.Errorf("no defect shows that %s can fail", c.name)
		}
	}
}

func TestAnIncompleteFixtureIsRejected(t *testing.T) {
	err := runCheck(listChecks[string](Config{})[0], Config{}, Fixture[string]{}, nil)
	is.New(t).True(err != nil && strings.Contains(err.Error(), "set Send, Consume and GetBody"))
}
