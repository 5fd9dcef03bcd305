package postgres

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

var idRetention = operator.NewSetting("IDRetention", func(d time.Duration) error { return argument.RequirePositive("IDRetention", d) })

// IDRetention sets how long a [TxSink] or a [TxBatchSink] keeps an id. A duplicate that comes later is applied again. The default of
// 30 days covers SQS's longest retention twice, once in a queue and once in its dead-letter queue.
func IDRetention(d time.Duration) stream.Option { return idRetention.NewOption(d) }

// TxSink ends a stream in a transaction that takes effect once for each id, however often an item is delivered. It inserts the
// item's id, calls fn, and commits both if fn returns nil. After an error or a panic it rolls both back. If the id is already
// there, the item is done without a call. Only what fn does through tx takes effect once; pass tx to [Enqueue] for other effects.
//
// The ids belong to the stage's [stream.Name], which is required. An id has 1 to 1,024 bytes, or its item fails permanently.
// The transaction is READ COMMITTED. Interceptors wrap all of it, so a retry has a new one.
//
// getID and fn run on up to [stream.Workers] goroutines. All sinks on a pool together use one connection less than the pool has.
// Order and drain are as for stages.AckSink.
func TxSink[T any](in stream.Stream[T], pool *pgxpool.Pool, getID func(T) string, fn func(context.Context, pgx.Tx, T) error, opts ...stream.Option) {
	stage := addSink(in, pool, "postgres.TxSink", opts, func(x *inbox) func(context.Context, T) error {
		return func(ctx context.Context, value T) error {
			id := getID(value)
			if err := validateID(id); err != nil {
				return err
			}
			err := x.transact(ctx, [][]byte{[]byte(id)}, func(tx pgx.Tx, _ map[string]bool) error { return fn(ctx, tx, value) })
			if stream.PartialErrors(err) != nil { // it would acknowledge the other members, whose writes were rolled back
				return fmt.Errorf("the callback returned a stream.Partial, but its whole transaction was rolled back: use TxBatchSink: %s", err.Error())
			}
			return err
		}
	})
	stage.AddBuildErrors(argument.RequireNonNil("id function", getID != nil), argument.RequireNonNil("function", fn != nil))
}

// TxBatchSink is [TxSink] with one transaction for each batch. fn receives the members whose ids are new, in order, and the first
// of several with one id.
//
// If fn returns a [stream.Partial], whose indexes refer to the slice that it received, the transaction is rolled back, the members
// that it names fail, and fn is called again for the others in a new transaction. In a run of one key's items, only those before
// the first failure are committed.
func TxBatchSink[T any](in stream.Stream[[]T], pool *pgxpool.Pool, getID func(T) string, fn func(context.Context, pgx.Tx, []T) error, opts ...stream.Option) {
	stage := addSink(in, pool, "postgres.TxBatchSink", opts, func(x *inbox) func(context.Context, []T) error {
		return func(ctx context.Context, values []T) error {
			batch := txBatch[T]{values: values, isRun: operator.GetCall(ctx).IsRun(), errsByID: map[string]error{}}
			for _, value := range values {
				id := getID(value)
				if batch.ids = append(batch.ids, id); validateID(id) != nil {
					batch.errsByID[id] = validateID(id)
				}
			}
			return batch.commit(ctx, x, fn)
		}
	})
	stage.AddBuildErrors(argument.RequireNonNil("id function", getID != nil), argument.RequireNonNil("function", fn != nil))
}

func validateID(id string) error {
	return stream.Permanent(requireSize("the item's id", id, maxIDSize))
}

// txBatch is one batch of a TxBatchSink. Members with one id share their result.
type txBatch[T any] struct {
	values   []T
	ids      []string
	isRun    bool
	errsByID map[string]error
}

// commit runs transactions until one has committed all members that have no error. Each that fails with a Partial excludes at
// least one more member.
func (b *txBatch[T]) commit(ctx context.Context, x *inbox, fn func(context.Context, pgx.Tx, []T) error) error {
	for {
		pendingIndexes, errs := b.partitionMembers()
		if len(pendingIndexes) == 0 {
			return stream.Partial(errs)
		}
		ids := make([][]byte, len(pendingIndexes))
		for i, index := range pendingIndexes {
			ids[i] = []byte(b.ids[index])
		}
		var passedIDs []string
		err := x.transact(ctx, ids, func(tx pgx.Tx, newIDs map[string]bool) error {
			values := make([]T, 0, len(newIDs))
			for _, index := range pendingIndexes {
				if id := b.ids[index]; newIDs[id] {
					delete(newIDs, id)
					values, passedIDs = append(values, b.values[index]), append(passedIDs, id)
				}
			}
			return fn(ctx, tx, slices.Clip(values))
		})
		memberErrs, indexErr := operator.GetMemberErrors(err, len(passedIDs))
		switch {
		case err == nil:
			return stream.Partial(errs)
		case indexErr != nil:
			return indexErr
		case memberErrs == nil && len(errs) == 0:
			return err
		case memberErrs == nil:
			if !stream.IsDiscard(err) {
				err = operator.MarkShared(err)
			}
			for _, index := range pendingIndexes {
				errs[index] = err
			}
			return stream.Partial(errs)
		}
		for index, memberErr := range memberErrs {
			b.errsByID[passedIDs[index]] = memberErr
		}
	}
}

// partitionMembers returns the indexes of the members that may be committed, and the errors of the others.
func (b *txBatch[T]) partitionMembers() (pendingIndexes []int, errs map[int]error) {
	errs = map[int]error{}
	isBlocked := false
	for index, id := range b.ids {
		switch err := b.errsByID[id]; {
		case isBlocked:
			errs[index] = operator.ErrSkipped
		case err != nil:
			errs[index], isBlocked = err, b.isRun && !stream.IsDiscard(err)
		default:
			pendingIndexes = append(pendingIndexes, index)
		}
	}
	return pendingIndexes, errs
}
