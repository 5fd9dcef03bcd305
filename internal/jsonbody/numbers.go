package jsonbody

import (
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"errors"
	"math"
	"reflect"
	"strconv"
	"strings"
)

const (
	// A float64 distinguishes all integers below maxSafeInteger, and all decimals of up to maxSafeDigits digits.
	maxSafeInteger = 1 << 53
	maxSafeDigits  = 15
)

var (
	errNotNumber    = errors.New("the string is not a number in JSON notation: send a number, or change the type to string")
	errNotFinite    = errors.New("NaN and Infinity are not JSON numbers: send null instead")
	errOutOfRange   = errors.New("the number is out of range: use a wider type")
	errFractional   = errors.New("the number has a fractional part: send an integer, or use a floating-point type")
	errMaybeRounded = errors.New("the number is a float of magnitude 2^53 or more, which the sender may have rounded: send an integer")
)

func isNumericKind(kind reflect.Kind) bool { return reflect.Int <= kind && kind <= reflect.Float64 }

// convertNumber stores a number, quoted or not, in a numeric type, a json.Number or an empty interface.
func convertNumber(target reflect.Value, kind jsontext.Kind, literal string) error {
	if kind == '"' && !isNumberLiteral(literal) {
		if hasNonFinitePrefix(literal) {
			return errNotFinite
		}
		return errNotNumber
	}
	switch {
	case target.Kind() == reflect.Interface:
		target.Set(reflect.ValueOf(parseUntypedNumber(literal)))
	case target.Kind() == reflect.String:
		target.SetString(literal)
	case target.CanFloat():
		value, err := strconv.ParseFloat(literal, target.Type().Bits())
		if err != nil {
			return errOutOfRange
		}
		target.SetFloat(value)
	default:
		return convertInteger(target, literal)
	}
	return nil
}

func convertInteger(target reflect.Value, literal string) error {
	literal, err := formatAsInteger(literal)
	if err != nil {
		return err
	}
	if target.CanInt() {
		value, err := strconv.ParseInt(literal, 10, target.Type().Bits())
		if err != nil {
			return errOutOfRange
		}
		target.SetInt(value)
		return nil
	}
	value, err := strconv.ParseUint(literal, 10, target.Type().Bits())
	if err != nil {
		return errOutOfRange
	}
	target.SetUint(value)
	return nil
}

// formatAsInteger returns the number literal without a fraction or exponent, if that has exactly the same value.
func formatAsInteger(literal string) (string, error) {
	if isIntegerLiteral(literal) && literal != "-0" {
		return literal, nil
	}
	value, err := strconv.ParseFloat(literal, 64)
	switch {
	case err != nil:
		return "", errOutOfRange
	case math.Abs(value) >= maxSafeInteger:
		return "", errMaybeRounded
	case value != math.Trunc(value) || !hasSameDigits(literal, value):
		return "", errFractional
	}
	return strconv.FormatInt(int64(value), 10), nil
}

// rewriteWholeFloats returns body, which is valid JSON, with each whole float written as an integer.
func rewriteWholeFloats(body string) string {
	var rewritten strings.Builder
	dec, copiedOffset := jsontext.NewDecoder(strings.NewReader(body), permissiveOptions), 0
	for token, err := dec.ReadToken(); err == nil; token, err = dec.ReadToken() {
		if token.Kind() != '0' {
			continue
		}
		literal, endOffset := token.String(), int(dec.InputOffset())
		if integer, err := formatAsInteger(literal); err == nil {
			rewritten.WriteString(body[copiedOffset : endOffset-len(literal)])
			rewritten.WriteString(integer)
			copiedOffset = endOffset
		}
	}
	return rewritten.String() + body[copiedOffset:]
}

// parseUntypedNumber returns a float64 if that encodes to the same value again, and otherwise a json.Number.
// An integer must also equal its float64 exactly, so that a conversion to int64 does not change it.
func parseUntypedNumber(literal string) any {
	value, err := strconv.ParseFloat(literal, 64)
	switch {
	case len(literal) <= maxSafeDigits && !strings.ContainsAny(literal, "eE"):
		return value
	case err != nil, !hasSameDigits(literal, value), isIntegerLiteral(literal) && strconv.FormatFloat(value, 'f', 0, 64) != literal:
		return jsonv1.Number(literal)
	}
	return value
}

// mayHaveInexactNumber reports whether body can contain a number that a float64 would silently change: one with more
// than maxSafeDigits digits, or with an exponent below -99. It does not parse body, so a string can make it true.
func mayHaveInexactNumber(body string) bool {
	digitCount := 0
	for i := range len(body) {
		switch c := body[i]; {
		case '0' <= c && c <= '9':
			digitCount++
			if digitCount > maxSafeDigits || digitCount == 3 && i >= 4 && body[i-3] == '-' && (body[i-4] == 'e' || body[i-4] == 'E') {
				return true
			}
		case c != '.':
			digitCount = 0
		}
	}
	return false
}

// hasSameDigits reports whether the shortest representation of value, which was parsed from literal, denotes the
// same number as literal.
func hasSameDigits(literal string, value float64) bool {
	return getSignificantDigits(literal) == getSignificantDigits(strconv.FormatFloat(value, 'e', -1, 64))
}

func getSignificantDigits(literal string) string {
	if index := strings.IndexAny(literal, "eE"); index >= 0 {
		literal = literal[:index]
	}
	return strings.Trim(strings.Replace(literal, ".", "", 1), "-0")
}

func isIntegerLiteral(literal string) bool { return !strings.ContainsAny(literal, ".eE") }

func isNumberLiteral(text string) bool {
	value := jsontext.Value(text)
	return strings.Trim(text, whitespace) == text && value.Kind() == '0' && value.IsValid()
}

func hasNonFinitePrefix(text string) bool {
	text = strings.TrimPrefix(text, "-")
	return strings.HasPrefix(text, "NaN") || strings.HasPrefix(text, "Infinity")
}
