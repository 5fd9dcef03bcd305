package sqs

import (
	"context"
	"fmt"
	"reflect"

	"github.com/sluice/sluice/internal/jsonbody"
	"github.com/sluice/sluice/stream"
)

// JSON decodes a message's body into a T, and is meant as a Map callback:
//
//	stages.Map(msgs, sqs.JSON[Order])
//
// Names, tags and Unmarshalers match as in encoding/json. JSON also accepts the unambiguous notations of other
// languages: a byte order mark, 100.0 or "100" for an integer, and common time formats that have a zone. A number
// decoded into an interface is a float64, or a json.Number if a float64 would change its value.
//
// JSON rejects a body that would decode to a wrong or empty T: null, a known envelope that T does not describe, a
// non-empty object of which T matches no field, and a field that occurs twice with different values. Nesting is
// limited to 10,000 levels.
//
// Every error is permanent. It names the field and the cause, and contains no text from the body.
func JSON[T any](_ context.Context, m Message) (T, error) {
	value, err := jsonbody.Decode[T](m.Body)
	if err != nil {
		err = stream.Permanent(fmt.Errorf("sqs: cannot decode the message body into %v: %w", reflect.TypeFor[T](), err))
	}
	return value, err
}
