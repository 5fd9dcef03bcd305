package jsonbody

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"maps"
	"slices"
	"strings"
)

var permissiveOptions = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// Members holds the undecoded members of a JSON object, by name.
type Members map[string]jsontext.Value

// ParseMembers returns the top-level members of body, or nil if body is not a JSON object.
func ParseMembers(body string) Members {
	var members Members
	if json.Unmarshal([]byte(strings.TrimPrefix(body, byteOrderMark)), &members, permissiveOptions) != nil {
		return nil
	}
	return members
}

// GetString returns the content of the member called name, or "" if that is absent or not a string.
func (m Members) GetString(name string) string {
	if m[name].Kind() != '"' {
		return ""
	}
	return string(unquoteString(m[name]))
}

// FindScalar returns the string or number literal in the member called name, or "" if there is none. As with a
// struct field, an exact match of the name is preferred to a case-insensitive one.
func (m Members) FindScalar(name string) string {
	if m[name] == nil {
		names := slices.Sorted(maps.Keys(m))
		if index := slices.IndexFunc(names, func(other string) bool { return strings.EqualFold(other, name) }); index >= 0 {
			name = names[index]
		}
	}
	if m[name].Kind() == '0' {
		return string(m[name])
	}
	return m.GetString(name)
}

// parseElements returns the undecoded elements of array, or nil if it is not a JSON array.
func parseElements(array []byte) []jsontext.Value {
	var elements []jsontext.Value
	if json.Unmarshal(array, &elements, permissiveOptions) != nil {
		return nil
	}
	return elements
}
