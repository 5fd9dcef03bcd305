package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stream"
)

// Executor runs a statement. A pgx.Tx is one, and so are a pool and a connection, where each statement is a transaction.
type Executor interface {
	Exec(ctx context.Context, sql string, arguments ...any) (pgconn.CommandTag, error)
}

// The statement only inserts. It takes no lock that another producer could wait for, and sends no NOTIFY, which serializes commits.
const enqueueSQL = `
INSERT INTO sluice_messages (queue, key, body, attributes, due_at, available_at)
SELECT $1::bytea, key, coalesce(body, ''), attributes, greatest(deliver_at, statement_timestamp()), greatest(deliver_at, statement_timestamp())
FROM unnest($2::bytea[], $3::bytea[], $4::text[], $5::timestamptz[]) WITH ORDINALITY AS entry (key, body, attributes, deliver_at, index)
ORDER BY index`

// Enqueue adds messages to a queue, in order, with one statement. They become visible when tx commits, and never if it rolls back.
// A queue needs no creation. Its name has up to 256 bytes, and the messages of one call total up to 256 MiB.
//
// If an argument exceeds a limit, Enqueue returns a [stream.Permanent] error, adds nothing and leaves tx usable.
func Enqueue(ctx context.Context, tx Executor, queue string, messages ...Message) error {
	arguments, err := encodeMessages(queue, messages)
	if err == nil {
		err = argument.RequireNonNil("tx", tx != nil)
	}
	if err != nil {
		return stream.Permanent(fmt.Errorf("postgres: Enqueue: %w", err))
	}
	if len(messages) == 0 {
		return nil
	}
	if _, err := tx.Exec(ctx, enqueueSQL, arguments...); err != nil {
		return fmt.Errorf("postgres: Enqueue to %q: %w", queue, explainError(err))
	}
	return nil
}

// encodeMessages validates the arguments of Enqueue, and returns those of enqueueSQL.
func encodeMessages(queue string, messages []Message) ([]any, error) {
	if err := requireSize("the queue's name", queue, maxNameSize); err != nil {
		return nil, err
	}
	const rowOverhead = 32
	var (
		keys, bodies = make([][]byte, len(messages)), make([][]byte, len(messages))
		attributes   = make([]string, len(messages))
		deliverTimes = make([]time.Time, len(messages))
		totalSize    int
	)
	for i := range messages {
		message := &messages[i]
		if err := message.validate(); err != nil {
			return nil, fmt.Errorf("the message at index %d: %w", i, err)
		}
		keys[i], bodies[i], attributes[i] = []byte(message.Key), message.Body, encodeAttributes(message.Attributes)
		if message.DeliverAt.Unix() > 0 { // an earlier time is as past as the zero value, and could be out of the database's range
			deliverTimes[i] = message.DeliverAt
		}
		if totalSize += rowOverhead + len(keys[i]) + len(bodies[i]) + len(attributes[i]); totalSize > maxEnqueueSize {
			return nil, fmt.Errorf("the messages up to index %d exceed the limit of %d bytes for one call: use several calls", i, maxEnqueueSize)
		}
	}
	return []any{[]byte(queue), keys, bodies, attributes, deliverTimes}, nil
}
