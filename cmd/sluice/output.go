package main

import (
	"encoding/base64"
	"encoding/json/v2"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/sluice/sluice/sqs"
)

const progressInterval = 2 * time.Second

// logf writes a diagnostic to standard error, with the program's name before each line.
func (env *environment) logf(format string, args ...any) {
	for line := range strings.SplitSeq(fmt.Sprintf(format, args...), "\n") {
		fmt.Fprintln(env.stderr, "sluice:", escapeUnprintable(line))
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
	line, err := json.Marshal(record, json.Deterministic(true))
	if err == nil {
		_, err = fmt.Fprintln(env.stdout, escapeUnprintable(string(line)))
	}
	if err != nil {
		return fmt.Errorf("print message %q: %w", m.ID, err)
	}
	return nil
}

// escapeUnprintable replaces the characters that a terminal would interpret or hide, such as C1 controls and direction
// marks, with JSON's escape sequences.
func escapeUnprintable(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	return escaped.String()
}

// parseRecord returns the message that printMessage wrote as line. isRecord is false for any other text.
func parseRecord(line string) (message sqs.Outgoing, isRecord bool) {
	var record messageRecord
	if !strings.Contains(line, `"receiveCount"`) || json.Unmarshal([]byte(line), &record, json.RejectUnknownMembers(true)) != nil ||
		record.ID == "" || record.Body == "" || record.ReceiveCount < 1 {
		return message, false
	}
	original := sqs.Message{Body: record.Body, Attributes: map[string]sqs.Attribute{}, GroupID: record.GroupID, TraceHeader: record.TraceHeader}
	for name, attribute := range record.Attributes {
		if strings.HasPrefix(attribute.Type, "Binary") {
			value, err := base64.StdEncoding.DecodeString(attribute.Value)
			if err != nil {
				return message, false
			}
			attribute.Value = string(value)
		}
		original.Attributes[name] = sqs.Attribute{DataType: attribute.Type, Value: attribute.Value}
	}
	return original.Forward(), true
}
