package postgres_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/matryer/is"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/postgres"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func getID(id string) string { return id }

func insertEffect(ctx context.Context, tx pgx.Tx, id string) error {
	return insertEffects(ctx, tx, []string{id})
}

func insertEffects(ctx context.Context, tx pgx.Tx, ids []string) error {
	_, err := tx.Exec(ctx, `INSERT INTO effects SELECT unnest($1::text[])`, ids)
	return err
}

func listEffects(t *testing.T, pool *pgxpool.Pool) string {
	t.Helper()
	return strings.Join(queryColumn[string](t, pool, `SELECT id FROM effects ORDER BY id`), " ")
}

func runTxSink(t *testing.T, pool *pgxpool.Pool, name string, ids []string, fn func(context.Context, pgx.Tx, string) error, opts ...stream.Option) error {
	p := newPipeline()
	postgres.TxSink(stream.FromSlice(p, ids), pool, getID, fn, append(opts, stream.Name(name))...)
	return p.Run(t.Context())
}

func TestConcurrentReplicasApplyEachIDOnce(t *testing.T) {
	t.Parallel()
	is, pool := is.New(t), openDatabase(t)
	var group errgroup.Group
	for replica := range uint64(4) {
		var ids []string
		for i := range 400 {
			ids = append(ids, fmt.Sprint(i/2))
		}
		rand.New(rand.NewPCG(replica, 0)).Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
		p, replicaPool := newPipeline(), reopenPool(t, pool, func(config *pgxpool.Config) {
			config.ConnConfig.RuntimeParams["default_transaction_isolation"] = "repeatable read"
		})
		if replica == 0 {
			postgres.TxSink(stream.FromSlice(p, ids), replicaPool, getID, insertEffect, stream.Name("effects"), stream.Workers(4))
		} else { // a deadlock between overlapping batches would end Run
			batches := stream.FromSlice(p, slices.Collect(slices.Chunk(ids, 50)))
			postgres.TxBatchSink(batches, replicaPool, getID, insertEffects, stream.Name("effects"), stream.Workers(4))
		}
		group.Go(func() error { return p.Run(t.Context()) })
	}
	is.NoErr(group.Wait())
	is.Equal(countRows(t, pool, "effects"), 200)
	is.Equal(queryColumn[int](t, pool, `SELECT count(DISTINCT id) FROM effects`), []int{200})
}

func TestIDsBelongToTheName(t *testing.T) {
	t.Parallel()
	is, pool := is.New(t), openDatabase(t)
	for _, name := range []string{"first", "second", "first"} {
		is.NoErr(runTxSink(t, pool, name, []string{"a"}, insertEffect))
	}
	is.Equal(listEffects(t, pool), "a a")

	p := newPipeline()
	postgres.TxSink(stream.FromSlice(p, []string{"a"}), pool, getID, insertEffect)
	is.True(strings.Contains(fmt.Sprint(p.Run(t.Context())), "pass stream.Name"))
}

func TestFailedCallbackRollsItsIDBack(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(context.Context, pgx.Tx) error{
		"error": func(context.Context, pgx.Tx) error { return errInjected },
		"panic": func(context.Context, pgx.Tx) error { panic(errInjected) },
		"ignored SQL error": func(ctx context.Context, tx pgx.Tx) error {
			_, _ = tx.Exec(ctx, `SELECT 1/0`)
			return nil
		},
		"own commit": func(ctx context.Context, tx pgx.Tx) error { return tx.Commit(ctx) },
		"Partial": func(context.Context, pgx.Tx) error {
			return stream.Partial(map[int]error{0: stream.Discard(errInjected)})
		},
	} {
		t.Run(name, func(t *testing.T) {
			is, pool := is.New(t), openDatabase(t)
			is.True(runTxSink(t, pool, "effects", []string{"a"}, func(ctx context.Context, tx pgx.Tx, id string) error {
				is.NoErr(insertEffect(ctx, tx, id))
				is.NoErr(postgres.Enqueue(ctx, tx, "outbox", postgres.Message{}))
				return fail(ctx, tx)
			}) != nil)
			is.Equal(countRows(t, pool, "sluice_messages"), 0)
			is.NoErr(runTxSink(t, pool, "effects", []string{"a"}, insertEffect))
			is.Equal(listEffects(t, pool), "a")
		})
	}
}

func TestInvalidIDFailsPermanently(t *testing.T) {
	t.Parallel()
	is, pool := is.New(t), openDatabase(t)
	for _, id := range []string{"", strings.Repeat("i", 1025)} {
		is.True(stream.IsPermanent(runTxSink(t, pool, "effects", []string{id}, insertEffect)))
	}
	is.Equal(listEffects(t, pool), "")
}

func TestOnlyExpiredIDsAreDeleted(t *testing.T) {
	t.Parallel()
	is, pool := is.New(t), openDatabase(t)
	is.NoErr(runTxSink(t, pool, "effects", []string{"kept"}, insertEffect))
	is.Equal(queryColumn[int](t, pool, `SELECT round(extract(epoch FROM expires_at - now()) / 86400)::integer FROM sluice_inbox`), []int{30})
	is.NoErr(runTxSink(t, pool, "effects", []string{"expired"}, insertEffect, postgres.IDRetention(time.Microsecond)))
	execute(t, pool, `INSERT INTO sluice_inbox SELECT now(), 'removed sink', int4send(i) FROM generate_series(1, 6000) AS i`)

	p := newPipeline()
	postgres.TxSink(stream.FromChan(p, make(chan string)), pool, getID, insertEffect, stream.Name("effects"))
	startPipeline(t, p)
	waitUntil(t, func() bool { return countRows(t, pool, "sluice_inbox") <= 1 })
	is.Equal(queryColumn[[]byte](t, pool, `SELECT id FROM sluice_inbox`), [][]byte{[]byte("kept")})
}

func TestSinksLeaveOneConnection(t *testing.T) {
	t.Parallel()
	is := is.New(t)
	pool := reopenPool(t, openDatabase(t), func(config *pgxpool.Config) { config.MaxConns = 3 })
	var callCount atomic.Int64
	unblock := make(chan struct{})
	p := newPipeline()
	for _, name := range []string{"first", "second"} {
		postgres.TxSink(stream.FromSlice(p, []string{"a", "b", "c"}), pool, getID, func(context.Context, pgx.Tx, string) error {
			callCount.Add(1)
			<-unblock
			return nil
		}, stream.Name(name), stream.Workers(3))
	}
	startPipeline(t, p)
	defer close(unblock)
	waitUntil(t, func() bool { return callCount.Load() >= 2 })
	time.Sleep(100 * time.Millisecond)
	is.Equal(callCount.Load(), int64(2))
	is.NoErr(pool.Ping(t.Context()))
}

// insertAndFailByID writes all members, and then fails those whose id starts with "bad".
func insertAndFailByID(ctx context.Context, tx pgx.Tx, ids []string) error {
	errs := map[int]error{}
	for index, id := range ids {
		if strings.HasPrefix(id, "bad") {
			errs[index] = errInjected
		}
	}
	if err := insertEffects(ctx, tx, ids); err != nil {
		return err
	}
	return stream.Partial(errs)
}

// recordFailedIndexes returns an interceptor that stores the indexes of the members that a call has failed.
func recordFailedIndexes(indexes *[]int) stream.Option {
	var once sync.Once
	return stream.Intercept(func(ctx context.Context, _ stream.Info, next func(context.Context) error) error {
		err := next(ctx)
		once.Do(func() {
			for index := range stream.PartialErrors(err) {
				*indexes = append(*indexes, index)
			}
			slices.Sort(*indexes)
		})
		return err
	})
}

func TestPartialFailsTheNamedMembersAndCommitsTheOthers(t *testing.T) {
	t.Parallel()
	is, pool := is.New(t), openDatabase(t)
	is.NoErr(runTxSink(t, pool, "effects", []string{"known"}, insertEffect))
	var failedIndexes []int
	p, ids := newPipeline(), []string{"known", "a", "bad", "a", "", "bad", "c"}
	postgres.TxBatchSink(stages.Batch(stream.FromSlice(p, ids), len(ids), time.Hour), pool, getID, insertAndFailByID,
		stream.Name("effects"), recordFailedIndexes(&failedIndexes))
	is.True(p.Run(t.Context()) != nil)
	is.Equal(failedIndexes, []int{2, 4, 5})
	is.Equal(listEffects(t, pool), "a c known")
	is.Equal(countRows(t, pool, "sluice_inbox"), 3)
}

func TestPartialInARunCommitsOnlyTheMembersBeforeIt(t *testing.T) {
	t.Parallel()
	is, pool := is.New(t), openDatabase(t)
	p := newPipeline()
	ids := stages.Unbatch(stream.FromSlice(p, [][]string{{"a", "b", "bad", "c"}}))
	postgres.TxBatchSink(ordering.GroupRuns(ids, func(string) int { return 0 }, 10), pool, getID, insertAndFailByID, stream.Name("effects"))
	is.True(p.Run(t.Context()) != nil)
	is.Equal(listEffects(t, pool), "a b")
}

func TestQueueIntoBatchSinkAppliesEachMessageOnceAcrossAnOutage(t *testing.T) {
	t.Parallel()
	is, pool, network := is.New(t), openDatabase(t), &faultyNetwork{}
	var bodies []string
	for i := range 200 {
		bodies = append(bodies, fmt.Sprintf("%d/%d", i%20, i), fmt.Sprint("/", i))
	}
	enqueueBodies(t, pool, append(bodies, "bad/1")...)
	var (
		faultyPool = reopenPool(t, pool, network.configurePool)
		callCount  atomic.Int64
	)
	p := newPipeline(stream.Intercept(stages.DeadLetter(3, func(ctx context.Context, m postgres.Message, _ string, _ error) error {
		return postgres.Enqueue(ctx, pool, "dead", m)
	})))
	ids := stages.Map(postgres.Source(p, faultyPool, "jobs", postgres.LeaseDuration(testLeaseDuration), fastRetries),
		func(_ context.Context, m postgres.Message) (string, error) { return string(m.Body), nil })
	postgres.TxBatchSink(stages.Batch(ids, 10, time.Millisecond), faultyPool, getID, func(ctx context.Context, tx pgx.Tx, ids []string) error {
		if callCount.Add(1) == 10 {
			network.setDown(true)
			time.AfterFunc(500*time.Millisecond, func() { network.setDown(false) })
		}
		err := insertAndFailByID(ctx, tx, ids)
		if stream.PartialErrors(err) != nil {
			return stream.Permanent(err)
		}
		return err
	}, stream.Name("effects"), stream.Workers(2))
	startPipeline(t, p)
	waitUntil(t, func() bool { return countRows(t, pool, `sluice_messages WHERE queue = 'jobs'`) == 0 })
	is.Equal(listBodies(consumeAll(t, pool, "dead"))[0], "bad/1")
	is.Equal(slices.Sorted(slices.Values(queryColumn[string](t, pool, `SELECT id FROM effects`))), slices.Sorted(slices.Values(bodies)))
}
