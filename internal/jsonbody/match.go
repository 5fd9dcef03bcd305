package jsonbody

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"reflect"
)

// ErrNoMatchingField is the error for a non-empty object that is unrelated to the target type.
var ErrNoMatchingField = errors.New("no member of the object matches a field of the type: " +
	"check the type's json tags, or route this kind of message to another decoder")

// checkFieldsMatched returns an error if value, which was decoded from body, is a record or a slice of records, and
// one of them has no field for any member of its non-empty object. Only a zero record can fail, so for all others
// the body is not parsed again.
func checkFieldsMatched(body string, value reflect.Value) error {
	if value = dereferenceValue(value); value.Kind() != reflect.Slice {
		if isZeroValue(value) && !hasMatchingField(value.Type(), body) {
			return ErrNoMatchingField
		}
		return nil
	}
	elementType := value.Type().Elem()
	if !getTypeInfo(elementType).isRecord || getTypeInfo(value.Type()).hasUnmarshaler {
		return nil
	}
	var elements []jsontext.Value
	for i := range value.Len() {
		if !isZeroValue(value.Index(i)) {
			continue
		}
		if elements == nil {
			elements = parseElements([]byte(body))
		}
		if !hasMatchingField(elementType, string(elements[i])) {
			return fmt.Errorf("element %d: %w", i, ErrNoMatchingField)
		}
	}
	return nil
}

// hasMatchingField is true unless t is a record with no field for any member of a non-empty object.
// The type struct{} states that the content is irrelevant, so it matches every object.
func hasMatchingField(t reflect.Type, object string) bool {
	info := getTypeInfo(t)
	if !info.isRecord || dereferenceType(t).NumField() == 0 {
		return true
	}
	members := ParseMembers(object)
	for name := range members {
		if _, ok := info.findField(name); ok {
			return true
		}
	}
	return len(members) == 0
}

func isZeroValue(value reflect.Value) bool { return dereferenceValue(value).IsZero() }

func dereferenceValue(value reflect.Value) reflect.Value {
	for value.Kind() == reflect.Pointer && !value.IsNil() {
		value = value.Elem()
	}
	return value
}
