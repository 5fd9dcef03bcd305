// Package codec encodes keys and values for a store.
package codec

import (
	jsonv1 "encoding/json"
	"encoding/json/v2"
	"errors"
	"reflect"
)

// Codec converts values of one type to bytes and back.
type Codec[T any] struct {
	Encode func(T) ([]byte, error)
	Decode func([]byte) (T, error)
}

// jsonOptions keep nil apart from empty, keep a pointer to an empty value under omitempty, and give time.Duration a
// representation. They are part of the stored format.
var jsonOptions = json.JoinOptions(
	json.FormatNilSliceAsNull(true), json.FormatNilMapAsNull(true),
	jsonv1.OmitEmptyWithLegacySemantics(true), jsonv1.FormatDurationAsNano(true),
)

// NewDefault returns a codec that stores a string type as its bytes, and any other type as JSON. It fails if JSON
// would silently change a value of type T or, with isKey, would give unequal keys the same encoding.
func NewDefault[T any](isKey bool) (Codec[T], error) {
	valueType := reflect.TypeFor[T]()
	if valueType.Kind() == reflect.String {
		return Codec[T]{encodeString[T], decodeString[T]}, nil
	}
	checker := typeChecker{isKey: isKey, visited: map[reflect.Type]bool{}}
	return Codec[T]{encodeJSON[T], decodeJSON[T]}, checker.checkType(valueType, valueType.String())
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
