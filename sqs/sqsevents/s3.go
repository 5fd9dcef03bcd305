package sqsevents

import (
	"context"
	"errors"
	"fmt"

	"github.com/aws/aws-lambda-go/events"

	"github.com/sluice/sluice/internal/jsonbody"
	"github.com/sluice/sluice/sqs"
)

// DecodeS3 emits each record of an S3 event notification, and is meant as a FlatMap callback:
//
//	records := stages.FlatMap(messages, sqsevents.DecodeS3)
//
// S3 URL-encodes object keys. In the records that DecodeS3 emits, both S3.Object.Key and S3.Object.URLDecodedKey
// are decoded, so do not unescape them again.
//
// The s3:TestEvent that S3 sends when a notification is configured has no records, so its message is deleted.
// If any record is invalid, none is emitted.
func DecodeS3(ctx context.Context, m sqs.Message, emit func(events.S3EventRecord) error) error {
	m, err := unwrapSNS(ctx, m)
	if err != nil {
		return err
	}
	records, err := decodeS3Records(m.Body)
	if err != nil {
		return newDecodingError("an S3 notification", err)
	}
	for _, record := range records {
		record.S3.Object.Key = record.S3.Object.URLDecodedKey
		if err := emit(record); err != nil {
			return err
		}
	}
	return nil
}

func decodeS3Records(body string) ([]events.S3EventRecord, error) {
	if jsonbody.S3TestEvent.Matches(body) {
		return nil, nil
	}
	notification, err := jsonbody.Decode[events.S3Event](body)
	if errors.Is(err, jsonbody.ErrNoMatchingField) || err == nil && len(notification.Records) == 0 {
		return nil, errors.New("it has no Records: " + routingFix)
	}
	for i, record := range notification.Records {
		if record.S3.Bucket.Name == "" || record.S3.Object.Key == "" {
			return nil, fmt.Errorf("its Records[%d] has no s3.bucket.name or no s3.object.key: %s", i, routingFix)
		}
	}
	return notification.Records, err
}
