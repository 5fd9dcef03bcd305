package s3body

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/sluice/sluice/sqs"
)

const (
	pointerClass       = "software.amazon.payloadoffloading.PayloadS3Pointer"
	legacyPointerClass = "com.amazon.sqs.javamessaging.MessageS3Pointer"

	// A size attribute marks the body as a pointer, and declares the size of the original body. Java and Spring
	// write the legacy name, so every reader supports it.
	sizeAttribute       = "ExtendedPayloadSize"
	legacySizeAttribute = "SQSLargePayloadSize"

	maxKeyLength = 1024
)

// The decoder's errors are not wrapped, since they can quote the body.
var errNotPointer = errors.New("the message has the attribute " + sizeAttribute + " or " + legacySizeAttribute +
	", but its body is not an S3 pointer: remove the attribute")

type pointer struct {
	Bucket string `json:"s3BucketName"`
	Key    string `json:"s3Key"`
}

func (p pointer) formatBody() string {
	text, _ := json.Marshal([]any{pointerClass, p}) // strings always encode
	return string(text)
}

// parsePointer accepts a JSON object, alone or in an array after either class name.
func parsePointer(body string) (pointer, error) {
	object := []byte(body)
	var pair []json.RawMessage
	if json.Unmarshal(object, &pair) == nil {
		var class string
		if len(pair) != 2 || json.Unmarshal(pair[0], &class) != nil || class != pointerClass && class != legacyPointerClass {
			return pointer{}, errNotPointer
		}
		object = pair[1]
	}
	var p pointer
	if json.Unmarshal(object, &p) != nil || p.Bucket == "" || p.Key == "" || len(p.Key) > maxKeyLength {
		return pointer{}, errNotPointer
	}
	if hasDotSegment(p.Key) {
		return pointer{}, errors.New(`the pointer's s3Key has a "." or ".." segment: use a key without one`)
	}
	return p, nil
}

// hasDotSegment reports whether a proxy that normalizes paths could resolve key to another bucket.
func hasDotSegment(key string) bool {
	segments := strings.Split(key, "/")
	return slices.Contains(segments, "..") || slices.Contains(segments, ".")
}

// getDeclaredSize reports whether there is a size attribute, and returns its value, or 0 if that is invalid.
func getDeclaredSize(attributes map[string]sqs.Attribute) (size int64, isPointer bool) {
	for _, name := range [...]string{sizeAttribute, legacySizeAttribute} {
		if a, ok := attributes[name]; ok {
			n, _ := a.Int()
			size, isPointer = max(size, n), true
		}
	}
	return size, isPointer
}
