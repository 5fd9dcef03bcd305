package sqs

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/sluice/sluice/sqs/internal/deferral"
)

// Outgoing is a message to send. A standard queue needs only the body; a FIFO
// queue needs a group too.
type Outgoing struct {
	// Body is the message's text. It must not be empty.
	Body string
	// Attributes are up to ten message attributes.
	Attributes map[string]Attribute
	// Delay postpones the first delivery by up to 15 minutes, rounded up to whole
	// seconds. Zero selects the queue's delay. A FIFO queue allows only zero.
	Delay time.Duration
	// DeliverAt postpones the first delivery until a time, up to 14 days ahead. It excludes Delay, and a FIFO queue does not
	// allow it. Beyond 15 minutes, or half of the queue's retention period, it takes one of the ten attributes, and needs a
	// [Source] as the queue's consumer: any other consumer gets the message early.
	DeliverAt time.Time
	// GroupID is the group within which a FIFO queue keeps order. On a standard
	// queue it is optional, and names a tenant for fair queuing.
	GroupID string
	// DeduplicationID makes a FIFO queue drop, for five minutes, other messages
	// with the same id. If it is empty, a queue with content-based deduplication
	// uses the body, and for any other the producer generates an id. It is not
	// sent to a standard queue.
	DeduplicationID string
	// TraceHeader is the AWSTraceHeader system attribute, in X-Ray's format. It
	// counts toward neither the size nor the ten attributes.
	TraceHeader string

	// needsUniqueID makes the producer generate an id even if the queue has content-based deduplication.
	needsUniqueID bool
	// derivedID, if set, replaces the id that the producer would generate.
	derivedID string
	// forwardedFrom names the message that Forward made this one of, if that has an id.
	forwardedFrom string
}

// With returns a copy of o that has one more attribute, or a new value for one.
// It does not change o's map.
func (o Outgoing) With(name string, value Attribute) Outgoing {
	attributes := make(map[string]Attribute, len(o.Attributes)+1)
	maps.Copy(attributes, o.Attributes)
	attributes[name] = value
	o.Attributes = attributes
	return o
}

// Size returns the bytes that count toward SQS's limit: the body, and each
// attribute's name, type and value.
func (o Outgoing) Size() int {
	size := len(o.Body)
	for name, a := range o.Attributes {
		size += len(name) + len(a.DataType) + len(a.Value)
	}
	return size
}

// Forward returns a message with m's body, attributes, group and trace header.
// It omits attributes with AWS's reserved prefixes, which cannot be sent.
//
// To a FIFO queue the message is sent with a new deduplication id unless you
// set one. With its old id, or with content-based deduplication, the queue would
// confirm the send and drop it if it had seen that id or an equal body in the
// last five minutes.
//
// If m is from [Peek] or [Redrive] and is not yet due, the result has its due time as DeliverAt.
func (m Message) Forward() Outgoing {
	attributes := maps.Clone(m.Attributes)
	maps.DeleteFunc(attributes, func(name string, _ Attribute) bool { return isReservedName(name) || name == deferral.AttributeName })
	var deliverAt time.Time
	if attribute, isDeferred := m.Attributes[deferral.AttributeName]; isDeferred {
		if record, err := deferral.Parse(attribute.Value, time.Now()); err == nil && time.Until(record.DueAt) > 0 {
			deliverAt = record.DueAt
		}
	}
	var forwardedFrom string
	if m.ID != "" {
		forwardedFrom = m.Queue + "/" + m.ID
	}
	return Outgoing{
		forwardedFrom: forwardedFrom,
		Body:          m.Body,
		Attributes:    attributes,
		DeliverAt:     deliverAt,
		GroupID:       m.GroupID,
		TraceHeader:   m.TraceHeader,
		needsUniqueID: true,
	}
}

// nonCharacterEscaper escapes the two characters that JSON allows in a string and SQS does not.
var nonCharacterEscaper = strings.NewReplacer("\uFFFE", `\ufffe`, "\uFFFF", `\uffff`)

// EncodeJSON returns a message whose body is value in JSON, with the
// contentType attribute that Spring Cloud AWS sends. It can be a Map callback:
//
//	stages.Map(invoices, sqs.EncodeJSON[Invoice])
func EncodeJSON[T any](_ context.Context, value T) (Outgoing, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return Outgoing{}, fmt.Errorf("sqs: encoding %T: %w", value, err)
	}
	body := strings.TrimSuffix(text.String(), "\n")
	if strings.Contains(body, "\xef\xbf") { // the UTF-8 prefix of both
		body = nonCharacterEscaper.Replace(body)
	}
	return Outgoing{
		Body:       body,
		Attributes: map[string]Attribute{"contentType": StringAttribute("application/json")},
	}, nil
}

// EncodeJSONAs is like [EncodeJSON], but also names a Java class in the JavaType
// attribute, for a Spring consumer that selects the payload's type with it. Such a
// consumer cannot handle a message whose class it does not have.
func EncodeJSONAs[T any](javaClass string) func(context.Context, T) (Outgoing, error) {
	return func(ctx context.Context, value T) (Outgoing, error) {
		o, err := EncodeJSON(ctx, value)
		if err == nil {
			o.Attributes["JavaType"] = StringAttribute(javaClass)
		}
		return o, err
	}
}
