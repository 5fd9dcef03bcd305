package jsonbody

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
)

var errConflictingDuplicate = errors.New("it occurs twice with different values: send it once")

// validateBody returns an error if body is not one JSON value, or gives two different values for a struct field or
// map key of targetType.
func validateBody(body string, targetType reflect.Type) error {
	dec := jsontext.NewDecoder(strings.NewReader(body), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	switch err := validateValue(dec, body, targetType); {
	case errors.Is(err, errConflictingDuplicate):
		return fmt.Errorf("%s%w", formatLocation(dec.StackPointer(), targetType), err)
	case errors.Is(err, io.EOF):
		return errors.New("it is empty: send a JSON value")
	case err != nil:
		return describeSyntaxError(err, body, targetType)
	case strings.Trim(body[dec.InputOffset():], whitespace) != "":
		return fmt.Errorf("more text follows the JSON value that ends at byte %d: send one value in each message", dec.InputOffset())
	}
	return nil
}

// validateValue reads the next value, whose target is valueType, or nil if it has none.
func validateValue(dec *jsontext.Decoder, body string, valueType reflect.Type) error {
	kind := dec.PeekKind()
	if valueType == nil || kind != '{' && kind != '[' {
		return dec.SkipValue()
	}
	if _, err := dec.ReadToken(); err != nil {
		return err
	}
	literalsByName := map[string]string{}
	for dec.PeekKind() != '}' && dec.PeekKind() != ']' {
		var name string
		if kind == '{' {
			token, err := dec.ReadToken()
			if err != nil {
				return err
			}
			name = token.String()
		}
		childType, fieldName := resolveChild(valueType, name)
		startOffset := dec.InputOffset()
		if err := validateValue(dec, body, childType); err != nil {
			return err
		}
		if kind == '{' && childType != nil {
			name = cmp.Or(fieldName, name)
			literal := strings.TrimLeft(body[startOffset:dec.InputOffset()], ":"+whitespace)
			if previous, ok := literalsByName[name]; ok && previous != literal {
				return errConflictingDuplicate
			}
			literalsByName[name] = literal
		}
	}
	_, err := dec.ReadToken()
	return err
}
