package sqs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/sluice/sluice/stream/broker"
	"github.com/sluice/sluice/stream/operator"
)

// inputIdentity names the SQS messages behind an item. It is computed once for all children of a batch.
type inputIdentity struct {
	digest string // empty unless the item is derived from SQS messages only
	first  *broker.Message[Message]
}

type inputIdentityKey struct{}

// occurrenceCounter is implemented by the acknowledger of a message that SQS has delivered, to a [Source] or through Lambda.
type occurrenceCounter interface {
	// Occurrence returns the number of earlier calls with key for this delivery.
	Occurrence(key string) int
}

func identifyInput(ctx context.Context) (identity inputIdentity) {
	var parts []string
	for message := range broker.ListMessages[Message](ctx) {
		if _, isFromSQS := message.Acknowledger.(occurrenceCounter); !isFromSQS {
			return inputIdentity{}
		}
		if parts = append(parts, message.Value.Queue, message.ID); identity.first == nil {
			identity.first = message
		}
	}
	if call := operator.GetCall(ctx); call.IsOnlyFromBrokers() && len(parts) == 2*call.CountMessages() {
		identity.digest = computeDigest(parts...)
	}
	return identity
}

// deriveID returns an id that the item's message gets again if its input is redelivered, or "" if there is none.
//
// Where an input can have several outputs, they are told apart by their content, and equal ones by a count. Their position
// could differ the next time, which would have one dropped in favor of another.
func (s *sink) deriveID(item *operator.Item[Outgoing]) string {
	ctx, free := operator.NewContext(s.stage, item.Handle)
	defer free()
	identity := operator.Memoize(ctx, inputIdentityKey{}, func() inputIdentity { return identifyInput(ctx) })
	if identity.digest == "" || !s.properties.CardinalityChanged {
		return identity.digest
	}
	// A forwarded message names its own input, which does not depend on the batch that it was in.
	message := item.Value
	parts := []string{cmp.Or(message.forwardedFrom, identity.digest), s.producer.queue.Name, message.GroupID, message.Body}
	for _, name := range slices.Sorted(maps.Keys(message.Attributes)) {
		parts = append(parts, name, message.Attributes[name].DataType, message.Attributes[name].Value)
	}
	id := computeDigest(parts...)
	occurrence := identity.first.Acknowledger.(occurrenceCounter).Occurrence(strconv.Itoa(identity.first.CountLocalRetries()) + id)
	return id + "-" + strconv.Itoa(occurrence)
}

// computeDigest returns a deduplication id that differs for different parts.
func computeDigest(parts ...string) string {
	hash := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(hash, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(hash.Sum(nil))
}
