package sqs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/sluice/sluice/sqs/internal/deferral"
	"github.com/sluice/sluice/sqs/internal/sqsapi"
)

// ErrInvalidMessage marks a message that violates one of SQS's rules, whether the
// producer or SQS detected it. A retry cannot succeed.
var ErrInvalidMessage = errors.New("sqs: invalid message")

const (
	maxAttributes          = 10
	maxAttributeNameLength = 256 // also of a data type
	maxIDLength            = 128
	maxNumberDigits        = 38
)

// Validate returns an [ErrInvalidMessage] that names the rule, if o violates one
// that applies to every queue. A producer calls it for each message.
func (o Outgoing) Validate() error {
	_, hasDeferral := o.Attributes[deferral.AttributeName]
	if !hasDeferral {
		o = o.attachDeferral("")
		_, hasDeferral = o.Attributes[deferral.AttributeName]
	}
	err := o.findViolation()
	switch {
	case err == nil:
		return nil
	case hasDeferral && (len(o.Attributes) > maxAttributes || o.Size() > sqsapi.MaxBatchBytes):
		return fmt.Errorf("%w: with the attribute %s, which holds the due time, %w", ErrInvalidMessage, deferral.AttributeName, err)
	}
	return fmt.Errorf("%w: %w", ErrInvalidMessage, err)
}

// validateForQueue also applies the rules that depend on the queue type.
func (o Outgoing) validateForQueue(isFIFO bool) error {
	switch {
	case isFIFO && o.GroupID == "":
		return fmt.Errorf("%w: a FIFO queue needs a GroupID", ErrInvalidMessage)
	case isFIFO && o.Delay != 0:
		return fmt.Errorf("%w: Delay is %v, but a FIFO queue allows no Delay on a message: set the queue's DelaySeconds", ErrInvalidMessage, o.Delay)
	case isFIFO && !o.DeliverAt.IsZero():
		return fmt.Errorf("%w: DeliverAt is set, but a FIFO queue cannot delay one message: use a standard queue", ErrInvalidMessage)
	}
	return o.Validate()
}

func (o Outgoing) findViolation() error {
	switch size := o.Size(); {
	case o.Body == "":
		return errors.New("the body is empty")
	case size > sqsapi.MaxBatchBytes:
		return fmt.Errorf("the body and attributes are %d bytes, over the limit of %d", size, sqsapi.MaxBatchBytes)
	case len(o.Attributes) > maxAttributes:
		return fmt.Errorf("the message has %d attributes, over the limit of %d", len(o.Attributes), maxAttributes)
	case o.Delay < 0 || o.Delay > deferral.MaxDelay:
		return fmt.Errorf("the Delay field is %v, outside 0 to %v", o.Delay, deferral.MaxDelay)
	case o.Delay != 0 && !o.DeliverAt.IsZero():
		return errors.New("both Delay and DeliverAt are set: set one")
	case !o.DeliverAt.IsZero() && time.Until(o.DeliverAt) > deferral.MaxWait:
		return fmt.Errorf("DeliverAt is %v, over the limit of 14 days from now", o.DeliverAt.Format(time.RFC3339))
	}
	for name, a := range o.Attributes {
		if err := validateAttribute(name, a); err != nil {
			return fmt.Errorf("attribute %.64q: %w", name, err)
		}
	}
	return errors.Join(
		validateText("the body", o.Body),
		validateText("the trace header", o.TraceHeader),
		validateID("GroupID", o.GroupID),
		validateID("DeduplicationID", o.DeduplicationID),
	)
}

// validateText rejects invalid UTF-8 as well, which the SDK would silently alter.
func validateText(fieldName, text string) error {
	start := skipPrintableASCII(text)
	for i, r := range text[start:] {
		switch i += start; {
		case r >= ' ' && r < utf8.RuneError, r > 0xFFFF, r == '\n', r == '\t', r == '\r':
		case r != utf8.RuneError:
			return fmt.Errorf("%s has the character %U at byte %d, which SQS forbids: escape it, or use base64", fieldName, r, i)
		case !strings.HasPrefix(text[i:], string(utf8.RuneError)):
			return fmt.Errorf("%s is not UTF-8 at byte %d: use base64 for binary data", fieldName, i)
		}
	}
	return nil
}

// skipPrintableASCII returns the length of a prefix of text that is ASCII without control characters. It reads eight
// bytes at a time.
func skipPrintableASCII(text string) (n int) {
	const spaces, highBits = 0x2020202020202020, 0x8080808080808080
	for ; n+8 <= len(text); n += 8 {
		// A byte below a space borrows, which sets its high bit.
		if word := binary.LittleEndian.Uint64([]byte(text[n : n+8])); (word|(word-spaces))&highBits != 0 {
			break
		}
	}
	return n
}

func validateID(field, id string) error {
	if len(id) > maxIDLength || strings.ContainsFunc(id, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return fmt.Errorf("%s is %.140q: use at most %d ASCII letters, digits and punctuation marks, with no space", field, id, maxIDLength)
	}
	return nil
}

func validateAttribute(name string, a Attribute) error {
	if err := validateAttributeName(name); err != nil {
		return err
	}
	if a.Value == "" {
		return errors.New("the value is empty")
	}
	if utf8.RuneCountInString(a.DataType) > maxAttributeNameLength {
		return fmt.Errorf("a type has at most %d characters", maxAttributeNameLength)
	}
	if err := validateText("the type", a.DataType); err != nil {
		return err
	}
	switch a.getBaseType() {
	case typeString:
		return validateText("the value", a.Value)
	case typeNumber:
		return validateNumber(a.Value)
	case typeBinary:
		return nil
	}
	return fmt.Errorf("the type is %.64q, not String, Number or Binary with an optional .label", a.DataType)
}

func validateAttributeName(name string) error {
	// SQS also accepts non-ASCII letters, and a relay must forward them.
	isForbidden := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '_' && r != '-' && r != '.'
	}
	switch {
	case name == "" || utf8.RuneCountInString(name) > maxAttributeNameLength:
		return fmt.Errorf("a name has 1 to %d characters", maxAttributeNameLength)
	case strings.ContainsFunc(name, isForbidden):
		return errors.New("a name has only letters, digits, '_', '-' and '.'")
	case name[0] == '.' || name[len(name)-1] == '.' || strings.Contains(name, ".."):
		return errors.New("a name has no leading, trailing or doubled dot")
	case isReservedName(name):
		return errors.New(`names that begin with "AWS." or "Amazon." are reserved`)
	}
	return nil
}

func isReservedName(name string) bool {
	prefix, _, hasDot := strings.Cut(name, ".")
	return hasDot && (strings.EqualFold(prefix, "AWS") || strings.EqualFold(prefix, "Amazon"))
}

func validateNumber(text string) error {
	value, err := strconv.ParseFloat(text, 64)
	// ParseFloat also accepts NaN, Inf and hexadecimal.
	if errors.Is(err, strconv.ErrSyntax) || strings.Trim(text, "0123456789+-.eE") != "" {
		return errors.New("the value is not a decimal number")
	}
	if exponent := strings.IndexAny(text, "eE"); exponent >= 0 {
		text = text[:exponent]
	}
	significant := strings.Trim(text, "+-0.")
	if len(significant)-strings.Count(significant, ".") > maxNumberDigits {
		return fmt.Errorf("a number has at most %d significant digits", maxNumberDigits)
	}
	if magnitude := math.Abs(value); significant != "" && (magnitude < 1e-128 || magnitude > 1e126) {
		return errors.New("a number is zero, or between 1e-128 and 1e126 in magnitude")
	}
	return nil
}
