package postgres_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/pgtest"
	"github.com/sluice/sluice/postgres"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker/brokertest"
)

const testLeaseDuration = 2 * time.Second

// fastRetries keeps the tests short.
var fastRetries = stream.Redeliver(stream.Exponential(5*time.Millisecond, 50*time.Millisecond))

func runBrokertest(t *testing.T, hasKeys bool, pool *pgxpool.Pool) {
	config := brokertest.Config{RedeliveryTime: testLeaseDuration, HasKeys: hasKeys, UsesRealTime: true}
	brokertest.Run(t, config, func(t *testing.T) brokertest.Fixture[postgres.Message] {
		t.Parallel()
		return brokertest.Fixture[postgres.Message]{
			Send: func(messages []brokertest.Message) error {
				rows := make([]postgres.Message, len(messages))
				for i, m := range messages {
					rows[i] = postgres.Message{Key: m.Key, Body: []byte(m.Body)}
				}
				return postgres.Enqueue(t.Context(), pool, t.Name(), rows...)
			},
			Consume: func(ctx context.Context, build func(stream.Stream[postgres.Message]), opts ...stream.Option) error {
				p := stream.New(opts...)
				build(postgres.Source(p, pool, t.Name(), postgres.LeaseDuration(testLeaseDuration), fastRetries))
				return p.Run(ctx)
			},
			GetBody: func(m postgres.Message) string { return string(m.Body) },
		}
	})
}

func TestSourcePassesBrokertest(t *testing.T) {
	t.Parallel()
	for _, hasKeys := range []bool{false, true} {
		t.Run(fmt.Sprint("HasKeys=", hasKeys), func(t *testing.T) { runBrokertest(t, hasKeys, openDatabase(t)) })
	}
}

func TestSourcePassesBrokertestBehindPgBouncer(t *testing.T) {
	t.Parallel()
	runBrokertest(t, true, createTables(t, pgtest.OpenPool(t, pgtest.CreateDatabaseBehindPgBouncer(t))))
}

// enqueueBodies enqueues each body, with the key that precedes its slash.
func enqueueBodies(t *testing.T, pool *pgxpool.Pool, bodies ...string) {
	t.Helper()
	var messages []postgres.Message
	for _, body := range bodies {
		key, _, _ := strings.Cut(body, "/")
		messages = append(messages, postgres.Message{Key: key, Body: []byte(body)})
	}
	is.New(t).NoErr(postgres.Enqueue(t.Context(), pool, "jobs", messages...))
}

func TestDelayedMessageBlocksOnlyItsKey(t *testing.T) {
	t.Parallel()
	is, pool := is.New(t), openDatabase(t)
	dueAt := time.Now().Add(time.Hour)
	enqueueBodies(t, pool, "a/1")
	is.NoErr(postgres.Enqueue(t.Context(), pool, "jobs",
		postgres.Message{Key: "a", Body: []byte("a/2"), DeliverAt: dueAt}, postgres.Message{Body: []byte("/1"), DeliverAt: dueAt}))
	enqueueBodies(t, pool, "a/3", "b/1", "/2")
	is.Equal(slices.Sorted(slices.Values(listBodies(consumeAll(t, pool, "jobs")))), []string{"/2", "a/1", "b/1"})

	execute(t, pool, `UPDATE sluice_messages SET available_at = now() WHERE body = 'a/2'`)
	is.Equal(listBodies(consumeAll(t, pool, "jobs")), []string{"a/2", "a/3"})
}

func TestFailingHeadIsDeadLetteredAndItsSuccessorsSpendNoAttempts(t *testing.T) {
	t.Parallel()
	is, pool := is.New(t), openDatabase(t)
	enqueueBodies(t, pool, "a/poison", "a/2", "a/3")
	var calls []string
	p := newPipeline(stream.NoOutageProtection(), stream.Intercept(stages.DeadLetter(3,
		func(ctx context.Context, m postgres.Message, _ string, _ error) error {
			return postgres.Enqueue(ctx, pool, "dead", m)
		})))
	stages.AckSink(postgres.Source(p, pool, "jobs", fastRetries), func(_ context.Context, m postgres.Message) error {
		if calls = append(calls, fmt.Sprintf("%s:%d", m.Body, m.Attempt)); string(m.Body) == "a/poison" {
			return errInjected
		}
		return nil
	})
	stop := startPipeline(t, p)
	waitUntil(t, func() bool { return countRows(t, pool, `sluice_messages WHERE queue = 'jobs'`) == 0 })
	stop()
	is.Equal(calls, []string{"a/poison:1", "a/poison:2", "a/poison:3", "a/2:1", "a/3:1"})
	is.Equal(listBodies(consumeAll(t, pool, "dead")), []string{"a/poison"})
}

func TestSnoozeMovesTheDueTimeAndSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	is, pool := is.New(t), openDatabase(t)
	enqueueBodies(t, pool, "/1", "a/1", "a/2")
	p := newPipeline()
	stages.AckSink(postgres.Source(p, pool, "jobs"), func(context.Context, postgres.Message) error { return stream.Snooze(10 * 24 * time.Hour) })
	stop := startPipeline(t, p)
	waitUntil(t, func() bool {
		return countRows(t, pool, `sluice_messages WHERE least(due_at, available_at) > now() + interval '9 days'`) == 2
	})
	stop()
	is.Equal(len(consumeAll(t, pool, "jobs")), 0)

	execute(t, pool, `UPDATE sluice_messages SET available_at = now()`)
	messages := consumeAll(t, pool, "jobs")
	is.Equal(len(messages), 3)
	is.True(!slices.ContainsFunc(messages, func(m postgres.Message) bool { return m.Attempt != 1 }))
}

func TestSourceReportsItsBacklogAndAge(t *testing.T) {
	t.Parallel()
	is, pool := is.New(t), openDatabase(t)
	enqueueBodies(t, pool, "/1", "a/1", "a/2")
	is.NoErr(postgres.Enqueue(t.Context(), pool, "jobs", postgres.Message{DeliverAt: time.Now().Add(time.Hour)}))
	is.NoErr(postgres.Enqueue(t.Context(), pool, "other queue", postgres.Message{}))
	execute(t, pool, `UPDATE sluice_messages SET due_at = now() - interval '1 hour' WHERE body = 'a/1'`)
	p := newPipeline()
	stages.AckSink(postgres.Source(p, pool, "jobs"), func(context.Context, postgres.Message) error { return errInjected })
	startPipeline(t, p)
	var counters map[string]int64
	waitUntil(t, func() bool {
		counters = p.Snapshot().Stages[0].Counters
		return counters["backlog_visible"] > 0
	})
	is.Equal(counters["backlog_visible"], int64(3))
	is.Equal(counters["backlog_delayed"], int64(1))
	is.Equal((time.Duration(counters["oldest_age_ms"]) * time.Millisecond).Round(time.Hour), time.Hour)
}

func TestSourceReportsAnOutageAndOutlastsIt(t *testing.T) {
	t.Parallel()
	pool, network := openDatabase(t), &faultyNetwork{isDown: true}
	enqueueBodies(t, pool, "/1", "a/1")
	p := newPipeline()
	stages.AckSink(postgres.Source(p, reopenPool(t, pool, network.configurePool), "jobs"), func(context.Context, postgres.Message) error { return nil })
	startPipeline(t, p)
	waitUntil(t, func() bool { return strings.Contains(p.Snapshot().Stages[0].Trouble, errInjected.Error()) })
	network.setDown(false)
	waitUntilEmpty(t, pool)
}

func TestSourceRejectsInvalidArguments(t *testing.T) {
	for expected, addSource := range map[string]func(*stream.Pipeline) stream.Stream[postgres.Message]{
		"name is empty": func(p *stream.Pipeline) stream.Stream[postgres.Message] { return postgres.Source(p, nil, "") },
		"LeaseDuration is 30ns": func(p *stream.Pipeline) stream.Stream[postgres.Message] {
			return postgres.Source(p, nil, "jobs", postgres.LeaseDuration(30))
		},
		"PollInterval is 0s": func(p *stream.Pipeline) stream.Stream[postgres.Message] {
			return postgres.Source(p, nil, "jobs", postgres.PollInterval(0))
		},
	} {
		p := newPipeline()
		stages.AckSink(addSource(p), func(context.Context, postgres.Message) error { return nil })
		if err := p.Run(t.Context()); !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("Run returned %v, expected an error with %q", err, expected)
		}
	}
}

// The replicas compete for few keys while a producer adds rows, callbacks fail, and each replica's connections are closed in turn.
func TestReplicasKeepKeyOrderAndLoseNothing(t *testing.T) {
	t.Parallel()
	const keyCount, roundCount, replicaCount = 12, 60, 3
	var (
		is, pool  = is.New(t), openDatabase(t)
		mu        sync.Mutex
		doneCount = map[string]int{}
		nextIndex = map[string]int{}
		callCount atomic.Int64
		networks  [replicaCount]faultyNetwork
	)
	process := func(_ context.Context, m postgres.Message) error {
		if callCount.Add(1)%23 == 0 {
			return errInjected
		}
		mu.Lock()
		defer mu.Unlock()
		if doneCount[string(m.Body)]++; m.Key != "" && doneCount[string(m.Body)] == 1 {
			if expected := fmt.Sprintf("%s/%d", m.Key, nextIndex[m.Key]); string(m.Body) != expected {
				t.Errorf("%s was processed before %s", m.Body, expected)
			}
			nextIndex[m.Key]++
		}
		return nil
	}
	for i := range networks {
		p := newPipeline()
		messages := postgres.Source(p, reopenPool(t, pool, networks[i].configurePool), "jobs",
			postgres.LeaseDuration(testLeaseDuration), postgres.PollInterval(5*time.Millisecond), fastRetries)
		stages.AckSink(messages, process, stream.Workers(4))
		startPipeline(t, p)
	}
	for round := range roundCount {
		bodies := []string{fmt.Sprint("/", round)}
		for key := range keyCount {
			bodies = append(bodies, fmt.Sprintf("%d/%d", key, round))
		}
		enqueueBodies(t, pool, bodies...)
		networks[round/10%replicaCount].setDown(round%10 >= 5 && round%10 < 9)
		time.Sleep(5 * time.Millisecond)
	}
	waitUntilEmpty(t, pool)
	mu.Lock()
	defer mu.Unlock()
	is.Equal(len(doneCount), roundCount*(keyCount+1))
}
