package jsonbody

import (
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strconv"
	"strings"
)

// The JSON library's errors quote the body, so they are rewritten here from their fields, and never wrapped.

const (
	// maxNestingDepth is the limit that jsontext enforces.
	maxNestingDepth = 10_000
	// maxPathLength is the length in bytes after which a path in an error message is truncated.
	maxPathLength = 200
)

// conversionError is the failure of a converter. The text of cause is constant.
type conversionError struct {
	pointer    jsontext.Pointer
	targetType reflect.Type
	cause      error
}

func (e *conversionError) Error() string { return e.cause.Error() }

// redactedError makes the error of a custom unmarshaler available to errors.As, and keeps its text out of logs.
type redactedError struct {
	cause      error
	targetType reflect.Type // nil if unknown
}

func (e redactedError) Error() string {
	subject := "the value"
	// The member's name is shown only if the type declares it, since it could be a map key.
	if typeErr, ok := errors.AsType[*jsonv1.UnmarshalTypeError](e.cause); ok && e.targetType != nil && e.targetType.Kind() == reflect.Struct {
		name, _, _ := strings.Cut(typeErr.Field, ".")
		if f, ok := (&typeInfo{fields: listFields(e.targetType)}).findField(name); ok {
			subject = fmt.Sprintf("field %q", f.name)
		}
	}
	return fmt.Sprintf("a custom unmarshaler rejected %s with a %T: use errors.As to read it", subject, e.cause)
}

func (e redactedError) Unwrap() error { return e.cause }

// describeValueError rewrites the error of decoding a syntactically valid body into rootType.
func describeValueError(err error, rootType reflect.Type) error {
	var (
		pointer    jsontext.Pointer
		targetType reflect.Type
		cause      error
	)
	if e, ok := errors.AsType[*conversionError](err); ok {
		pointer, targetType, cause = e.pointer, e.targetType, e.cause
	} else if e, ok := errors.AsType[*json.SemanticError](err); ok && e.GoType != nil {
		pointer, targetType = e.JSONPointer, e.GoType
		cause = describeMismatch(getKindName(e.JSONKind), e.GoType, e.Err, pointer == "")
	} else if e, ok := errors.AsType[*jsonv1.UnmarshalTypeError](err); ok && e.Type != nil { // under legacy error reporting
		if targetType = e.Type; e.Field != "" {
			pointer = jsontext.Pointer("/" + strings.ReplaceAll(e.Field, ".", "/"))
		}
		kindName, _, _ := strings.Cut(e.Value, " ")
		cause = describeMismatch(kindName, e.Type, err, pointer == "")
	} else {
		return redactedError{err, nil}
	}
	if pointer == "" {
		return cause
	}
	return fmt.Errorf("field %q of type %v: %w", formatPath(pointer, rootType), targetType, cause)
}

func describeMismatch(kindName string, targetType reflect.Type, cause error, isRoot bool) error {
	targetKind := targetType.Kind()
	switch {
	case cause != nil && getTypeInfo(targetType).hasUnmarshaler:
		return redactedError{cause, targetType}
	case kindName == "string" && targetKind == reflect.Slice && targetType.Elem().Kind() == reflect.Uint8:
		return errors.New("the string is not in standard base64 with padding: send that, or change the type to string")
	case kindName == "string" && isRoot && (targetKind == reflect.Struct || targetKind == reflect.Map || targetKind == reflect.Slice):
		return errors.New("it is a JSON string: check whether the sender encoded the value twice")
	}
	return fmt.Errorf("it is a JSON %s, which that type cannot hold: change the type or the value", kindName)
}

func getKindName(kind jsontext.Kind) string {
	switch kind {
	case '{':
		return "object"
	case '[':
		return "array"
	case 't', 'f':
		return "bool"
	case '"', '0':
		return kind.String()
	}
	return "value"
}

// describeSyntaxError rewrites an error of jsontext.Decoder.
func describeSyntaxError(err error, body string, rootType reflect.Type) error {
	e, ok := errors.AsType[*jsontext.SyntacticError](err)
	if !ok {
		e = &jsontext.SyntacticError{}
	}
	location := formatLocation(e.JSONPointer, rootType)
	switch {
	case strings.Count(string(e.JSONPointer), "/") >= maxNestingDepth:
		return fmt.Errorf("it exceeds the nesting limit of %d levels: send a flatter value", maxNestingDepth)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("%sthe JSON is incomplete after %d bytes: check whether the sender truncated it", location, len(body))
	case hasNonFinitePrefix(body[min(int(e.ByteOffset), len(body)):]):
		return fmt.Errorf("%s%w", location, errNotFinite)
	}
	return fmt.Errorf("%sinvalid JSON syntax at byte %d: send JSON, or use another decoder", location, e.ByteOffset)
}

// formatLocation returns the prefix of an error message about the value at pointer.
func formatLocation(pointer jsontext.Pointer, rootType reflect.Type) string {
	if pointer == "" {
		return ""
	}
	return fmt.Sprintf("field %q: ", formatPath(pointer, rootType))
}

// formatPath formats pointer as in "lines[2].price". Map keys and the names of unknown members are data from the
// body, so each appears as "*".
func formatPath(pointer jsontext.Pointer, t reflect.Type) string {
	var path strings.Builder
	for token := range pointer.Tokens() {
		if path.Len() > maxPathLength {
			path.WriteString("...")
			break
		}
		childType, fieldName := resolveChild(t, token)
		index, err := strconv.ParseUint(token, 10, 64)
		switch {
		case fieldName != "":
			path.WriteString("." + fieldName)
		case err == nil && childType != nil && isListKind(dereferenceType(t).Kind()):
			fmt.Fprintf(&path, "[%d]", index)
		default:
			path.WriteString(".*")
		}
		t = childType
	}
	return strings.TrimPrefix(path.String(), ".")
}

func isListKind(kind reflect.Kind) bool { return kind == reflect.Slice || kind == reflect.Array }
