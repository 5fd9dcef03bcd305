package kafka

import (
	"context"
	"fmt"
	"reflect"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/jsonbody"
	"github.com/sluice/sluice/stream"
)

// JSON decodes a record's value into a T, by the same rules as sqs.JSON. Pass it to stages.Map. It skips the framing of
// Confluent's and AWS Glue's schema registries, and does not validate the value against its schema.
//
// A value that cannot be decoded is a permanent failure. So is a tombstone, which has no value: filter tombstones out first if the
// topic has them.
func JSON[T any](_ context.Context, r *kgo.Record) (T, error) {
	value, err := jsonbody.Decode[T](string(r.Value))
	if err != nil {
		err = stream.Permanent(fmt.Errorf("kafka: cannot decode the record's value into %v: %w", reflect.TypeFor[T](), err))
	}
	return value, err
}
