package postgres

import (
	"context"
	"fmt"
	"net/url"
	"reflect"
	"time"

	"github.com/sluice/sluice/internal/jsonbody"
	"github.com/sluice/sluice/stream"
)

// The limits of size, in bytes unless the name says otherwise. A name, a key and an id must fit in an index entry.
const (
	maxNameSize       = 256
	maxKeySize        = 1024
	maxIDSize         = 1024
	maxBodySize       = 16 << 20
	maxAttributesSize = 64 << 10
	maxAttributeCount = 256
	maxEnqueueSize    = 256 << 20
	maxDeliveryYear   = 9999
)

// Message is one row of a queue. Its key, its body and its attributes may hold any bytes.
type Message struct {
	// Key, if it is not empty, makes the message wait until the earlier messages with that key are done. It has up to 1,024 bytes.
	Key string
	// Body has up to 16 MiB.
	Body []byte
	// Attributes has up to 256 entries, whose names and values total up to 64 KiB.
	Attributes map[string]string
	// DeliverAt, if it is in the future by the database's clock, delays the message and the later ones with its key. A source sets
	// it to the time at which the message became due.
	DeliverAt time.Time

	// ID is set by a source, like the fields after it, and [Enqueue] ignores them. It is the same on every delivery. It consists of
	// the row's id and EnqueuedAt, so that a restored or recreated table does not repeat one.
	ID         string
	Queue      string
	EnqueuedAt time.Time
	// Attempt counts from 1. A failure or an expired lease increments it, and a release or a snooze does not.
	Attempt int
}

// JSON decodes a message's body into a T, by the same rules as sqs.JSON. Pass it to stages.Map. A body that cannot be decoded is a
// permanent failure.
func JSON[T any](_ context.Context, m Message) (T, error) {
	value, err := jsonbody.Decode[T](string(m.Body))
	if err != nil {
		err = stream.Permanent(fmt.Errorf("postgres: cannot decode the message's body into %v: %w", reflect.TypeFor[T](), err))
	}
	return value, err
}

// validate returns an error if m exceeds a limit.
func (m *Message) validate() error {
	attributesSize := 0
	for name, value := range m.Attributes {
		attributesSize += len(name) + len(value)
	}
	switch {
	case len(m.Key) > maxKeySize:
		return newSizeError("Key", len(m.Key), maxKeySize)
	case len(m.Body) > maxBodySize:
		return newSizeError("Body", len(m.Body), maxBodySize)
	case attributesSize > maxAttributesSize:
		return newSizeError("Attributes", attributesSize, maxAttributesSize)
	case len(m.Attributes) > maxAttributeCount:
		return fmt.Errorf("there are %d Attributes, and the limit is %d", len(m.Attributes), maxAttributeCount)
	case m.DeliverAt.Year() > maxDeliveryYear:
		return fmt.Errorf("DeliverAt is in the year %d, and the limit is %d: check the unit of its timestamp", m.DeliverAt.Year(), maxDeliveryYear)
	}
	return nil
}

func newSizeError(name string, size, maxSize int) error {
	return fmt.Errorf("the size of %s is %d bytes, and the limit is %d", name, size, maxSize)
}

// requireSize returns an error unless value has between 1 and maxSize bytes.
func requireSize(name, value string, maxSize int) error {
	switch {
	case value == "":
		return fmt.Errorf("%s is empty", name)
	case len(value) > maxSize:
		return newSizeError(name, len(value), maxSize)
	}
	return nil
}

// encodeAttributes uses the encoding of a URL's query, which keeps any bytes, unlike jsonb, and can still be read in psql.
func encodeAttributes(attributes map[string]string) string {
	values := make(url.Values, len(attributes))
	for name, value := range attributes {
		values.Set(name, value)
	}
	return values.Encode()
}

// decodeAttributes skips a malformed entry, which Enqueue never writes, so that it cannot block the row's claim.
func decodeAttributes(encoded string) map[string]string {
	if encoded == "" {
		return nil
	}
	values, _ := url.ParseQuery(encoded)
	attributes := make(map[string]string, len(values))
	for name := range values {
		attributes[name] = values.Get(name)
	}
	return attributes
}
