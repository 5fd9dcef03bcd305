package simtest

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/pgtest"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages/window/internal/windowtest"
	"github.com/sluice/sluice/stages/window/pgstore"
	"github.com/sluice/sluice/stream"
)

var (
	eventCount = flag.Int("events", 1500, "the number of events for the real processes")
	waveCount  = flag.Int("waves", 2, "the number of waves of those events; each has two SIGKILLs and one loss of all connections")
)

const (
	replicaArgument = "window-replica"

	countOpenSQL = "SELECT count(*) FROM sluice_window_records WHERE queue = 1"
	// The records of a shared lease are stored as done, so a stage that has one counts as pending.
	countPendingSQL = `SELECT (SELECT count(*) FROM sluice_window_records WHERE queue < 3) +
		(SELECT count(*) FROM sluice_window_stages WHERE convert_from(state, 'UTF8')::jsonb ? 'leases')`

	createResultsSQL = `CREATE TABLE results (
		stage text, id text, revision bigint NOT NULL, retracted boolean NOT NULL, value text NOT NULL, PRIMARY KEY (stage, id))`
	upsertResultSQL = `INSERT INTO results VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (stage, id) DO UPDATE SET revision = excluded.revision, retracted = excluded.retracted, value = excluded.value
		WHERE excluded.revision > results.revision`
)

func TestMain(m *testing.M) {
	if len(os.Args) == 5 && os.Args[1] == replicaArgument {
		if err := runReplica(os.Args[2], os.Args[3], os.Args[4]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

// runReplica drains when its standard input closes, so it never outlives the test.
func runReplica(applicationName, endpoint, queueName string) error {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()
	pool, err := pgxpool.New(ctx, os.Getenv("SLUICE_POSTGRES")+"&application_name="+applicationName)
	if err != nil {
		return err
	}
	defer pool.Close()
	store, err := pgstore.New(ctx, pool)
	if err != nil {
		return err
	}
	fmt.Println("ready")
	client := awssqs.New(awssqs.Options{Region: "us-east-1", BaseEndpoint: &endpoint, Credentials: credentials.NewStaticCredentialsProvider("test", "test", "")})
	p := stream.New(stream.Logger(slog.New(slog.DiscardHandler)))
	messages := sqs.Source(p, client, queueName, sqs.MaxInFlight(50), sqs.WaitTime(time.Second))
	addStoreStages(unpackEvents(messages), store, func(ctx context.Context, table string, v windowtest.Version) error {
		if rand.IntN(50) == 0 {
			return errSink
		}
		_, err := pool.Exec(ctx, upsertResultSQL, table, v.ID, v.Revision, v.IsRetraction, v.Value)
		return err
	})
	return p.Run(ctx)
}

type replicaProcess struct {
	command *exec.Cmd
	stdin   io.Closer
}

// startProcess returns when the replica has opened its store.
func startProcess(t *testing.T, databaseURL string, arguments ...string) replicaProcess {
	is := is.New(t)
	command := exec.CommandContext(t.Context(), os.Args[0], append([]string{replicaArgument}, arguments...)...)
	command.Env, command.Stderr = append(os.Environ(), "SLUICE_POSTGRES="+databaseURL), t.Output()
	stdin, err := command.StdinPipe()
	is.NoErr(err)
	stdout, err := command.StdoutPipe()
	is.NoErr(err)
	is.NoErr(command.Start())
	t.Cleanup(func() { _ = command.Wait() })
	_, err = stdout.Read(make([]byte, 16))
	is.NoErr(err)
	return replicaProcess{command, stdin}
}

// waitUntil polls isMet. The test's own timeout bounds the wait.
func waitUntil(isMet func() bool) {
	for !isMet() {
		time.Sleep(5 * time.Millisecond)
	}
}

func TestProcessesOnPostgreSQLGiveTheReferenceResults(t *testing.T) {
	for _, queueName := range []string{"events", "events.fifo"} {
		t.Run(queueName, func(t *testing.T) {
			databaseURL := pgtest.CreateSchema(t)
			t.Parallel()
			is, pool, server := is.New(t), pgtest.OpenPool(t, databaseURL), sqstest.New()
			_, err := pool.Exec(t.Context(), createResultsSQL)
			is.NoErr(err)
			listener, err := server.Listen()
			is.NoErr(err)
			defer listener.Close()
			server.SetLatency(10 * time.Millisecond)
			queue := server.CreateQueue(queueName, sqstest.QueueConfig{Visibility: 3 * time.Second})

			queryCount := func(sql string, arguments ...any) (count int) {
				is.NoErr(pool.QueryRow(t.Context(), sql, arguments...).Scan(&count))
				return count
			}
			countMessages := func() int { return queue.Stats().Visible + queue.Stats().InFlight }
			applicationName := pool.Config().ConnConfig.RuntimeParams["search_path"]
			var replicas [replicaCount]replicaProcess
			for index := range replicas {
				replicas[index] = startProcess(t, databaseURL, applicationName, listener.URL, queueName)
			}
			random := rand.New(rand.NewPCG(1, 2))
			replaceReplica := func() {
				index := random.IntN(replicaCount)
				is.NoErr(replicas[index].command.Process.Kill())
				replicas[index] = startProcess(t, databaseURL, applicationName, listener.URL, queueName)
			}

			events := generateWorkload(random, *eventCount)
			for wave := range slices.Chunk(events, len(events) / *waveCount) {
				putEvents(t, random, queue, wave)
				messageCount := countMessages()
				waitUntil(func() bool { return countMessages() <= messageCount*3/4 })
				replaceReplica() // while it writes inputs
				queryCount("SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE application_name = $1", applicationName)
				waitUntil(func() bool { return queue.Stats().Visible == 0 })
				openCount := queryCount(countOpenSQL)
				waitUntil(func() bool { return queryCount(countOpenSQL) <= openCount/2 })
				replaceReplica() // while it emits results
			}
			is.NoErr(queue.WaitEmpty(t.Context()))
			waitUntil(func() bool {
				time.Sleep(100 * time.Millisecond)
				return queryCount(countPendingSQL) == 0
			})
			for _, replica := range replicas {
				is.NoErr(replica.stdin.Close())
			}
			for _, replica := range replicas {
				is.NoErr(replica.command.Wait())
			}

			compareTableWithReference(t, pool, events)
			is.True(queryCount("SELECT count(*) FROM results WHERE retracted") > 0) // some inputs were late
		})
	}
}

func compareTableWithReference(t *testing.T, pool *pgxpool.Pool, events []event) {
	is := is.New(t)
	for stage, expected := range computeExpectedRows(events) {
		rows, _ := pool.Query(t.Context(), "SELECT id, value FROM results WHERE stage = $1 AND NOT retracted", stage)
		actual := windowtest.Rows{}
		var id, value string
		_, err := pgx.ForEachRow(rows, []any{&id, &value}, func() error {
			actual[id] = value
			return nil
		})
		is.NoErr(err)
		is.NoErr(actual.Compare(expected))
	}
}
