package jsonbody

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const timeFix = ": send a string in RFC 3339 with its zone, such as 2006-01-02T15:04:05Z"

var (
	errTimeWithoutZone = errors.New("the time has no zone offset" + timeFix)
	errTimeIsNumber    = errors.New("the time is a number, whose unit is unknown" + timeFix)
	errTimeFormat      = errors.New("the value is not a valid time in a known format" + timeFix)
)

var (
	// isoTimePattern matches the variants of ISO 8601. Its groups are the year, month, day, hour, minute, second,
	// fraction, UTC designator, offset hours and offset minutes. A zone name may follow the offset or designator.
	isoTimePattern = regexp.MustCompile(`^(\d{4})-?(\d\d)-?(\d\d)(?:[Tt ](\d\d):?(\d\d)(?::?(\d\d)([.,]\d+)?)?` +
		`(?: ?(?:(Z|z|UTC|GMT)|([+-]\d\d)(?::?(\d\d))?)(?:\[[\w/+:-]+\]| [A-Z]{3,5})?)?)?$`)
	// dotNetTimePattern matches .NET's legacy format: milliseconds since the Unix epoch, and the sender's offset.
	dotNetTimePattern = regexp.MustCompile(`^/Date\((-?\d{1,15})(?:[+-]\d{4})?\)/$`)
	// rfc1123Layouts have a literal GMT, since time.Parse reads an unknown zone abbreviation as UTC.
	rfc1123Layouts = []string{"Mon, 2 Jan 2006 15:04:05 GMT", "Mon, 2 Jan 2006 15:04:05 -0700"}
)

// maxTimeLength bounds the text that the patterns are run on.
const maxTimeLength = 128

func convertTime(target reflect.Value, kind jsontext.Kind, text string) error {
	if kind == '0' {
		return errTimeIsNumber
	}
	parsed, err := parseTime(text)
	if err == nil {
		*target.Addr().Interface().(*time.Time) = parsed
	}
	return err
}

// parseTime parses the formats that identify an instant unambiguously.
func parseTime(text string) (time.Time, error) {
	if parsed, err := time.Parse(time.RFC3339, text); err == nil {
		return parsed, nil
	}
	if len(text) > maxTimeLength {
		return time.Time{}, errTimeFormat
	}
	if groups := isoTimePattern.FindStringSubmatch(text); groups != nil {
		return parseISOTime(groups)
	}
	if groups := dotNetTimePattern.FindStringSubmatch(text); groups != nil {
		milliseconds, _ := strconv.ParseInt(groups[1], 10, 64) // 15 digits cannot overflow
		return time.UnixMilli(milliseconds).UTC(), nil
	}
	for _, layout := range rfc1123Layouts {
		if parsed, err := time.Parse(layout, text); err == nil {
			return parsed, nil
		}
	}
	if isNumberLiteral(text) {
		return time.Time{}, errTimeIsNumber
	}
	return time.Time{}, errTimeFormat
}

// parseISOTime rewrites the groups of isoTimePattern in RFC 3339 and parses that.
func parseISOTime(groups []string) (time.Time, error) {
	date, hour, minute, second, fraction := groups[1:4], groups[4], groups[5], groups[6], groups[7]
	utcDesignator, offsetHours, offsetMinutes := groups[8], groups[9], groups[10]
	zone := "Z"
	if offsetHours != "" {
		zone = offsetHours + ":" + cmp.Or(offsetMinutes, "00")
	} else if utcDesignator == "" {
		return time.Time{}, errTimeWithoutZone
	}
	parsed, err := time.Parse(time.RFC3339, strings.Join(date, "-")+"T"+hour+":"+minute+":"+cmp.Or(second, "00")+fraction+zone)
	if err != nil {
		return time.Time{}, errTimeFormat
	}
	return parsed, nil
}
