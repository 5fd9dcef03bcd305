package postgres

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/pgtest"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

// newTestDriver returns a driver on a new schema, with a row for each body, whose key precedes its slash.
func newTestDriver(t *testing.T, bodies ...string) *driver {
	t.Parallel()
	is, pool := is.New(t), pgtest.OpenPool(t, pgtest.CreateSchema(t))
	is.NoErr(CreateTables(t.Context(), pool))
	messages := make([]Message, len(bodies))
	for i, body := range bodies {
		messages[i].Key, _, _ = strings.Cut(body, "/")
		messages[i].Body = []byte(body)
	}
	is.NoErr(Enqueue(t.Context(), pool, "jobs", messages...))
	return newDriver(pool, "jobs")
}

func newRequest() *broker.Request {
	return &broker.Request{MaxCount: 100, MaxBytes: 1 << 20, MaxHeads: 100, MaxPerKey: 100, LeaseDuration: time.Hour}
}

// receiveEntries returns the entries for one Receive, sorted by body, and a list of each body with its attempt.
func receiveEntries(t *testing.T, d *driver, request *broker.Request) (entries []entry, summary string) {
	t.Helper()
	deliveries, err := d.Receive(t.Context(), request)
	is.New(t).NoErr(err)
	slices.SortFunc(deliveries, func(a, b *delivery) int { return slices.Compare(a.Value.Body, b.Value.Body) })
	for _, claimed := range deliveries {
		entries = append(entries, entry{Receipt: claimed.Receipt})
		summary += fmt.Sprintf(" %s:%d", claimed.Value.Body, claimed.Attempt)
	}
	return entries, strings.TrimSpace(summary)
}

func requireReceived(t *testing.T, d *driver, expected string) []entry {
	t.Helper()
	entries, summary := receiveEntries(t, d, newRequest())
	if summary != expected {
		t.Fatalf("received %q, expected %q", summary, expected)
	}
	return entries
}

func expireLeases(t *testing.T, d *driver) {
	_, err := d.pool.Exec(t.Context(), `UPDATE sluice_key_leases SET expires_at = now(); UPDATE sluice_messages SET available_at = now()`)
	is.New(t).NoErr(err)
}

func TestStaleTokenChangesNothing(t *testing.T) {
	for name, call := range map[string]func(*driver, context.Context, []entry) error{
		"Acknowledge": (*driver).Acknowledge, "Release": (*driver).Release, "Defer": (*driver).Defer, "Extend": (*driver).Extend,
	} {
		t.Run(name, func(t *testing.T) {
			is, d := is.New(t), newTestDriver(t, "/1", "a/1", "a/2")
			stale := requireReceived(t, d, "/1:1 a/1:1 a/2:1")
			expireLeases(t, d)
			current := requireReceived(t, d, "/1:2 a/1:2 a/2:1")
			for i := range stale {
				stale[i].Delay = time.Microsecond
			}
			is.NoErr(call(d, t.Context(), stale))
			is.True(!slices.ContainsFunc(stale, func(e entry) bool { return !errors.Is(e.Err, broker.ErrLeaseLost) }))
			requireReceived(t, d, "")
			is.NoErr(d.Acknowledge(t.Context(), current))
			is.True(!slices.ContainsFunc(current, func(e entry) bool { return e.Err != nil }))
		})
	}
}

func TestKeyIsLeasedUntilItsWholeRunIsSettled(t *testing.T) {
	is, d := is.New(t), newTestDriver(t, "a/1", "a/2", "a/3")
	entries := requireReceived(t, d, "a/1:1 a/2:1 a/3:1")
	entries[1].Outcome.Status, entries[2].Outcome.Status = stream.Failed, stream.Released
	for range 2 { // a repeated call counts once
		is.NoErr(d.Release(t.Context(), entries[1:]))
		requireReceived(t, d, "")
	}
	is.NoErr(d.Acknowledge(t.Context(), entries[:1]))
	requireReceived(t, d, "a/2:2 a/3:1")
}

func TestDeferredRowsSpendNoAttemptAndBlockTheirKey(t *testing.T) {
	is, d := is.New(t), newTestDriver(t, "/1", "a/1", "a/2")
	entries := requireReceived(t, d, "/1:1 a/1:1 a/2:1")
	entries[0].Delay, entries[1].Delay = time.Hour, time.Hour
	is.NoErr(d.Defer(t.Context(), entries[:2]))
	is.NoErr(d.Release(t.Context(), entries[2:]))
	requireReceived(t, d, "")
	result, err := readBacklog(t.Context(), d.pool, d.queue)
	is.NoErr(err)
	is.Equal(result.delayedCount, int64(2))
	expireLeases(t, d)
	requireReceived(t, d, "/1:1 a/1:1 a/2:1")
}

func TestRowDoesNotOutliveItsSuccessorAfterAFailedAcknowledgement(t *testing.T) {
	is, d := is.New(t), newTestDriver(t, "a/1", "a/2", "a/3")
	entries := requireReceived(t, d, "a/1:1 a/2:1 a/3:1")
	pool := d.pool
	d.pool = pgtest.OpenPool(t, pool.Config().ConnString())
	d.pool.Close()
	is.True(d.Acknowledge(t.Context(), entries[:1]) != nil)
	d.pool = pool
	is.NoErr(d.Acknowledge(t.Context(), entries[1:2]))
	expireLeases(t, d)
	requireReceived(t, d, "a/3:2")
	is.NoErr(d.Acknowledge(t.Context(), entries[:1]))
	is.NoErr(entries[0].Err)
}

func TestClaimsRotateOverKeysAndAlternateWithUnorderedRows(t *testing.T) {
	is, d := is.New(t), newTestDriver(t, "a/1", "a/2", "a/3", "b/1", "b/2", "/1", "/2", "/3")
	var summaries []string
	for range 8 {
		request := newRequest()
		request.MaxBytes = 1 // the first row is always taken
		entries, summary := receiveEntries(t, d, request)
		is.NoErr(d.Acknowledge(t.Context(), entries))
		summaries = append(summaries, summary)
	}
	is.Equal(strings.Join(summaries, " "), "a/1:1 /1:1 b/1:1 /2:1 a/2:1 /3:1 b/2:1 a/3:1")
}

func TestWalkPassesManyBlockedKeys(t *testing.T) {
	is, d := is.New(t), newTestDriver(t, "z/1")
	d.endsWhenEmpty = true
	_, err := d.pool.Exec(t.Context(), `INSERT INTO sluice_messages (queue, key, body, available_at)
		SELECT 'jobs', int4send(key), '', now() + delay FROM unnest('{1 hour, 0}'::interval[]) AS delay, generate_series(1, $1::integer) AS key
		ORDER BY delay DESC`, maxSkippedKeys+500)
	is.NoErr(err)
	requireReceived(t, d, "")
	is.NoErr(d.Acknowledge(t.Context(), requireReceived(t, d, "z/1:1")))
	requireReceived(t, d, "")
	_, err = d.Receive(t.Context(), newRequest())
	is.Equal(err, io.EOF)
}

func TestConcurrentClaimsNeverShareAKeyOrARow(t *testing.T) {
	var bodies []string
	for i := range 300 {
		bodies = append(bodies, fmt.Sprintf("%d/%03d", i%5, i), fmt.Sprint("/", i))
	}
	var (
		pool           = newTestDriver(t, bodies...).pool
		holders, claim sync.Map // of keys and of bodies
		group          sync.WaitGroup
	)
	for range 4 {
		group.Go(func() {
			d := newDriver(pool, "jobs")
			for d.endsWhenEmpty = true; ; {
				deliveries, err := d.Receive(t.Context(), &broker.Request{MaxCount: 8, MaxBytes: 1 << 20, MaxHeads: 4, MaxPerKey: 2, LeaseDuration: time.Hour})
				if err != nil {
					if !errors.Is(err, io.EOF) {
						t.Error(err)
					}
					return
				}
				var entries []entry
				for _, claimed := range deliveries {
					holder, _ := holders.LoadOrStore(claimed.Key, d)
					if _, isRepeated := claim.LoadOrStore(string(claimed.Value.Body), true); isRepeated || claimed.Key != "" && holder != d {
						t.Errorf("%s or its key was claimed twice", claimed.Value.Body)
					}
					entries = append(entries, entry{Receipt: claimed.Receipt})
				}
				time.Sleep(time.Millisecond)
				for _, claimed := range deliveries {
					holders.Delete(claimed.Key)
				}
				if err := d.Acknowledge(t.Context(), entries); err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
	requireReceived(t, newDriver(pool, "jobs"), "")
}

// The statements are prepared while the tables are empty, which is when a planner prefers to read all of them.
func TestClaimsAndSettlementsReadFewRowsOfALongBacklog(t *testing.T) {
	is, config := is.New(t), newTestDriver(t).pool.Config()
	config.MaxConns = 1
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	is.NoErr(err)
	defer pool.Close()
	execute := func(sql string) {
		_, err := pool.Exec(t.Context(), sql)
		is.NoErr(err)
	}
	d := newDriver(pool, "jobs")
	claimAndSettle := func() (rowCount int) {
		for _, settle := range []func(context.Context, []entry) error{d.Release, d.Defer, d.Acknowledge, d.Acknowledge} {
			entries, _ := receiveEntries(t, d, newRequest())
			for i := range entries {
				entries[i].Delay = time.Microsecond
			}
			is.NoErr(d.Extend(t.Context(), entries))
			is.NoErr(settle(t.Context(), entries))
			rowCount += len(entries)
		}
		return rowCount
	}
	countReadRows := func() (rowCount int) {
		execute(`SELECT pg_stat_force_next_flush()`)
		is.NoErr(pool.QueryRow(t.Context(), `SELECT
			(SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE schemaname = current_schema()) +
			(SELECT sum(seq_tup_read) FROM pg_stat_user_tables WHERE schemaname = current_schema())`).Scan(&rowCount))
		return rowCount
	}
	execute(`ALTER TABLE sluice_messages SET (autovacuum_enabled = off)`)
	execute(`VACUUM ANALYZE sluice_messages, sluice_key_leases`)
	is.NoErr(Enqueue(t.Context(), pool, "jobs", Message{}, Message{Key: "hot"}))
	claimAndSettle()
	execute(`INSERT INTO sluice_messages (queue, key, body)
		SELECT 'jobs', key, '' FROM generate_series(1, 10000) AS i, unnest(ARRAY['', 'hot', ('key' || i)::bytea]) AS key`)
	previousCount := countReadRows()
	is.True(claimAndSettle() > 200)
	if readCount := countReadRows() - previousCount; readCount > 6000 {
		t.Errorf("at most 400 claimed rows cost %d reads", readCount)
	}
}

func TestARowThatCommitsBehindTheCursorIsClaimed(t *testing.T) {
	is, d := is.New(t), newTestDriver(t)
	enqueueLate := func(body string) (commit func()) {
		tx, err := d.pool.Begin(t.Context())
		is.NoErr(err)
		t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
		is.NoErr(Enqueue(t.Context(), tx, "jobs", Message{Body: []byte(body)}))
		return func() { is.NoErr(tx.Commit(t.Context())) }
	}
	claimOne := func(timeToRescan time.Duration) string {
		request := newRequest()
		if request.MaxCount = 1; !d.cursor.expiresAt.IsZero() {
			d.cursor.expiresAt = time.Now().Add(timeToRescan)
		}
		_, summary := receiveEntries(t, d, request)
		return summary
	}
	commitFirst, commitSecond := enqueueLate("first"), enqueueLate("second")
	is.NoErr(Enqueue(t.Context(), d.pool, "jobs", Message{Body: []byte("a")}, Message{Body: []byte("b")}, Message{Body: []byte("c")}))

	is.Equal(claimOne(time.Hour), "a:1")
	commitFirst()
	is.Equal(claimOne(time.Hour), "b:1")
	is.Equal(claimOne(0), "first:1") // although the backlog lasts
	is.Equal(claimOne(time.Hour), "c:1")
	commitSecond()
	is.Equal(claimOne(time.Hour), "second:1") // nothing is after the cursor
	is.Equal(claimOne(time.Hour), "")
}
