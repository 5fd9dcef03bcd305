package sqs

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/sluice/sluice/sqs/internal/sqsapi"
)

const (
	typeString = "String"
	typeNumber = "Number"
	typeBinary = "Binary"
)

// Attribute is a message attribute exactly as SQS holds it, so that it survives
// a relay unchanged. The zero Attribute, which a map returns for a missing name,
// makes the typed getters return an error.
type Attribute struct {
	// DataType is String, Number or Binary, with an optional label after a dot,
	// as in "Binary.Protobuf".
	DataType string
	// Value is the text, the decimal number, or the raw bytes.
	Value string
}

// StringAttribute returns an attribute of type String.
func StringAttribute(value string) Attribute { return Attribute{typeString, value} }

// BinaryAttribute returns an attribute of type Binary, which holds a copy of value.
func BinaryAttribute(value []byte) Attribute { return Attribute{typeBinary, string(value)} }

// NumberAttribute returns an attribute of type Number. It has no label, since
// Spring Cloud AWS rejects one that is not a Java type.
func NumberAttribute[N ~int | ~int8 | ~int16 | ~int32 | ~int64 |
	~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~float32 | ~float64](value N) Attribute {
	// Formatting with fmt would call the String method of a type such as time.Duration.
	switch v := reflect.ValueOf(value); {
	case v.CanInt():
		return Attribute{typeNumber, strconv.FormatInt(v.Int(), 10)}
	case v.CanUint():
		return Attribute{typeNumber, strconv.FormatUint(v.Uint(), 10)}
	default:
		return Attribute{typeNumber, strconv.FormatFloat(v.Float(), 'f', -1, v.Type().Bits())}
	}
}

// Int returns the value of a Number that is whole and fits an int64. It accepts
// any label, such as Spring's "Number.java.lang.Integer".
func (a Attribute) Int() (int64, error) {
	return parseAttribute(a, typeNumber, "an int64", func(s string) (int64, error) { return strconv.ParseInt(s, 10, 64) })
}

// Float returns the float64 that is nearest to a Number, whatever its label.
func (a Attribute) Float() (float64, error) {
	return parseAttribute(a, typeNumber, "a float64", func(s string) (float64, error) { return strconv.ParseFloat(s, 64) })
}

// Bool returns the value of a String such as "true", which is how Spring sends a boolean.
func (a Attribute) Bool() (bool, error) {
	return parseAttribute(a, typeString, "a bool", strconv.ParseBool)
}

// Bytes returns a copy of the value, whatever its type.
func (a Attribute) Bytes() []byte { return []byte(a.Value) }

func parseAttribute[T any](a Attribute, baseType, goType string, parse func(string) (T, error)) (T, error) {
	var zero T
	if a == (Attribute{}) {
		return zero, errors.New("sqs: the attribute is missing")
	}
	if a.getBaseType() != baseType {
		return zero, fmt.Errorf("sqs: the attribute is of type %q, not %s", a.DataType, baseType)
	}
	value, err := parse(a.Value)
	if err != nil { // strconv's error quotes the value
		return zero, fmt.Errorf("sqs: the attribute is not %s: %w", goType, errors.Unwrap(err))
	}
	return value, nil
}

func (a Attribute) getBaseType() string {
	baseType, _, _ := strings.Cut(a.DataType, ".")
	return baseType
}

func convertAttributesToMap(list []sqsapi.Attribute) map[string]Attribute {
	if len(list) == 0 {
		return nil
	}
	attributes := make(map[string]Attribute, len(list))
	for _, a := range list {
		attributes[a.Name] = Attribute{a.DataType, a.Value}
	}
	return attributes
}

func convertAttributesToList(attributes map[string]Attribute) []sqsapi.Attribute {
	list := make([]sqsapi.Attribute, 0, len(attributes))
	for name, a := range attributes {
		list = append(list, sqsapi.Attribute{Name: name, DataType: a.DataType, Value: a.Value})
	}
	return list
}
