package codec

import (
	"cmp"
	"encoding"
	"encoding/json/v2"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
)

var (
	marshalerTypes = []reflect.Type{
		reflect.TypeFor[json.Marshaler](), reflect.TypeFor[json.MarshalerTo](),
		reflect.TypeFor[encoding.TextMarshaler](), reflect.TypeFor[encoding.TextAppender](),
	}
	unmarshalerTypes = []reflect.Type{
		reflect.TypeFor[json.Unmarshaler](), reflect.TypeFor[json.UnmarshalerFrom](), reflect.TypeFor[encoding.TextUnmarshaler](),
	}
)

func implementsAny(t reflect.Type, interfaces []reflect.Type) bool {
	return slices.ContainsFunc(interfaces, reflect.PointerTo(t).Implements)
}

// typeChecker finds the first part of a type that does not survive a round trip through JSON.
type typeChecker struct {
	isKey bool
	// hasMarshaler has an entry for each type that has been visited.
	hasMarshaler map[reflect.Type]bool
	// dependsOnValue says that some values of the type may not survive a round trip, although they can be encoded.
	dependsOnValue bool
}

func newTypeChecker(isKey bool) *typeChecker {
	return &typeChecker{isKey: isKey, hasMarshaler: map[reflect.Type]bool{}}
}

var (
	timeType   = reflect.TypeFor[time.Time]()
	zeroerType = reflect.TypeFor[interface{ IsZero() bool }]()
)

// mayLoseValue reports whether t itself, apart from its elements and the types of its fields, needs a check of each value.
func mayLoseValue(t reflect.Type) bool {
	if t == timeType {
		return false
	}
	if implementsAny(t, marshalerTypes) || implementsAny(t, unmarshalerTypes) {
		return true
	}
	switch t.Kind() {
	case reflect.Pointer: // a pointer to nil is null
		return slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Map}, t.Elem().Kind())
	case reflect.Map:
		return t.Key().Kind() != reflect.String && !reflect.Zero(t.Key()).CanInt() && !reflect.Zero(t.Key()).CanUint()
	}
	return false
}

// mayLoseField is mayLoseValue for the way in which a struct has field.
func mayLoseField(field reflect.StructField) bool {
	_, options, _ := strings.Cut(field.Tag.Get("json"), ",")
	for option := range strings.SplitSeq(options, ",") {
		switch option {
		case "", "omitempty":
		case "omitzero":
			if field.Type != timeType && reflect.PointerTo(getPointee(field.Type)).Implements(zeroerType) {
				return true
			}
		default:
			return true
		}
	}
	return field.Anonymous && field.Type.Kind() == reflect.Pointer // it is nil again if all its fields are omitted
}

// checkType checks t, which errors call path.
func (c *typeChecker) checkType(t reflect.Type, path string) error {
	if _, isVisited := c.hasMarshaler[t]; isVisited {
		return nil
	}
	c.dependsOnValue = c.dependsOnValue || mayLoseValue(t)
	if c.hasMarshaler[t] = implementsAny(t, marshalerTypes); c.hasMarshaler[t] {
		return checkMarshaler(t, path)
	}
	if implementsAny(t, unmarshalerTypes) {
		if err := probeUnmarshaler(t, path); err != nil {
			return err
		}
	}
	switch t.Kind() {
	case reflect.Interface:
		return fmt.Errorf("%s is an interface, whose dynamic type JSON does not keep", path)
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		return fmt.Errorf("%s has the type %v, which JSON cannot encode", path, t)
	case reflect.Pointer:
		if c.isKey {
			return fmt.Errorf("%s is a pointer, whose address JSON does not keep", path)
		}
		return c.checkType(t.Elem(), path)
	case reflect.Slice, reflect.Array:
		return c.checkType(t.Elem(), path+"[]")
	case reflect.Map:
		return cmp.Or(c.checkType(t.Key(), path+"[key]"), c.checkType(t.Elem(), path+"[]"))
	case reflect.Struct:
		return c.checkFields(t, path, map[string]string{})
	}
	return nil
}

// checkMarshaler trusts a type that has methods for both directions, unless they may come from an embedded field.
func checkMarshaler(t reflect.Type, path string) error {
	if !implementsAny(t, unmarshalerTypes) {
		return fmt.Errorf("%s has a method to marshal it, but none to unmarshal it", path)
	}
	if t.Kind() == reflect.Struct && t.NumField() > 1 {
		for field := range t.Fields() {
			if field.Anonymous && implementsAny(getPointee(field.Type), marshalerTypes) {
				return fmt.Errorf("%s embeds %v, whose marshaling method omits the other fields", path, field.Type)
			}
		}
	}
	return nil
}

// checkFields checks the fields of t and of the structs that it embeds. pathByName holds the JSON names so far.
func (c *typeChecker) checkFields(t reflect.Type, path string, pathByName map[string]string) error {
	for field := range t.Fields() {
		tag, fieldPath := field.Tag.Get("json"), path+"."+field.Name
		name, isEmbedded := getJSONName(field)
		isPointer := field.Type.Kind() == reflect.Pointer
		if isEmbedded {
			name = "embedded " + field.Type.String() // a repeat is a cycle, or hides its own fields
		}
		c.dependsOnValue = c.dependsOnValue || mayLoseField(field)
		var err error
		switch otherPath := pathByName[name]; {
		case field.Name == "_":
		case tag == "-":
			err = fmt.Errorf(`%s has the tag json:"-", so JSON omits it`, fieldPath)
		case !field.IsExported() && (!isEmbedded || isPointer):
			err = fmt.Errorf("%s is not exported, so JSON omits it", fieldPath)
		case otherPath != "":
			err = fmt.Errorf("%s and %s have the same JSON name, so JSON omits one of them", otherPath, fieldPath)
		case isEmbedded && (!isPointer || !c.isKey):
			pathByName[name] = fieldPath
			err = c.checkFields(getPointee(field.Type), fieldPath, pathByName)
		default:
			pathByName[name] = fieldPath
			err = c.checkType(field.Type, fieldPath)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func getPointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}
