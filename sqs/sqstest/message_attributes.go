package sqstest

import (
	"cmp"
	"crypto/md5"
	"encoding/base64"
	"encoding/binary"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

const (
	maxAttributeCount      = 10
	maxAttributeNameLength = 256 // also of a data type
	maxNumberPrecision     = 38
)

type attribute struct {
	name, dataType, value string
	encodedMember         string // the name and value as a member of a JSON object
}

// getBaseType returns the data type without its label.
func (a *attribute) getBaseType() string {
	baseType, _, _ := strings.Cut(a.dataType, ".")
	return baseType
}

func (a *attribute) isBinary() bool { return a.getBaseType() == "Binary" }

// setAttributes validates, hashes and encodes the attributes of a send.
func (c *content) setAttributes(values map[string]types.MessageAttributeValue) *apiError {
	if len(values) == 0 {
		return nil
	}
	if len(values) > maxAttributeCount {
		return newParameterError("Number of message attributes [%d] exceeds the allowed maximum [%d].", len(values), maxAttributeCount)
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		a, err := parseAttribute(name, values[name])
		if err != nil {
			return err
		}
		c.attributes = append(c.attributes, a)
	}
	c.sentAttributesMD5 = hashAttributes(c.attributes)
	for i := range c.attributes {
		c.attributes[i].normalizeAndEncode()
	}
	c.attributesMD5 = hashAttributes(c.attributes)
	return nil
}

func parseAttribute(name string, value types.MessageAttributeValue) (attribute, *apiError) {
	a := attribute{name: name, dataType: dereference(value.DataType), value: dereference(value.StringValue)}
	if err := validateAttributeName(name); err != nil {
		return a, err
	}
	baseType, text := a.getBaseType(), a.dataType+a.value
	if a.isBinary() {
		a.value = string(value.BinaryValue)
	}
	switch character, forbidden := findForbiddenCharacter([]byte(text)); {
	case !a.isBinary() && baseType != "String" && baseType != "Number", len(a.dataType) > maxAttributeNameLength:
		return a, newParameterError("The type of message (user) attribute '%s' is invalid. "+
			"You must use only the following supported type prefixes: Binary, Number, String.", name)
	case a.value == "":
		return a, newParameterError("Message (user) attribute '%s' must contain a non-empty value of type '%s'.", name, baseType)
	case value.StringValue != nil && len(value.BinaryValue) > 0:
		return a, newParameterError("Message (user) attribute '%s' has multiple values.", name)
	case forbidden:
		return a, newParameterError("Invalid binary character '#x%X' was found in the message attribute '%s' value, %s", character, name, allowedCharactersText)
	case baseType == "Number":
		return a, validateNumber(name, a.value)
	}
	return a, nil
}

func validateAttributeName(name string) *apiError {
	for _, r := range name {
		if r != '.' && !isIdentifierRune(r) && !unicode.IsLetter(r) {
			return newParameterError("Message (user) attribute name contains invalid non-alphanumeric character '#x%X'. "+
				"You can use only alphanumeric characters, hyphens (-), underscores (_), or periods (.).", r)
		}
	}
	switch prefix, _, hasDot := strings.Cut(name, "."); {
	case name == "" || len(name) > maxAttributeNameLength:
		return newParameterError("Message (user) attribute name must be 1 to %d bytes long.", maxAttributeNameLength)
	case hasDot && (strings.EqualFold(prefix, "aws") || strings.EqualFold(prefix, "amazon")):
		return newParameterError("You can't use message attribute names beginning with 'AWS.' or 'Amazon'. These strings are reserved for internal use.")
	case prefix == "":
		return newParameterError("Message (user) attribute name must not begin with character '.'.")
	case strings.Contains(name+".", ".."):
		return newParameterError("Message (user) attribute name must not end with character '.' or have successive '.' characters.")
	}
	return nil
}

// decimalPattern captures the unsigned mantissa and the exponent of a number.
var decimalPattern = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)

func validateNumber(name, number string) *apiError {
	parts := decimalPattern.FindStringSubmatch(number)
	if parts == nil {
		return newParameterError("Can't cast the value of message (user) attribute '%s' to a number.", name)
	}
	digits := strings.Trim(strings.Replace(parts[1], ".", "", 1), "0")
	switch magnitude, err := strconv.ParseFloat(parts[1]+parts[2], 64); {
	case len(digits) > maxNumberPrecision:
		return newParameterError("Message (user) attribute '%s' number value [%.256s] must contain fewer than 38 precision digits.", name, number)
	case err != nil, digits != "" && (magnitude < 1e-128 || magnitude > 1e126):
		return newParameterError("Message (user) attribute '%s' number value [%.256s] must be in range 10^-128 to 10^126.", name, number)
	}
	return nil
}

// trimZeros removes the leading and trailing zeros that do not change a number, as SQS does.
func trimZeros(number string) string {
	mantissa := decimalPattern.FindStringSubmatch(number)[1]
	integerPart, fraction, _ := strings.Cut(mantissa, ".")
	trimmed := cmp.Or(strings.TrimLeft(integerPart, "0"), "0") + strings.TrimRight("."+fraction, "0")
	return strings.Replace(number, mantissa, strings.TrimSuffix(trimmed, "."), 1)
}

func (a *attribute) normalizeAndEncode() {
	if a.getBaseType() == "Number" {
		a.value = trimZeros(a.value)
	}
	b := acquireBuffer()
	defer b.release()
	b.appendQuoted(a.name).appendRaw(`:{`).appendString("DataType", a.dataType)
	if a.isBinary() {
		b.appendString("BinaryValue", base64.StdEncoding.EncodeToString([]byte(a.value)))
	} else {
		b.appendString("StringValue", a.value)
	}
	a.encodedMember = string(b.appendRaw(`}`).bytes)
}

// hashAttributes returns SQS's checksum of attributes, which must be sorted by name.
func hashAttributes(attributes []attribute) [md5.Size]byte {
	b := acquireBuffer()
	defer b.release()
	appendWithLength := func(text string) {
		b.bytes = append(binary.BigEndian.AppendUint32(b.bytes, uint32(len(text))), text...)
	}
	for _, a := range attributes {
		transportType := byte(1)
		if a.isBinary() {
			transportType = 2
		}
		appendWithLength(a.name)
		appendWithLength(a.dataType)
		b.bytes = append(b.bytes, transportType)
		appendWithLength(a.value)
	}
	return md5.Sum(b.bytes)
}

// selectAttributes returns the attributes that match a receive's filters, with their checksum.
func (c *content) selectAttributes(filters []string) ([]attribute, [md5.Size]byte) {
	isExcluded := func(a attribute) bool {
		return !slices.ContainsFunc(filters, func(filter string) bool {
			prefix, isWildcard := strings.CutSuffix(filter, ".*")
			return filter == "All" || filter == "*" || filter == a.name || isWildcard && strings.HasPrefix(a.name, prefix)
		})
	}
	if !slices.ContainsFunc(c.attributes, isExcluded) {
		return c.attributes, c.attributesMD5
	}
	selected := slices.DeleteFunc(slices.Clone(c.attributes), isExcluded)
	return selected, hashAttributes(selected)
}

func exportAttributes(attributes []attribute) map[string]types.MessageAttributeValue {
	if len(attributes) == 0 {
		return nil
	}
	values := make(map[string]types.MessageAttributeValue, len(attributes))
	for _, a := range attributes {
		value := types.MessageAttributeValue{DataType: &a.dataType, StringValue: &a.value}
		if a.isBinary() {
			value.StringValue, value.BinaryValue = nil, []byte(a.value)
		}
		values[a.name] = value
	}
	return values
}
