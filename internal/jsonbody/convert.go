package jsonbody

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"reflect"
	"strings"
)

// converter stores a JSON value in target. text is the content of a string, or the literal of any other value.
type converter func(target reflect.Value, kind jsontext.Kind, text string) error

// convertValue decodes the next value into what pointer points to, if a converter applies to it. It is a typed
// unmarshaler for every type, since one for int64 would miss "type Cents int64". It returns errors.ErrUnsupported,
// before it reads anything, to select the default decoding.
func convertValue(dec *jsontext.Decoder, pointer any) error {
	target, kind := reflect.ValueOf(pointer).Elem(), dec.PeekKind()
	convert := selectConverter(dec, target.Type(), kind)
	if convert == nil {
		return errors.ErrUnsupported
	}
	text, err := dec.ReadValue()
	if err != nil {
		return err
	}
	if kind == '"' {
		text = unquoteString(text)
	}
	if err := convert(target, kind, string(text)); err != nil {
		return &conversionError{dec.StackPointer(), target.Type(), err}
	}
	return nil
}

// selectConverter returns the converter from a JSON value of the given kind to targetType, or nil.
func selectConverter(dec *jsontext.Decoder, targetType reflect.Type, kind jsontext.Kind) converter {
	if parentKind, tokenCount := dec.StackIndex(dec.StackDepth()); kind == 'n' || parentKind == '{' && tokenCount%2 == 0 {
		return nil // null, or a map key
	}
	var convert converter
	switch targetKind := targetType.Kind(); {
	case targetType == timeType:
		return convertTime
	case targetType == numberType && (kind == '0' || kind == '"'):
		return convertNumber
	case kind == '0' && targetKind == reflect.Interface && targetType.NumMethod() == 0:
		convert = convertNumber
	case (kind == '0' || kind == '"') && isNumericKind(targetKind):
		if hasStringTag, _ := json.GetOption(dec.Options(), json.StringifyNumbers); kind == '0' || !hasStringTag {
			convert = convertNumber
		}
	case kind == '[' && (targetKind == reflect.Map || targetKind == reflect.Struct) && dec.StackDepth() > 0:
		convert = convertEmptyArray
	}
	if convert == nil || getTypeInfo(targetType).hasUnmarshaler {
		return nil
	}
	return convert
}

// convertEmptyArray decodes [] as {}, since PHP encodes an empty associative array that way.
func convertEmptyArray(target reflect.Value, _ jsontext.Kind, text string) error {
	if strings.Trim(text[1:len(text)-1], whitespace) != "" {
		return errors.New("it is a JSON array: send an object, or change the type")
	}
	if target.Kind() == reflect.Map {
		target.Set(reflect.MakeMap(target.Type()))
	}
	return nil
}

// unquoteString returns the content of a JSON string, with U+FFFD in place of each invalid code point.
func unquoteString(literal jsontext.Value) []byte {
	text, _ := jsontext.AppendUnquote(nil, literal) // the error only reports such a replacement
	return text
}
