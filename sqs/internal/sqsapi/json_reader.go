package sqsapi

import (
	"bytes"
	"encoding/binary"
	"encoding/json/jsontext"
	"math/bits"
	"slices"
	"sync"
)

// jsonReader reads the objects, arrays, strings and booleans of a response in one pass, which is about twice as
// fast as a [jsontext.Decoder]. It delegates everything uncommon to jsontext. After the first error every method
// returns a zero value, and close returns that error.
type jsonReader struct {
	unread    []byte
	unescaped []byte // the result of the last readString that contained an escape
	err       error
}

var jsonReaders = sync.Pool{New: func() any { return new(jsonReader) }}

func newJSONReader(data []byte) *jsonReader {
	r := jsonReaders.Get().(*jsonReader)
	r.unread = data
	return r
}

// close returns the first error, or an error if input remains. r must not be used afterward.
func (r *jsonReader) close() error {
	if r.peekByte(); len(r.unread) > 0 {
		r.fail(errMalformedResponse)
	}
	err := r.err
	if r.unread, r.err = nil, nil; cap(r.unescaped) <= maxPooledBufferSize {
		jsonReaders.Put(r)
	}
	return err
}

func (r *jsonReader) fail(err error) {
	if r.err == nil {
		r.unread, r.err = nil, err
	}
}

// peekByte skips whitespace and returns the next byte, or zero at the end.
func (r *jsonReader) peekByte() byte {
	for ; len(r.unread) > 0; r.unread = r.unread[1:] {
		if c := r.unread[0]; c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

func (r *jsonReader) consumeByte(c byte) bool {
	if r.peekByte() != c {
		return false
	}
	r.unread = r.unread[1:]
	return true
}

func (r *jsonReader) requireByte(c byte) {
	if !r.consumeByte(c) {
		r.fail(errMalformedResponse)
	}
}

func (r *jsonReader) consumeLiteral(literal string) bool {
	if r.peekByte() != literal[0] || !bytes.HasPrefix(r.unread, []byte(literal)) {
		return false
	}
	r.unread = r.unread[len(literal):]
	return true
}

// readSequence calls yield before each element between the delimiters. yield must read the element.
func (r *jsonReader) readSequence(opening, closing byte, yield func() bool) {
	r.requireByte(opening)
	if r.consumeByte(closing) {
		return
	}
	for r.err == nil && yield() && r.consumeByte(',') {
	}
	r.requireByte(closing)
}

// readArray iterates over an array. The loop body must read or skip each element.
func (r *jsonReader) readArray(yield func() bool) { r.readSequence('[', ']', yield) }

// readObject iterates over the names of an object's members that are not null. The loop body must read or skip each value.
func (r *jsonReader) readObject(yield func(name []byte) bool) {
	r.readSequence('{', '}', func() bool {
		name, isUnescaped := r.readStringToken()
		if isUnescaped {
			name = bytes.Clone(name) // reading the value reuses r.unescaped
		}
		r.requireByte(':')
		return r.err == nil && (r.consumeLiteral("null") || yield(name))
	})
}

func (r *jsonReader) readBool() bool {
	value := r.consumeLiteral("true")
	if !value && !r.consumeLiteral("false") {
		r.fail(errMalformedResponse)
	}
	return value
}

func (r *jsonReader) skipValue() {
	if r.peekByte() == '"' {
		r.readString()
		return
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(r.unread), jsontext.AllowDuplicateNames(true))
	if err := decoder.SkipValue(); err != nil {
		r.fail(err)
		return
	}
	r.unread = r.unread[decoder.InputOffset():]
}

// readString returns bytes that are valid until the next call. It does not validate characters that are not escaped:
// the checksum covers those of a body.
func (r *jsonReader) readString() []byte {
	value, _ := r.readStringToken()
	return value
}

// readStringToken returns a slice of the input, or r.unescaped if isUnescaped is true.
func (r *jsonReader) readStringToken() (value []byte, isUnescaped bool) {
	if r.peekByte() != '"' {
		r.fail(errMalformedResponse)
		return nil, false
	}
	if length := bytes.IndexByte(r.unread[1:], '"'); length >= 0 && bytes.IndexByte(r.unread[1:1+length], '\\') < 0 {
		value, r.unread = r.unread[1:1+length], r.unread[2+length:]
		return value, false
	}
	if r.unescapeCommonString() {
		return r.unescaped, true
	}
	end := 1
	for ; end < len(r.unread) && r.unread[end] != '"'; end++ {
		if r.unread[end] == '\\' {
			end++
		}
	}
	end = min(end+1, len(r.unread))
	var err error
	if r.unescaped, err = jsontext.AppendUnquote(r.unescaped[:0], r.unread[:end]); err != nil {
		r.fail(err)
		return nil, false
	}
	r.unread = r.unread[end:]
	return r.unescaped, true
}

var shortEscapes = [256]byte{'"': '"', '\\': '\\', '/': '/', 'n': '\n', 'r': '\r', 't': '\t'}

// unescapeCommonString reads a string that is not empty into r.unescaped. It returns false, and consumes nothing, if
// the string has an escape that is not in shortEscapes or ends too near the end of the input.
//
// In a body that is itself JSON, nearly every escape is \". A word that has no other escape, and is not followed by the
// closing quote, only loses its backslashes.
func (r *jsonReader) unescapeCommonString() bool {
	input := r.unread[1:]
	r.unescaped = slices.Grow(r.unescaped[:0], len(input))
	output := r.unescaped[:len(input)]
	for in, out := 0, 0; in+2*wordSize <= len(input); {
		window := (*[wordSize + 1]byte)(input[in:])
		word := binary.LittleEndian.Uint64(window[:])
		if backslashes := findByte(word, '\\'); backslashes == findByte(binary.LittleEndian.Uint64(window[1:]), '"') {
			binary.LittleEndian.PutUint64(output[out:][:wordSize], removeBytes(word, backslashes))
			in, out = in+wordSize, out+wordSize-bits.OnesCount64(backslashes)
			continue
		}
		if input[in] == '"' { // its backslash ended the previous word
			in--
		}
		for end := in + wordSize; in < end || input[in] == '"'; in, out = in+1, out+1 {
			switch output[out] = input[in]; input[in] {
			case '"':
				r.unescaped, r.unread = output[:out], input[in+1:]
				return true
			case '\\':
				in++
				if output[out] = shortEscapes[input[in]]; output[out] == 0 {
					return false
				}
			}
		}
	}
	return false
}
