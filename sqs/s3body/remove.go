package s3body

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sluice/sluice/internal/lease"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stream/broker"
	"github.com/sluice/sluice/stream/operator"
)

// objectClaim is counted on a delivery by the code that decides what happens to its object, and the first to count it
// wins. Forwarding always precedes the delete, so it prevents the removal. A retried Fetch removes the object only once.
const objectClaim = "s3body: object"

func markForwarded(ctx context.Context) {
	for message := range broker.ListMessages[sqs.Message](ctx) {
		if l := lease.FromAcknowledger(message.Acknowledger); l != nil {
			l.Occurrence(objectClaim)
		}
	}
}

// removeAfterDelete ties the object to the delivery that fetched is, unless another reader may need it.
func (s *Store) removeAfterDelete(ctx context.Context, fetched sqs.Message, p pointer) {
	stage := operator.GetCall(ctx).GetStage()
	if stage == nil || stage.GetProperties().CardinalityChanged { // another part may have the pointer too, and could send it anywhere
		return
	}
	for message := range broker.ListMessages[sqs.Message](ctx) {
		// If what was delivered is an envelope around the pointer, other queues may have the pointer too.
		l := lease.FromAcknowledger(message.Acknowledger)
		if l == nil || message.ID != fetched.ID || message.Value.Body != fetched.Body {
			continue
		}
		l.AfterDelete(func(ctx context.Context) {
			if l.Occurrence(objectClaim) > 0 {
				return
			}
			if err := s.removeObject(ctx, p); err != nil {
				stage.GetLogger().Warn("a deleted message's body is left in S3", "bucket", p.Bucket, "key", p.Key, "error", err.Error())
			}
		})
	}
}

func (s *Store) removeObject(ctx context.Context, p pointer) error {
	ctx, cancel := context.WithTimeout(ctx, s.config.Timeout)
	defer cancel()
	_, err := s.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &p.Bucket, Key: &p.Key})
	return err
}
