package main

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sluice/sluice/sqs"
)

const (
	maxBodySize = 1 << 20
	// maxLineSize fits a record of peek in which every byte of the body is escaped, with its attributes.
	maxLineSize   = 7 * maxBodySize
	byteOrderMark = "\uFEFF"
)

// An inputMessage is a message and its line numbers in the input, from 1.
type inputMessage struct {
	firstLine, lastLine int
	message             sqs.Outgoing
}

// inputFormat says how lines become messages.
type inputFormat struct {
	isRaw          bool
	groupID        string // replaces the group of a record of peek
	defaultGroupID string
}

// readMessages passes the messages of input to messages, until one is invalid or ctx ends.
func (f inputFormat) readMessages(ctx context.Context, input io.Reader, messages chan<- inputMessage) error {
	lines := &lineReader{scanner: bufio.NewScanner(input)}
	lines.scanner.Buffer(make([]byte, 64<<10), maxLineSize)
	for lines.readLine() {
		if lines.text == "" {
			continue
		}
		firstLine := lines.number
		message, err := f.readMessage(lines)
		if err != nil {
			return cmp.Or(lines.getError(), fmt.Errorf("line %d: %w", firstLine, err))
		}
		select {
		case messages <- inputMessage{firstLine, lines.number, message}:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return lines.getError()
}

// readMessage returns the message that starts at the current line.
func (f inputFormat) readMessage(lines *lineReader) (message sqs.Outgoing, err error) {
	message.Body = lines.text
	if !f.isRaw {
		if strings.Contains(lines.text, byteOrderMark) && !jsontext.Value(lines.text).IsValid() {
			return message, errors.New("it contains a byte order mark, as when a file without a final line ending is followed by another: " +
				"add the line ending, or pass --raw")
		}
		if startsDocument(lines.text) {
			if message.Body, err = lines.readDocument(); err != nil {
				return message, fmt.Errorf("%w (to send each line as it is, pass --raw)", err)
			}
		}
		if original, isRecord := parseRecord(message.Body); isRecord {
			message = original
		}
	}
	// An explicit id stops a FIFO queue with content-based deduplication from dropping a repeated line.
	message.GroupID, message.DeduplicationID = cmp.Or(f.groupID, message.GroupID, f.defaultGroupID), rand.Text()
	return message, message.Validate()
}

// startsDocument reports whether line is the start of a JSON object or array that continues on the next line.
func startsDocument(line string) bool {
	line = strings.TrimSpace(line)
	if !strings.HasPrefix(line, "{") && !strings.HasPrefix(line, "[") {
		return false
	}
	return errors.Is(newLenientDecoder(strings.NewReader(line+"\n")).SkipValue(), io.ErrUnexpectedEOF)
}

func newLenientDecoder(input io.Reader) *jsontext.Decoder {
	return jsontext.NewDecoder(input, jsontext.AllowDuplicateNames(true))
}

// lineReader reads lines without their endings and leading byte order marks, which concatenated files have on any line.
type lineReader struct {
	scanner *bufio.Scanner
	number  int
	text    string

	document   strings.Builder // the lines of the current document so far
	readOffset int             // in document
}

func (r *lineReader) readLine() bool {
	// After a read error, the scanner returns the incomplete last line too.
	if !r.scanner.Scan() || r.scanner.Err() != nil {
		return false
	}
	r.number++
	r.text = strings.TrimLeft(r.scanner.Text(), byteOrderMark)
	return true
}

func (r *lineReader) getError() error {
	switch err := r.scanner.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("line %d is longer than the limit of %d bytes", r.number+1, maxBodySize)
	case err != nil:
		return fmt.Errorf("read standard input: %w", err)
	}
	return nil
}

// readDocument reads from the current line to the end of the JSON value that starts on it.
func (r *lineReader) readDocument() (string, error) {
	r.document.Reset()
	r.document.WriteString(r.text)
	r.readOffset = 0
	decoder := newLenientDecoder(r)
	if err := decoder.SkipValue(); err != nil {
		return "", fmt.Errorf("the JSON document that starts here is invalid at line %d: %w", r.number, err)
	}
	document, end := r.document.String(), decoder.InputOffset()
	if strings.TrimSpace(document[end:]) != "" {
		return "", fmt.Errorf("the JSON document that starts here is followed by other text on line %d", r.number)
	}
	return document[:end], nil
}

// Read returns the current document. It reads another line only when the decoder needs one, so it never waits for
// input that follows the document.
func (r *lineReader) Read(buffer []byte) (int, error) {
	if r.readOffset == r.document.Len() {
		if r.document.Len() > maxLineSize {
			return 0, fmt.Errorf("it is longer than the limit of %d bytes", maxBodySize)
		}
		if !r.readLine() {
			return 0, io.EOF
		}
		r.document.WriteString("\n" + r.text)
	}
	count := copy(buffer, r.document.String()[r.readOffset:])
	r.readOffset += count
	return count, nil
}
