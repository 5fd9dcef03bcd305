package codec

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
)

// maxFieldDepth bounds the nesting of the structs whose fields are listed.
const maxFieldDepth = 8

// ListFields returns the path of each JSON name in T, in the order of the encoding. The result is not nil.
func ListFields[T any]() []string { return appendFields([]string{}, reflect.TypeFor[T](), "", nil) }

// appendFields also lists the exported fields of a struct with its own methods, which usually encode them under these names.
func appendFields(paths []string, t reflect.Type, prefix string, outer []reflect.Type) []string {
	if len(outer) > 2*maxFieldDepth || slices.Contains(outer, t) {
		return paths
	}
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return appendFields(paths, t.Elem(), prefix, append(outer, t))
	case reflect.Struct:
		for field := range t.Fields() {
			switch name, isEmbedded := getJSONName(field); {
			case isEmbedded:
				paths = appendFields(paths, field.Type, prefix, append(outer, t))
			case field.IsExported() && field.Tag.Get("json") != "-":
				if paths = append(paths, prefix+name); strings.Count(prefix, ".") < maxFieldDepth {
					paths = appendFields(paths, field.Type, prefix+name+".", append(outer, t))
				}
			}
		}
	}
	return paths
}

// getJSONName returns a field's name in JSON, and whether JSON has the fields of its struct instead.
func getJSONName(field reflect.StructField) (name string, isEmbedded bool) {
	name, _, _ = strings.Cut(field.Tag.Get("json"), ",")
	return cmp.Or(name, field.Name), field.Anonymous && name == "" && getPointee(field.Type).Kind() == reflect.Struct
}
