// Package cloudevents decodes CloudEvents 1.0 from the messages of any broker. For SQS and Kafka, pass sqsevents.DecodeCloudEvent
// or kafka.DecodeCloudEvent to stages.Map.
package cloudevents

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/jsonbody"
	"github.com/sluice/sluice/stream"
)

// Event is a CloudEvent whose data is a D. ID, Source and Type are never empty.
type Event[D any] struct {
	ID, Source, Type                     string
	Subject, DataContentType, DataSchema string
	Time                                 time.Time // zero if the event has none
	// Extensions holds the other attributes, by their names in lower case, or is nil if there are none. A value that is not a
	// string is in its JSON notation.
	Extensions map[string]string
	Data       D
}

// Decode decodes the message that has the given body and headers, which may be nil. The event is in binary mode if the headers
// have its attributes, with the prefix ce_, ce-, cloudEvents_ or cloudEvents:, and otherwise the body is a structured event in JSON.
//
// The data is decoded by the rules of sqs.JSON, except that a []byte receives any data as it is, and a string receives text.
// An event without data is an error unless D is a pointer, an interface, a []byte or struct{}.
//
// Every error is permanent, and contains no text from the message.
func Decode[D any](body string, headers iter.Seq2[string, string]) (Event[D], error) {
	event, err := decodeEvent[D](body, headers)
	if err != nil {
		return Event[D]{}, stream.Permanent(fmt.Errorf("cloudevents: cannot decode the message as a CloudEvent: %w", err))
	}
	return event, nil
}

func decodeEvent[D any](body string, headers iter.Seq2[string, string]) (event Event[D], err error) {
	raw, err := readEvent(body, headers)
	if err != nil {
		return event, err
	}
	if major, _, _ := strings.Cut(raw.takeAttribute("specversion"), "."); major != "1" {
		return event, errors.New("its specversion is not 1.0: only that version is supported")
	}
	event.ID, event.Source, event.Type = raw.takeAttribute("id"), raw.takeAttribute("source"), raw.takeAttribute("type")
	for _, required := range [...]struct{ name, value string }{{"id", event.ID}, {"source", event.Source}, {"type", event.Type}} {
		if required.value == "" {
			return event, fmt.Errorf("its required attribute %q is missing or empty", required.name)
		}
	}
	event.Subject, event.DataSchema = raw.takeAttribute("subject"), raw.takeAttribute("dataschema")
	event.DataContentType = cmp.Or(raw.takeAttribute("datacontenttype"), raw.contentType)
	if text := raw.takeAttribute("time"); text != "" {
		if event.Time, err = jsonbody.Decode[time.Time](strconv.Quote(text)); err != nil {
			return event, fmt.Errorf(`its attribute "time" is invalid: %w`, err)
		}
	}
	if len(raw.attributes) > 0 {
		event.Extensions = raw.attributes
	}
	if event.Data, err = decodeData[D](raw, event.DataContentType); err != nil {
		return event, fmt.Errorf("its data is not a valid %v: %w", reflect.TypeFor[D](), err)
	}
	return event, nil
}

func decodeData[D any](raw rawEvent, contentType string) (data D, err error) {
	contentType, _, _ = strings.Cut(strings.ToLower(contentType), ";")
	isJSON := strings.HasSuffix(strings.TrimSpace(contentType), "json") || contentType == "" && raw.isEmbedded
	content := raw.data
	if raw.isEmbedded && !isJSON && jsontext.Value(content).Kind() == '"' { // text, such as XML, is embedded as a string
		content, _ = jsonbody.Decode[string](content) // the literal has been validated
	}
	switch target := any(&data).(type) {
	case *[]byte:
		*target = append(*target, content...)
		return data, nil
	case *struct{}:
		return data, nil
	case *string:
		if !isJSON && raw.data != "" {
			*target = content
			return data, nil
		}
	}
	if raw.data == "" {
		if kind := reflect.TypeFor[D]().Kind(); kind == reflect.Pointer || kind == reflect.Interface {
			return data, nil
		}
		return data, errors.New("the event has no data: use a pointer type if that is expected")
	}
	// Senders often mislabel JSON, so it is tried whatever the content type.
	if data, err = jsonbody.DecodeEmbedded[D](content); err != nil && !isJSON && contentType != "" {
		err = fmt.Errorf("datacontenttype is not JSON, so decode it into a []byte or a string: %w", err)
	}
	return data, err
}
