package codec

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"reflect"
	"time"
)

// findLoss returns the path of the first part of value that decoded lacks, although both have the same encoding. That happens
// where JSON gives two values one form: omitzero omits whatever has IsZero, and a pointer to nil is null. An empty slice or map
// that omitempty has made nil is no loss. c must have checked the type.
func (c *typeChecker) findLoss(value, decoded reflect.Value) (path string, isLost bool) {
	if c.hasMarshaler[value.Type()] {
		return "", decoded.IsZero() && !value.IsZero() && !isLikeZero(value)
	}
	switch value.Kind() {
	case reflect.Pointer:
		if value.IsNil() || decoded.IsNil() {
			return "", value.IsNil() != decoded.IsNil()
		}
		return c.findLoss(value.Elem(), decoded.Elem())
	case reflect.Struct:
		for i := range value.NumField() {
			if path, isLost := c.findLoss(value.Field(i), decoded.Field(i)); isLost && value.Type().Field(i).Name != "_" {
				return fmt.Sprint(".", value.Type().Field(i).Name, path), true
			}
		}
	case reflect.Slice, reflect.Array:
		if value.Len() != decoded.Len() {
			return "", true
		}
		for i := range value.Len() {
			if path, isLost := c.findLoss(value.Index(i), decoded.Index(i)); isLost {
				return "[]" + path, true
			}
		}
	case reflect.Map:
		if value.Len() != decoded.Len() {
			return "", true
		}
		for key, element := range value.Seq2() {
			// A key such as a time.Time can differ under == from its decoded form.
			if other := decoded.MapIndex(key); other.IsValid() {
				if path, isLost := c.findLoss(element, other); isLost {
					return "[]" + path, true
				}
			}
		}
	default:
		return "", decoded.IsZero() && !value.IsZero()
	}
	return "", false
}

// isLikeZero reports whether value, whose type has a marshaling method, means the same as that type's zero value.
func isLikeZero(value reflect.Value) bool {
	if !value.CanInterface() {
		return true // an embedded or blank field, whose method is the outer struct's or is not called
	}
	if instant, ok := reflect.TypeAssert[time.Time](value); ok {
		return instant.IsZero()
	}
	data, err := json.Marshal(value.Interface(), jsonOptions)
	zeroData, zeroErr := json.Marshal(reflect.Zero(value.Type()).Interface(), jsonOptions)
	return err == nil && zeroErr == nil && bytes.Equal(data, zeroData)
}
