package jsonbody

import "strings"

// framing is a binary header that a schema registry's serializer puts before a value. No JSON text starts with its prefix.
type framing struct {
	name, prefix string
	headerSize   int
}

var framings = []framing{
	{"Confluent's framing", "\x00", 5},          // and a schema id
	{"AWS Glue's framing", "\x03\x00", 18},      // and a schema's UUID
	{"AWS Glue's zlib framing", "\x03\x05", 18}, // its content is never JSON, so it is only named
}

// cutFraming returns body without its framing, and the name of the framing, or "" if it has none.
func cutFraming(body string) (content, name string) {
	for _, f := range framings {
		if len(body) >= f.headerSize && strings.HasPrefix(body, f.prefix) {
			return body[f.headerSize:], f.name
		}
	}
	return body, ""
}
