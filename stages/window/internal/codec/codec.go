// Package codec encodes keys and values for a store.
package codec

import (
	"bytes"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"reflect"
	"time"
)

// Codec converts values of one type to bytes and back.
type Codec[T any] struct {
	Encode func(T) ([]byte, error)
	Decode func([]byte) (T, error)

	isLossless bool // no value needs a check
	// checker is that of T if the encoding is JSON, and otherwise nil.
	checker *typeChecker
}

var errChangedValue = errors.New("decoding its encoding gives another value: make the type's methods or its window.Codec symmetric")

// EncodeChecked is Encode that fails unless the encoding has at most maxBytes, and survives a round trip.
func (c Codec[T]) EncodeChecked(value T, maxBytes int) ([]byte, error) {
	data, err := c.Encode(value)
	if err != nil {
		return nil, err
	}
	if len(data) > maxBytes {
		return nil, fmt.Errorf("its encoding has %d bytes, and the limit is %d", len(data), maxBytes)
	}
	if c.isLossless {
		return data, nil
	}
	decoded, err := c.Decode(data)
	if err != nil {
		return nil, err
	}
	again, err := c.Encode(decoded)
	if err != nil {
		return nil, err
	}
	if !bytes.Equal(data, again) && (c.IsJSON() || !c.areEquivalent(data, again)) {
		return nil, errChangedValue
	}
	if c.IsJSON() {
		if path, isLost := c.checker.findLoss(reflect.ValueOf(value), reflect.ValueOf(decoded)); isLost {
			return nil, fmt.Errorf("JSON omits %T%s or writes null for it, so it would be read back as nil or zero: "+
				"remove the omitzero tag or the pointer, or pass window.Codec", value, path)
		}
	}
	return data, nil
}

// areEquivalent allows for a codec whose bytes vary, as with the order of a map or the nonce of a cipher.
func (c Codec[T]) areEquivalent(first, second []byte) bool {
	firstValue, firstErr := c.Decode(first)
	secondValue, secondErr := c.Decode(second)
	return firstErr == nil && secondErr == nil && reflect.DeepEqual(firstValue, secondValue)
}

// IsJSON reports whether the codec is the default one for a type other than a string.
func (c Codec[T]) IsJSON() bool { return c.checker != nil }

// CheckFields returns an error if data, in the default encoding, has a field that T lacks.
func CheckFields[T any](data []byte) error {
	err := json.Unmarshal(data, new(T), jsonOptions, json.RejectUnknownMembers(true))
	if semanticErr, ok := errors.AsType[*json.SemanticError](err); ok && errors.Is(err, json.ErrUnknownName) {
		return fmt.Errorf("it has the field %q, which %v lacks", semanticErr.JSONPointer.LastToken(), reflect.TypeFor[T]())
	}
	return nil
}

// jsonOptions keep nil apart from empty, keep a pointer to an empty value under omitempty, and give time.Duration a
// representation. They are part of the stored format.
var jsonOptions = json.JoinOptions(
	json.Deterministic(true), json.FormatNilSliceAsNull(true), json.FormatNilMapAsNull(true),
	jsonv1.OmitEmptyWithLegacySemantics(true), jsonv1.FormatDurationAsNano(true), json.WithMarshalers(json.MarshalToFunc(marshalTime)),
)

// marshalTime writes a time in UTC if the offset of its zone has seconds, which RFC 3339 would drop, changing the instant.
func marshalTime(encoder *jsontext.Encoder, instant *time.Time) error {
	if _, offset := instant.Zone(); offset%60 == 0 {
		return errors.ErrUnsupported
	}
	return json.MarshalEncode(encoder, instant.UTC())
}

// NewDefault returns a codec that stores a string type as its bytes, and any other type as JSON. It fails if JSON
// would silently change a value of type T or, with isKey, would give unequal keys the same encoding.
func NewDefault[T any](isKey bool) (Codec[T], error) {
	valueType := reflect.TypeFor[T]()
	if valueType.Kind() == reflect.String {
		return Codec[T]{Encode: encodeString[T], Decode: decodeString[T], isLossless: true}, nil
	}
	checker := newTypeChecker(isKey)
	err := checker.checkType(valueType, valueType.String())
	return Codec[T]{Encode: encodeJSON[T], Decode: decodeJSON[T], isLossless: !checker.dependsOnValue, checker: checker}, err
}

func encodeString[T any](value T) ([]byte, error) {
	return []byte(reflect.ValueOf(value).String()), nil
}

func decodeString[T any](data []byte) (value T, err error) {
	reflect.ValueOf(&value).Elem().SetString(string(data))
	return value, nil
}

func encodeJSON[T any](value T) ([]byte, error) { return json.Marshal(&value, jsonOptions) }

func decodeJSON[T any](data []byte) (value T, err error) {
	err = json.Unmarshal(data, &value, jsonOptions)
	if semanticErr, ok := errors.AsType[*json.SemanticError](err); ok {
		semanticErr.JSONValue = nil // keeps the data out of logs
	}
	return value, err
}
