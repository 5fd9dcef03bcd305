package codec

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"reflect"

	"github.com/sluice/sluice/internal/failure"
)

// probeUnmarshaler rejects a type that has only a method to unmarshal it, if that method changes a sample value. A method that
// rejects the sample may only be validating it, so that type is left to the check of each value.
func probeUnmarshaler(t reflect.Type, path string) error {
	var isChanged bool
	_ = failure.CatchPanic(func() error {
		sample, decoded := reflect.New(t), reflect.New(t)
		fillSample(sample.Elem(), maxFieldDepth)
		data, err := json.Marshal(sample.Interface(), jsonOptions)
		if err == nil {
			err = json.Unmarshal(data, decoded.Interface(), jsonOptions)
		}
		if err != nil {
			return err
		}
		again, err := json.Marshal(decoded.Interface(), jsonOptions)
		isChanged = err == nil && !bytes.Equal(data, again)
		return err
	})
	if isChanged {
		return fmt.Errorf("%s has a method to unmarshal it, which changes the values that JSON writes without a method to marshal it", path)
	}
	return nil
}

// fillSample sets every part of value to something other than zero, so that no method replaces it with a default.
func fillSample(value reflect.Value, depth int) {
	switch kind := value.Kind(); {
	case !value.CanSet() || depth == 0:
	case value.CanInt():
		value.SetInt(123)
	case value.CanUint():
		value.SetUint(123)
	case value.CanFloat():
		value.SetFloat(12.5)
	case kind == reflect.Bool:
		value.SetBool(true)
	case kind == reflect.String:
		value.SetString("123")
	case kind == reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		fillSample(value.Elem(), depth-1)
	case kind == reflect.Map:
		key, element := reflect.New(value.Type().Key()).Elem(), reflect.New(value.Type().Elem()).Elem()
		fillSample(key, depth-1)
		fillSample(element, depth-1)
		value.Set(reflect.MakeMap(value.Type()))
		value.SetMapIndex(key, element)
	case kind == reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		fillSample(value.Index(0), depth-1)
	case kind == reflect.Struct:
		for _, field := range value.Fields() {
			fillSample(field, depth-1)
		}
	}
}
