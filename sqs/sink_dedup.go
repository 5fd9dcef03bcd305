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
	"strings"
	"sync/atomic"

	"github.com/sluice/sluice/internal/builtin"
	"github.com/sluice/sluice/stream/broker"
	"github.com/sluice/sluice/stream/operator"
)

// inputIdentity names the messages behind an item. It is computed once for all children of a batch.
type inputIdentity struct {
	digest string                   // empty unless the item is derived from SQS messages only, or from one row of an outbox
	first  *broker.Message[Message] // nil for a row
}

// outboxAddressPrefix starts the address of a postgres.Source, which this package must not import. Only one consumer acknowledges
// a row, as on SQS. A Kafka record has one for each group, whose sends an id that is derived from the record could confuse.
const outboxAddressPrefix = "postgres:"

// outputKey identifies the equal outputs of one row.
type outputKey string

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
	if call := operator.GetCall(ctx); builtin.IsOnlyFromBrokers(call) && len(parts) == 2*call.CountMessages() {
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
	identity := builtin.Memoize(ctx, inputIdentityKey{}, func() inputIdentity { return identifyInput(ctx) })
	if origin := operator.GetOrigin(item.Handle); strings.HasPrefix(origin.Address, outboxAddressPrefix) && builtin.IsOnlyFromBrokers(operator.GetCall(ctx)) {
		identity.digest = computeDigest(origin.Address, origin.MessageID)
	}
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
	if identity.first == nil {
		count := builtin.Memoize(ctx, outputKey(id), func() *atomic.Int64 { return new(atomic.Int64) })
		return id + "-" + strconv.FormatInt(count.Add(1), 10)
	}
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
