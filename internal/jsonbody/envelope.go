package jsonbody

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// minExtensibleMemberCount is how many members of an extensible envelope a type needs for its other fields to count as extensions.
const minExtensibleMemberCount = 3

// Envelope is a JSON format in which a service or a framework delivers a payload or a notification.
type Envelope struct {
	// description and fix are the parts of an error message.
	description, fix string

	// substrings occur in every instance. The first starts with a rare byte, which makes the search fast.
	substrings []string
	isInstance func(Members) bool
	// memberNames lists the top-level members. payloadName, if any, is the one that holds the publisher's data.
	memberNames []string
	payloadName string
	// markerPaths lead to members that an application's own type is unlikely to have.
	markerPaths [][]string
	// isExtensible says that senders add members of their own, which can have the name of any field of the payload.
	isExtensible bool
}

// GetEnvelope returns the envelope of which the object is an instance, or nil.
func (m Members) GetEnvelope() *Envelope {
	for _, envelope := range envelopes {
		if envelope.isInstance(m) {
			return envelope
		}
	}
	return nil
}

// Matches reports whether body is an instance of e. It parses body only if MayMatch is true.
func (e *Envelope) Matches(body string) bool {
	return e.MayMatch(body) && e.isInstance(ParseMembers(body))
}

// MayMatch reports whether body can be an instance of e, without parsing it.
func (e *Envelope) MayMatch(body string) bool {
	for _, substring := range e.substrings {
		if !strings.Contains(body, substring) {
			return false
		}
	}
	return true
}

// findEnvelope returns the candidate of which body is an instance, or nil.
func findEnvelope(body string, candidates []*Envelope) *Envelope {
	for _, envelope := range candidates {
		if envelope.Matches(body) {
			return envelope
		}
	}
	return nil
}

func (e *Envelope) newMismatchError() error {
	return fmt.Errorf("it is %s, which the type does not describe: %s", e.description, e.fix)
}

// isModeledBy reports whether t is meant to hold the envelope itself: it has a field for a marker, or it has one
// for the payload and no field that the envelope lacks, unless that can be an extension. A map, an interface or a json.RawMessage holds anything.
// The fields of a type with a custom unmarshaler prove nothing, so it is checked by decoder.hasReadEnvelope.
func (e *Envelope) isModeledBy(t reflect.Type) bool {
	info := getTypeInfo(t)
	if !info.isRecord {
		t = dereferenceType(t)
		return t.Kind() == reflect.Map || t.Kind() == reflect.Interface || t == rawMessageType
	}
	if slices.ContainsFunc(e.markerPaths, func(path []string) bool { return hasPath(t, path) }) {
		return true
	}
	_, hasPayload := info.findField(e.payloadName)
	memberCount := 0
	for _, f := range info.fields {
		if e.hasMember(f) {
			memberCount++
		}
	}
	return hasPayload && (memberCount == len(info.fields) || e.isExtensible && memberCount >= minExtensibleMemberCount)
}

// overlapsWith reports whether t can store a member of the envelope.
func (e *Envelope) overlapsWith(t reflect.Type) bool {
	info := getTypeInfo(t)
	return info.hasUnmarshaler || slices.ContainsFunc(info.fields, e.hasMember)
}

func (e *Envelope) hasMember(f field) bool {
	return slices.ContainsFunc(e.memberNames, func(name string) bool { return strings.EqualFold(name, f.name) })
}

// hasPath reports whether t stores the JSON value at path, or passes it to a custom unmarshaler.
func hasPath(t reflect.Type, path []string) bool {
	for _, token := range path {
		if getTypeInfo(t).hasUnmarshaler {
			return true
		}
		if t, _ = resolveChild(t, token); t == nil {
			return false
		}
	}
	return true
}
