// Package jsonbody decodes JSON message bodies with encoding/json's matching of names, tags and Unmarshalers. It also
// accepts the unambiguous notations of other languages, and rejects a body that is not meant for the target type.
// Its errors never contain text from the body.
package jsonbody

import (
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"unsafe"
)

const (
	byteOrderMark = "\uFEFF"
	whitespace    = " \t\r\n"
)

// Decode decodes body, which may start with a schema registry's framing, into a T. It returns the zero T with an error.
func Decode[T any](body string) (T, error) {
	var value, zero T
	content, framingName := cutFraming(body)
	switch err := getDecoder(reflect.TypeFor[T]()).decode(strings.TrimPrefix(content, byteOrderMark), &value); {
	case err == nil:
		return value, nil
	case framingName != "" && !jsontext.Value(content).IsValid(permissiveOptions):
		return zero, fmt.Errorf("it has %s around data that is not JSON, such as Avro or Protobuf: use the schema registry's deserializer", framingName)
	default:
		return zero, err
	}
}

// DecodeEmbedded is [Decode] for the payload member of an envelope. If that is a string which a T cannot hold, and contains
// an object or an array, it decodes the string's content.
func DecodeEmbedded[T any](member string) (T, error) {
	value, err := Decode[T](member)
	if err != nil && strings.HasPrefix(member, `"`) {
		if content := jsontext.Value(unquoteString([]byte(member))); content.Kind() == '{' || content.Kind() == '[' {
			return Decode[T](string(content))
		}
	}
	return value, err
}

// decoder holds what is computed once for each target type. It is immutable.
type decoder struct {
	targetType reflect.Type
	typeFeatures
	// directOptions decode canonical JSON. convertingOptions accept a superset, but their typed unmarshaler is called
	// for every value, which doubles the cost, so they are used only for a body that needs them.
	directOptions, convertingOptions json.Options
	// unmodeledEnvelopes are the envelopes that the target type does not describe. overlappingEnvelopes are those
	// of them that it can decode to a non-zero value.
	unmodeledEnvelopes, overlappingEnvelopes []*Envelope
	// extensibleEnvelopes are those of them whose extensions can set any field, and for whose payload the type has no field.
	extensibleEnvelopes []*Envelope
	// elementDecoder is set for a slice of records.
	elementDecoder *decoder
	// distinctFieldIndexes are the target struct's fields that no unmodeled envelope has. If one is non-zero after decoding,
	// the body is meant for the target type, and needs no further check.
	distinctFieldIndexes []int
}

var decoders sync.Map // reflect.Type to *decoder

func getDecoder(targetType reflect.Type) *decoder {
	cached, ok := decoders.Load(targetType)
	if !ok {
		cached, _ = decoders.LoadOrStore(targetType, newDecoder(targetType))
	}
	return cached.(*decoder)
}

func newDecoder(targetType reflect.Type) *decoder {
	features := analyzeType(targetType)
	// Legacy error reporting validates the body in a separate pass, so it is enabled only for types that need it.
	options := json.JoinOptions(jsonv1.DefaultOptionsV1(), jsontext.AllowDuplicateNames(false),
		jsonv1.ReportErrorsWithLegacySemantics(features.hasIrregularStruct))
	d := &decoder{
		targetType:        targetType,
		typeFeatures:      features,
		directOptions:     options,
		convertingOptions: json.JoinOptions(options, json.WithUnmarshalers(json.UnmarshalFromFunc(convertValue))),
	}
	for _, envelope := range envelopes {
		if !envelope.isModeledBy(targetType) {
			d.unmodeledEnvelopes = append(d.unmodeledEnvelopes, envelope)
			if envelope.isExtensible || envelope.overlapsWith(targetType) {
				d.overlappingEnvelopes = append(d.overlappingEnvelopes, envelope)
			}
			if _, hasPayload := getTypeInfo(targetType).findField(envelope.payloadName); envelope.isExtensible && !hasPayload {
				d.extensibleEnvelopes = append(d.extensibleEnvelopes, envelope)
			}
		}
	}
	if t := dereferenceType(targetType); t.Kind() == reflect.Slice && !getTypeInfo(t).hasUnmarshaler && getTypeInfo(t.Elem()).isRecord {
		d.elementDecoder = getDecoder(t.Elem())
	}
	for _, f := range getTypeInfo(targetType).fields {
		if !f.isPromoted && !slices.ContainsFunc(d.overlappingEnvelopes, func(e *Envelope) bool { return e.hasMember(f) }) {
			d.distinctFieldIndexes = append(d.distinctFieldIndexes, f.index)
		}
	}
	return d
}

// decode decodes body into target, a pointer to a zero value of d.targetType.
func (d *decoder) decode(body string, target any) error {
	value := reflect.ValueOf(target).Elem()
	err := d.unmarshalBody(body, target)
	if err == nil && d.hasDistinctFieldSet(dereferenceValue(value)) {
		if envelope := findEnvelope(body, d.extensibleEnvelopes); envelope != nil && ParseMembers(body)[envelope.payloadName] != nil {
			return envelope.newMismatchError()
		}
		return nil
	}
	candidates := d.overlappingEnvelopes
	isEmpty := err != nil || isZeroValue(value)
	if isEmpty {
		candidates = d.unmodeledEnvelopes
	}
	if envelope := findEnvelope(body, candidates); envelope != nil && (isEmpty || !d.hasReadEnvelope(body, envelope, target)) {
		return envelope.newMismatchError()
	}
	if envelopeErr := d.checkFirstElement(body); envelopeErr != nil {
		return envelopeErr
	}
	switch {
	case err != nil:
		return err
	case strings.HasPrefix(strings.TrimLeft(body, whitespace), "null"):
		return errors.New("it is null: send a JSON value")
	}
	return checkFieldsMatched(body, value)
}

// checkFirstElement returns an error if body is a batch of envelopes that the element type of the target slice does not describe.
func (d *decoder) checkFirstElement(body string) error {
	if d.elementDecoder == nil {
		return nil
	}
	candidates := d.elementDecoder.overlappingEnvelopes
	if !slices.ContainsFunc(candidates, func(e *Envelope) bool { return e.MayMatch(body) }) {
		return nil
	}
	dec := jsontext.NewDecoder(strings.NewReader(body), permissiveOptions)
	if token, err := dec.ReadToken(); err != nil || token.Kind() != '[' {
		return nil
	}
	element, _ := dec.ReadValue() // it is empty after a syntax error, which the caller reports
	if findEnvelope(string(element), candidates) == nil {
		return nil
	}
	if err := d.elementDecoder.decode(string(element), reflect.New(d.elementDecoder.targetType).Interface()); err != nil {
		return fmt.Errorf("element 0: %w", err)
	}
	return nil
}

func (d *decoder) hasDistinctFieldSet(value reflect.Value) bool {
	return value.Kind() == reflect.Struct &&
		slices.ContainsFunc(d.distinctFieldIndexes, func(index int) bool { return !value.Field(index).IsZero() })
}

// hasReadEnvelope reports whether the target type's own unmarshaler has read the envelope as such when it decoded
// body into target. That is so if the result is different without the envelope's payload and markers.
func (d *decoder) hasReadEnvelope(body string, envelope *Envelope, target any) bool {
	if !getTypeInfo(d.targetType).hasUnmarshaler {
		return false
	}
	members := ParseMembers(body)
	delete(members, envelope.payloadName)
	for _, path := range envelope.markerPaths {
		delete(members, path[0])
	}
	remainder, err := json.Marshal(members, permissiveOptions)
	other := reflect.New(d.targetType).Interface()
	return err != nil || d.unmarshalBody(string(remainder), other) != nil || !reflect.DeepEqual(target, other)
}

func (d *decoder) unmarshalBody(body string, target any) error {
	needsConversion := d.hasInterface && mayHaveInexactNumber(body)
	if !needsConversion && d.unmarshalWith(body, target, d.directOptions) == nil {
		return nil
	}
	value := reflect.ValueOf(target).Elem()
	value.SetZero()
	if d.unmarshalWith(body, target, d.convertingOptions) == nil {
		return nil
	}
	if err := validateBody(body, d.targetType); err != nil {
		return err
	}
	// Any duplicate name that passed validation repeats a value, or is in a member that the type ignores.
	value.SetZero()
	err := d.unmarshalWith(body, target, json.JoinOptions(d.convertingOptions, jsontext.AllowDuplicateNames(true)))
	if err == nil {
		return nil
	}
	// A custom unmarshaler that calls encoding/json bypasses convertValue, so its input has to be rewritten instead.
	if _, ok := errors.AsType[*jsonv1.UnmarshalTypeError](err); ok && d.hasCustomUnmarshaler {
		if rewritten := rewriteWholeFloats(body); rewritten != body {
			value.SetZero()
			return d.unmarshalBody(rewritten, target)
		}
	}
	return describeValueError(err, d.targetType)
}

func (d *decoder) unmarshalWith(body string, target any, options json.Options) error {
	if d.hasCustomUnmarshaler { // which could modify or retain its input
		return json.Unmarshal([]byte(body), target, options)
	}
	// json.Unmarshal neither modifies nor retains its input.
	return json.Unmarshal(unsafe.Slice(unsafe.StringData(body), len(body)), target, options)
}
