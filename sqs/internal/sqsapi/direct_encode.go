package sqsapi

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json/jsontext"
	"math/bits"
	"slices"
	"strconv"
	"sync"
	"time"
)

// maxPooledBufferSize keeps the buffer of one very large request or response from being retained.
const maxPooledBufferSize = 2 << 20

// jsonWriter builds a request body.
type jsonWriter struct{ buffer []byte }

var jsonWriters = sync.Pool{New: func() any { return new(jsonWriter) }}

func newJSONWriter() *jsonWriter {
	w := jsonWriters.Get().(*jsonWriter)
	w.buffer = w.buffer[:0]
	return w
}

// release makes w available for another request. Calling it is optional.
func (w *jsonWriter) release() {
	if cap(w.buffer) <= maxPooledBufferSize {
		jsonWriters.Put(w)
	}
}

func encodeBatchRequest[Entry any](url string, entries []Entry, writeEntry func(*jsonWriter, *Entry)) *jsonWriter {
	w := newJSONWriter()
	w.writeString(`{"QueueUrl":`, url)
	w.writeRaw(`,"Entries":[`)
	for i := range entries {
		w.writeSeparator(i)
		w.writeString(`{"Id":`, entryIDs[i])
		writeEntry(w, &entries[i])
		w.writeRaw(`}`)
	}
	w.writeRaw(`]}`)
	return w
}

func encodeReceiveRequest(url string, request *ReceiveRequest, systemAttributeNames []string) *jsonWriter {
	w := newJSONWriter()
	w.writeString(`{"QueueUrl":`, url)
	w.writeOptionalInt(`,"MaxNumberOfMessages":`, int64(request.MaxMessages))
	w.writeOptionalInt(`,"WaitTimeSeconds":`, int64(request.WaitTime/time.Second))
	w.writeOptionalInt(`,"VisibilityTimeout":`, int64(request.VisibilityTimeout/time.Second))
	w.writeOptionalString(`,"ReceiveRequestAttemptId":`, request.AttemptID)
	// Older servers know only the deprecated AttributeNames.
	for _, prefix := range []string{`,"MessageSystemAttributeNames":[`, `,"AttributeNames":[`} {
		w.writeRaw(prefix)
		for i, name := range systemAttributeNames {
			w.writeSeparator(i)
			w.writeString("", name)
		}
		w.writeRaw(`]`)
	}
	w.writeRaw(`,"MessageAttributeNames":["All"]}`)
	return w
}

func (w *jsonWriter) writeSendEntry(e *SendEntry) {
	w.writeString(`,"MessageBody":`, e.Body)
	w.writeOptionalInt(`,"DelaySeconds":`, int64(e.DelaySeconds))
	w.writeOptionalString(`,"MessageGroupId":`, e.GroupID)
	w.writeOptionalString(`,"MessageDeduplicationId":`, e.DeduplicationID)
	if len(e.Attributes) > 0 {
		w.writeRaw(`,"MessageAttributes":{`)
		for i, a := range e.Attributes {
			w.writeSeparator(i)
			w.writeAttribute(a)
		}
		w.writeRaw(`}`)
	}
	if e.TraceHeader != "" {
		w.writeRaw(`,"MessageSystemAttributes":{`)
		w.writeAttribute(Attribute{"AWSTraceHeader", "String", e.TraceHeader})
		w.writeRaw(`}`)
	}
}

func (w *jsonWriter) writeAttribute(a Attribute) {
	w.writeString("", a.Name)
	w.writeString(`:{"DataType":`, a.DataType)
	if a.isBinary() {
		w.writeRaw(`,"BinaryValue":"`)
		w.buffer = base64.StdEncoding.AppendEncode(w.buffer, []byte(a.Value))
		w.writeRaw(`"`)
	} else {
		w.writeString(`,"StringValue":`, a.Value)
	}
	w.writeRaw(`}`)
}

func (w *jsonWriter) writeDeleteEntry(receiptHandle *string) {
	w.writeString(`,"ReceiptHandle":`, *receiptHandle)
}

func (w *jsonWriter) writeVisibilityEntry(e *VisibilityEntry) {
	w.writeString(`,"ReceiptHandle":`, e.ReceiptHandle)
	w.writeInt(`,"VisibilityTimeout":`, int64(e.TimeoutSeconds))
}

func (w *jsonWriter) writeRaw(text string) { w.buffer = append(w.buffer, text...) }

func (w *jsonWriter) writeSeparator(index int) {
	if index > 0 {
		w.writeRaw(",")
	}
}

// writeString replaces invalid UTF-8 with U+FFFD, as the SDK does.
func (w *jsonWriter) writeString(prefix, value string) {
	w.writeRaw(prefix)
	w.writeRaw(`"`)
	rest := w.writePrintableASCII(value)
	// AppendQuote overwrites the last byte with an opening quote, which is then restored.
	last := len(w.buffer) - 1
	lastByte := w.buffer[last]
	w.buffer, _ = jsontext.AppendQuote(w.buffer[:last], rest)
	w.buffer[last] = lastByte
}

// writePrintableASCII escapes a prefix of text a word at a time, which is about twice as fast as jsontext. It
// returns the rest, which is shorter than a word or has a control or non-ASCII character in its first word.
func (w *jsonWriter) writePrintableASCII(text string) (rest string) {
	length := len(w.buffer)
	output := slices.Grow(w.buffer, 2*len(text)+wordSize)[:length+2*len(text)+wordSize]
	for ; len(text) >= wordSize; text = text[wordSize:] {
		word := binary.LittleEndian.Uint64([]byte(text[:wordSize]))
		if (word|(word-lowBits*' '))&highBits != 0 { // a byte below a space borrows, which sets its high bit
			break
		}
		binary.LittleEndian.PutUint64(output[length:], word)
		for mask := findByte(word, '"') | findByte(word, '\\'); mask != 0; mask &= mask - 1 {
			// Insert a backslash, and write the rest of the word again one byte later.
			index := uint(bits.TrailingZeros64(mask)) / 8 % wordSize
			tail := output[length+int(index):][:1+wordSize]
			tail[0] = '\\'
			binary.LittleEndian.PutUint64(tail[1:], word>>(8*index))
			length++
		}
		length += wordSize
	}
	w.buffer = output[:length]
	return text
}

func (w *jsonWriter) writeOptionalString(prefix, value string) {
	if value != "" {
		w.writeString(prefix, value)
	}
}

func (w *jsonWriter) writeInt(prefix string, value int64) {
	w.writeRaw(prefix)
	w.buffer = strconv.AppendInt(w.buffer, value, 10)
}

func (w *jsonWriter) writeOptionalInt(prefix string, value int64) {
	if value != 0 {
		w.writeInt(prefix, value)
	}
}
