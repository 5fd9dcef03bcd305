package cloudevents

import (
	"encoding/base64"
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/sluice/sluice/internal/jsonbody"
)

// headerPrefixes are those of the bindings for Kafka, HTTP and AMQP. SQS has no binding, so its senders use any of them.
var headerPrefixes = []string{"ce_", "ce-", "cloudevents_", "cloudevents:"}

// rawEvent is an event in either mode, before its attributes are validated and its data is decoded.
type rawEvent struct {
	attributes  map[string]string
	contentType string // of the message, in binary mode
	data        string
	isEmbedded  bool // data is the JSON value of a structured event's member
}

// takeAttribute removes an attribute and returns its value, so that only the extensions remain.
func (e rawEvent) takeAttribute(name string) string {
	value := e.attributes[name]
	delete(e.attributes, name)
	return value
}

func readEvent(body string, headers iter.Seq2[string, string]) (rawEvent, error) {
	binary := rawEvent{attributes: map[string]string{}, data: body}
	if headers != nil {
		for name, value := range headers {
			binary.addHeader(strings.ToLower(name), value)
		}
	}
	if binary.attributes["specversion"] == "" || strings.HasPrefix(strings.ToLower(binary.contentType), "application/cloudevents") {
		return readStructured(body)
	}
	// Some senders repeat the attributes of a structured event in headers, for filters. With another id, the body is only data.
	if jsonbody.CloudEvent.MayMatch(body) {
		if structured, err := readStructured(body); err == nil && structured.attributes["id"] == binary.attributes["id"] {
			return structured, nil
		}
	}
	return binary, nil
}

func (e *rawEvent) addHeader(name, value string) {
	if name == "content-type" || name == "contenttype" && e.contentType == "" {
		e.contentType = value
	}
	for _, prefix := range headerPrefixes {
		if attributeName, ok := strings.CutPrefix(name, prefix); ok {
			e.attributes[attributeName] = value
		}
	}
}

func readStructured(body string) (rawEvent, error) {
	if strings.HasPrefix(strings.TrimLeft(body, " \t\r\n\uFEFF"), "[") {
		return rawEvent{}, errors.New("its body is a JSON array: send one event in each message, since batched mode is not supported")
	}
	members, err := jsonbody.Decode[jsonbody.Members](body)
	if err != nil {
		return rawEvent{}, fmt.Errorf("no header has its specversion, and the body is not a structured event: %w", err)
	}
	event := rawEvent{attributes: make(map[string]string, len(members))}
	for originalName, value := range members {
		switch name := strings.ToLower(originalName); {
		case value.Kind() == 'n':
		case name != originalName && members[name] != nil:
			return event, errors.New("two of its members differ only in case: send one of them")
		case name == "data":
			event.data, event.isEmbedded = string(value), true
		case value.Kind() == '"':
			event.attributes[name] = members.GetString(originalName)
		default:
			event.attributes[name] = string(value)
		}
	}
	if event.attributes["specversion"] == "" {
		return event, errors.New("neither its headers nor its body has a specversion: route other messages to another decoder")
	}
	if encoded := event.takeAttribute("data_base64"); encoded != "" {
		decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
		if err != nil || event.isEmbedded {
			return event, errors.New("its data_base64 is not in standard base64, or it also has data: send one of the two")
		}
		event.data = string(decoded)
	}
	return event, nil
}

// GetType returns the attribute type from the headers of an event in binary mode, or "" if they have none.
func GetType(headers iter.Seq2[string, string]) string {
	event := rawEvent{attributes: map[string]string{}}
	for name, value := range headers {
		event.addHeader(strings.ToLower(name), value)
	}
	return event.attributes["type"]
}
