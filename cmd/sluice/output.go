package main

import (
	"encoding/base64"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/sqs"
)

const progressInterval = 2 * time.Second

// logf writes a diagnostic to standard error, with the program's name before each line.
func (env *environment) logf(format string, args ...any) {
	for line := range strings.SplitSeq(fmt.Sprintf(format, args...), "\n") {
		fmt.Fprintln(env.stderr, "sluice:", line)
	}
}

// startProgress logs the latest text that was passed to update, after each progressInterval in which there was an
// update, until stop is called.
func (env *environment) startProgress() (update func(text string), stop func()) {
	var (
		latestText atomic.Pointer[string]
		stopSignal = make(chan struct{})
		logger     sync.WaitGroup
	)
	logger.Go(func() {
		for ticks := time.Tick(progressInterval); ; {
			select {
			case <-ticks:
				if text := latestText.Swap(nil); text != nil {
					env.logf("so far: %s", *text)
				}
			case <-stopSignal:
				return
			}
		}
	})
	return func(text string) { latestText.Store(&text) }, func() {
		close(stopSignal)
		logger.Wait()
	}
}

// A messageRecord is the JSON form of a message.
type messageRecord struct {
	ID              string                     `json:"id"`
	Body            string                     `json:"body"`
	Attributes      map[string]attributeRecord `json:"attributes,omitempty"`
	ReceiveCount    int                        `json:"receiveCount"`
	SentAt          time.Time                  `json:"sentAt,omitzero"`
	GroupID         string                     `json:"groupId,omitempty"`
	DeduplicationID string                     `json:"deduplicationId,omitempty"`
	SequenceNumber  string                     `json:"sequenceNumber,omitempty"`
	TraceHeader     string                     `json:"traceHeader,omitempty"`
}

type attributeRecord struct {
	Type  string `json:"type"`
	Value string `json:"value"` // in base64 if the type is Binary
}

// printMessage writes m to standard output as one line of JSON.
func (env *environment) printMessage(m sqs.Message) error {
	record := messageRecord{
		ID: m.ID, Body: m.Body, Attributes: map[string]attributeRecord{}, ReceiveCount: m.ReceiveCount, SentAt: m.SentAt.UTC(),
		GroupID: m.GroupID, DeduplicationID: m.DeduplicationID, SequenceNumber: m.SequenceNumber, TraceHeader: m.TraceHeader,
	}
	for name, attribute := range m.Attributes {
		if strings.HasPrefix(attribute.DataType, "Binary") {
			attribute.Value = base64.StdEncoding.EncodeToString(attribute.Bytes())
		}
		record.Attributes[name] = attributeRecord{attribute.DataType, attribute.Value}
	}
	if err := json.MarshalEncode(jsontext.NewEncoder(env.stdout), record, json.Deterministic(true)); err != nil {
		return fmt.Errorf("print message %q: %w", m.ID, err)
	}
	return nil
}
