package s3body

import (
	"context"
	"fmt"
	"strings"
	"uuid"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sluice/sluice/sqs"
)

// Offload returns the option with which a producer or sink writes each body over Config.Threshold to
// S3, and sends a pointer. The size attribute counts toward SQS's limit of ten attributes. A message that is already
// a pointer is sent unchanged.
//
// Every object has a unique key. On a FIFO queue, content-based deduplication still uses the original body.
func (s *Store) Offload() sqs.ProducerOption {
	return sqs.BeforeSend(func(ctx context.Context, o sqs.Outgoing) (sqs.Outgoing, error) {
		o, err := s.offloadBody(ctx, o)
		if err != nil {
			return o, fmt.Errorf("s3body: %w", err)
		}
		return o, nil
	})
}

func (s *Store) offloadBody(ctx context.Context, o sqs.Outgoing) (sqs.Outgoing, error) {
	if _, isPointer := getDeclaredSize(o.Attributes); isPointer {
		if _, err := parsePointer(o.Body); err != nil {
			return o, fmt.Errorf("%w: %w", sqs.ErrInvalidMessage, err)
		}
		markForwarded(ctx)
		return o, nil
	}
	body := o.Body
	if o.Size() <= s.config.Threshold || body == "" { // the producer rejects an empty body
		return o, nil
	}
	if len(body) > s.config.MaxSize {
		return o, fmt.Errorf("%w: the body size of %d bytes exceeds Config.MaxSize (%d): raise MaxSize",
			sqs.ErrInvalidMessage, len(body), s.config.MaxSize)
	}
	p := pointer{s.config.Buckets[0], s.config.Prefix + uuid.NewV4().String()}
	o = o.With(legacySizeAttribute, sqs.NumberAttribute(len(body)))
	o.Body = p.formatBody()
	// Validating before the upload prevents an invalid message from leaving an orphaned object.
	if err := o.Validate(); err != nil {
		return o, fmt.Errorf("with the attribute %s added: %w", legacySizeAttribute, err)
	}
	return o, s.uploadBody(ctx, p, body)
}

func (s *Store) uploadBody(ctx context.Context, p pointer, body string) error {
	ctx, cancel := context.WithTimeout(ctx, s.config.Timeout)
	defer cancel()
	if _, err := s.client.PutObject(ctx, &s3.PutObjectInput{Bucket: &p.Bucket, Key: &p.Key, Body: strings.NewReader(body)}); err != nil {
		return fmt.Errorf("writing to bucket %q: %w", p.Bucket, err)
	}
	return nil
}
