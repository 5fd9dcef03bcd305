package jsonbody

import (
	"cmp"
	"encoding"
	jsonv1 "encoding/json"
	"encoding/json/v2"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
)

var (
	timeType       = reflect.TypeFor[time.Time]()
	numberType     = reflect.TypeFor[jsonv1.Number]()
	rawMessageType = reflect.TypeFor[jsonv1.RawMessage]()

	unmarshalerTypes = []reflect.Type{
		reflect.TypeFor[json.Unmarshaler](), reflect.TypeFor[json.UnmarshalerFrom](), reflect.TypeFor[encoding.TextUnmarshaler](),
	}
)

// typeInfo describes how JSON maps to one non-pointer type.
type typeInfo struct {
	hasUnmarshaler bool
	isRecord       bool    // a struct that is decoded field by field
	fields         []field // of a record, shallowest first
}

type field struct {
	name         string // the JSON member name
	valueType    reflect.Type
	hasStringTag bool
	isPromoted   bool // from an embedded struct
	index        int  // in the struct that declares it
}

var typeInfos sync.Map // reflect.Type to *typeInfo

// getTypeInfo describes t, or the type that t points to.
func getTypeInfo(t reflect.Type) *typeInfo {
	if cached, ok := typeInfos.Load(t); ok {
		return cached.(*typeInfo)
	}
	baseType := dereferenceType(t)
	info := &typeInfo{hasUnmarshaler: slices.ContainsFunc(unmarshalerTypes, reflect.PointerTo(baseType).Implements)}
	if info.isRecord = baseType.Kind() == reflect.Struct && !info.hasUnmarshaler; info.isRecord {
		info.fields = listFields(baseType)
	}
	typeInfos.Store(t, info)
	return info
}

// findField returns the field that a member name selects: an exact match, or else a case-insensitive one.
func (info *typeInfo) findField(name string) (field, bool) {
	index := slices.IndexFunc(info.fields, func(f field) bool { return f.name == name })
	if index < 0 {
		index = slices.IndexFunc(info.fields, func(f field) bool { return strings.EqualFold(f.name, name) })
	}
	if index < 0 {
		return field{}, false
	}
	return info.fields[index], true
}

// listFields returns the JSON fields of structType and of the structs that it embeds, in breadth-first order.
func listFields(structType reflect.Type) (fields []field) {
	queue := []reflect.Type{structType}
	for i := 0; i < len(queue); i++ {
		shallowerCount := len(fields)
		for f := range queue[i].Fields() {
			tag := f.Tag.Get("json")
			tagParts := strings.Split(tag, ",")
			name, options, baseType := tagParts[0], tagParts[1:], dereferenceType(f.Type)
			isEmbeddedStruct := (f.Anonymous || slices.Contains(options, "embed")) && baseType.Kind() == reflect.Struct
			switch {
			case tag == "-" || !f.IsExported() && !isEmbeddedStruct:
			case isEmbeddedStruct && name == "":
				if !slices.Contains(queue, baseType) {
					queue = append(queue, baseType)
				}
			default:
				name = cmp.Or(name, f.Name)
				if !slices.ContainsFunc(fields[:shallowerCount], func(other field) bool { return other.name == name }) {
					fields = append(fields, field{name, f.Type, slices.Contains(options, "string"), i > 0, f.Index[0]})
				}
			}
		}
	}
	return fields
}

func dereferenceType(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

// resolveChild returns the type into which t decodes the member or element that token names, or nil if t ignores
// it or has a custom unmarshaler. fieldName is empty unless t is a record.
func resolveChild(t reflect.Type, token string) (childType reflect.Type, fieldName string) {
	if t == nil {
		return nil, ""
	}
	info := getTypeInfo(t)
	if info.hasUnmarshaler {
		return nil, ""
	}
	switch t = dereferenceType(t); t.Kind() {
	case reflect.Struct:
		f, _ := info.findField(token)
		return f.valueType, f.name
	case reflect.Map, reflect.Slice, reflect.Array:
		return t.Elem(), ""
	case reflect.Interface:
		return t, ""
	}
	return nil, ""
}

// typeFeatures says what is reachable from a target type.
type typeFeatures struct {
	hasCustomUnmarshaler bool
	hasInterface         bool
	hasIrregularStruct   bool // see isIrregularStruct
}

func analyzeType(targetType reflect.Type) (features typeFeatures) {
	visited := map[reflect.Type]bool{}
	var visitType func(reflect.Type)
	visitType = func(t reflect.Type) {
		if t = dereferenceType(t); visited[t] {
			return
		}
		visited[t] = true
		switch info := getTypeInfo(t); {
		case t == timeType || t == rawMessageType || t == numberType:
		case t.Kind() == reflect.Interface:
			features.hasInterface = true
		case info.hasUnmarshaler:
			features.hasCustomUnmarshaler = true
		case t.Kind() == reflect.Map:
			visitType(t.Key())
			visitType(t.Elem())
		case isListKind(t.Kind()):
			visitType(t.Elem())
		case info.isRecord:
			features.hasIrregularStruct = features.hasIrregularStruct || isIrregularStruct(t)
			for _, f := range info.fields {
				visitType(f.valueType)
			}
		}
	}
	visitType(targetType)
	return features
}

// isIrregularStruct reports whether structType has a declaration that encoding/json tolerates and json/v2 rejects,
// such as a malformed tag, a string option on a slice, or two field names that differ only in case.
func isIrregularStruct(structType reflect.Type) bool {
	fields := getTypeInfo(structType).fields
	for i, f := range fields {
		kind := f.valueType.Kind()
		isScalar := kind == reflect.String || reflect.Bool <= kind && kind <= reflect.Float64
		if f.hasStringTag && !isScalar || slices.ContainsFunc(fields[:i], func(other field) bool { return strings.EqualFold(other.name, f.name) }) {
			return true
		}
	}
	return json.Unmarshal([]byte("{}"), reflect.New(structType).Interface()) != nil
}
