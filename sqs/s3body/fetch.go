package s3body

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stream"
)

var unwrapSNS = sqs.UnwrapSNS()

// Weigh returns the maximum size of m, in bytes, after it is fetched. Pass it to [sqs.Weigh], so that bodies count
// toward the source's byte limit before they are downloaded. It also detects a pointer inside an SNS envelope.
func (s *Store) Weigh(m sqs.Message) int {
	objectSize := s.weighObject(m)
	// The substring search avoids decoding most bodies. JSON can also write the size attribute's name with escapes.
	if strings.Contains(m.Body, "PayloadSize") || strings.Contains(m.Body, `\u00`) {
		if published, err := unwrapSNS(context.Background(), m); err == nil {
			objectSize = max(objectSize, s.weighObject(published))
		}
	}
	return sqs.Outgoing{Body: m.Body, Attributes: m.Attributes}.Size() + objectSize
}

func (s *Store) weighObject(m sqs.Message) int {
	declaredSize, isPointer := getDeclaredSize(m.Attributes)
	if !isPointer {
		return 0
	}
	readLimit, _ := s.getReadLimit(declaredSize) // a rejected object is never read
	return readLimit
}

// getReadLimit returns the maximum number of bytes that are read from an object. That is also its weight, so a false
// declaredSize cannot bypass the source's byte limit.
func (s *Store) getReadLimit(declaredSize int64) (int, error) {
	if declaredSize > int64(s.config.MaxSize) {
		return 0, fmt.Errorf("the declared body size of %d bytes exceeds Config.MaxSize (%d): raise MaxSize", declaredSize, s.config.MaxSize)
	}
	return cmp.Or(int(declaredSize), s.config.MaxSize), nil
}

// Fetch is a Map callback that replaces a pointer with the body that it points to, and removes the size
// attribute, ExtendedPayloadSize or SQSLargePayloadSize. A message with neither attribute is returned unchanged.
// If the queue is subscribed to SNS, map through [sqs.UnwrapSNS] first.
//
// An error fails only that message. It is [stream.Permanent] for a malformed pointer, a bucket that is not
// allowed, a missing object, and an object larger than MaxSize or than its size attribute declares.
func (s *Store) Fetch(ctx context.Context, m sqs.Message) (sqs.Message, error) {
	declaredSize, isPointer := getDeclaredSize(m.Attributes)
	if !isPointer {
		return m, nil
	}
	p, body, err := s.resolvePointer(ctx, m.Body, declaredSize)
	if err != nil {
		return sqs.Message{}, fmt.Errorf("s3body: message %q: %w", m.ID, err)
	}
	if s.config.Remove {
		s.removeAfterDelete(ctx, m, p)
	}
	m.Body, m.Attributes = body, maps.Clone(m.Attributes)
	delete(m.Attributes, sizeAttribute)
	delete(m.Attributes, legacySizeAttribute)
	if len(m.Attributes) == 0 {
		m.Attributes = nil
	}
	return m, nil
}

func (s *Store) resolvePointer(ctx context.Context, text string, declaredSize int64) (pointer, string, error) {
	p, err := parsePointer(text)
	if err != nil {
		return p, "", stream.Permanent(err)
	}
	if !slices.Contains(s.config.Buckets, p.Bucket) {
		return p, "", stream.Permanent(fmt.Errorf("the pointer's bucket is not in Config.Buckets %q: add it if the sender is trusted", s.config.Buckets))
	}
	readLimit, err := s.getReadLimit(declaredSize)
	if err != nil {
		return p, "", stream.Permanent(err)
	}
	body, err := s.downloadBody(ctx, p, readLimit)
	if err != nil {
		return p, "", fmt.Errorf("reading from bucket %q: %w", p.Bucket, err)
	}
	return p, body, nil
}

func (s *Store) downloadBody(ctx context.Context, p pointer, readLimit int) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, s.config.Timeout)
	defer cancel()
	object, err := s.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &p.Bucket, Key: &p.Key})
	if _, isMissing := errors.AsType[*types.NoSuchKey](err); isMissing {
		return "", stream.Permanent(err)
	}
	if err != nil {
		return "", err
	}
	defer object.Body.Close()

	var body strings.Builder
	size := aws.ToInt64(object.ContentLength)
	if size <= int64(readLimit) { // the header may be absent, so the bytes are counted too
		body.Grow(int(max(size, 0)))
		if size, err = io.Copy(&body, io.LimitReader(object.Body, int64(readLimit)+1)); err != nil {
			return "", err
		}
	}
	if size > int64(readLimit) {
		return "", stream.Permanent(fmt.Errorf(
			"the object exceeds %d bytes, the limit from its size attribute and Config.MaxSize: correct the attribute, or raise MaxSize", readLimit))
	}
	return body.String(), nil
}
