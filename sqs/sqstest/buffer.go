package sqstest

import (
	"bytes"
	"crypto/md5"
	"encoding/hex"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"strconv"
	"sync"
)

// A buffer builds JSON by appending, so that a stored body is copied into a response without being encoded again.
type buffer struct{ bytes []byte }

var bufferPool = sync.Pool{New: func() any { return new(buffer) }}

func acquireBuffer() *buffer { return bufferPool.Get().(*buffer) }

func (b *buffer) release() {
	b.bytes = b.bytes[:0]
	bufferPool.Put(b)
}

func (b *buffer) readFrom(source io.Reader) error {
	destination := bytes.NewBuffer(b.bytes)
	_, err := destination.ReadFrom(source)
	b.bytes = destination.Bytes()
	return err
}

func (b *buffer) appendRaw(text string) *buffer {
	b.bytes = append(b.bytes, text...)
	return b
}

// appendSeparator adds a comma, unless the next member or element is the first.
func (b *buffer) appendSeparator() *buffer {
	if lastByte := b.bytes[len(b.bytes)-1]; lastByte != '{' && lastByte != '[' {
		b.bytes = append(b.bytes, ',')
	}
	return b
}

// appendKey starts a member whose name needs no escaping.
func (b *buffer) appendKey(name string) *buffer {
	return b.appendSeparator().appendRaw(`"`).appendRaw(name).appendRaw(`":`)
}

func (b *buffer) appendQuoted(text string) *buffer {
	b.bytes, _ = jsontext.AppendQuote(b.bytes, text) // invalid UTF-8 is written as U+FFFD
	return b
}

func (b *buffer) appendString(name, value string) *buffer {
	return b.appendKey(name).appendQuoted(value)
}

// appendQuotedInt adds a member whose value is an integer in a string, as in SQS's attribute maps.
func (b *buffer) appendQuotedInt(name string, value int64) *buffer {
	b.appendKey(name).appendRaw(`"`)
	b.bytes = strconv.AppendInt(b.bytes, value, 10)
	return b.appendRaw(`"`)
}

func (b *buffer) appendChecksum(name string, checksum [md5.Size]byte) *buffer {
	b.appendKey(name).appendRaw(`"`)
	b.bytes = hex.AppendEncode(b.bytes, checksum[:])
	return b.appendRaw(`"`)
}

// appendValue adds a member of any type. It uses reflection, so only infrequent actions call it.
func (b *buffer) appendValue(name string, value any) *buffer {
	return b.appendKey(name).appendRaw(encodeJSON(value))
}

// encodeJSON encodes one of this package's own values, which cannot fail.
func encodeJSON(value any) string {
	encoded, _ := json.Marshal(value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	return string(encoded)
}

// decodeString returns the value of a JSON string, or "" if quoted is empty.
func decodeString(quoted string) string {
	b := acquireBuffer()
	defer b.release()
	b.bytes, _ = jsontext.AppendUnquote(b.bytes, quoted) // invalid UTF-8 is decoded as U+FFFD
	return string(b.bytes)
}
