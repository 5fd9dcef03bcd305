package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/matryer/is"

	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/internal/pgtest"
	"github.com/sluice/sluice/sqs/sqstest"
)

var killCount = flag.Int("kills", 6, "the `number` of replicas that the crash test kills")

// TestMain runs a replica instead of the tests in a process that startReplica has started.
func TestMain(m *testing.M) {
	endpoint := os.Getenv("LEDGER_REPLICA_ENDPOINT")
	if endpoint == "" {
		m.Run()
		return
	}
	demo.RunMain(func(ctx context.Context, _ *log.Logger) error {
		pool, err := pgxpool.New(ctx, os.Getenv("LEDGER_REPLICA_DATABASE"))
		if err != nil {
			return err
		}
		return runReplica(ctx, awssqs.New(awssqs.Options{
			BaseEndpoint: &endpoint, Region: "us-east-1", Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""),
		}), pool)
	})
}

func TestReplicasApplyDuplicatedPostingsOnce(t *testing.T) {
	is, databaseURL := is.New(t), pgtest.CreateSchema(t)
	for _, eventCount := range []int{60, 0} {
		output, err := demo.CaptureOutput(t.Context(), func(ctx context.Context, logger *log.Logger) error {
			return runReplicas(ctx, logger, databaseURL)
		})
		is.NoErr(err)
		is.Equal(output, fmt.Sprintf(`account-0: 2000 cents from 20 postings
account-1: 2000 cents from 20 postings
account-2: 2000 cents from 20 postings
events: %d
`, eventCount))
	}
}

// startReplica starts a process, and returns a function that kills it. The test fails if it has ended before that.
func startReplica(t *testing.T, endpoint, databaseURL string) (kill func()) {
	command := exec.Command(os.Args[0])
	command.Env = append(os.Environ(), "LEDGER_REPLICA_ENDPOINT="+endpoint, "LEDGER_REPLICA_DATABASE="+databaseURL)
	command.Stderr = t.Output()
	is.New(t).NoErr(command.Start())
	return func() {
		_ = command.Process.Kill() // the exit code below shows whether it was running
		if err := command.Wait(); command.ProcessState.ExitCode() != -1 {
			t.Errorf("a replica ended by itself: %v", err)
		}
	}
}

func TestLedgerIsExactAfterDuplicatesKillsAndADatabaseCrash(t *testing.T) {
	restartCommand := os.Getenv("SLUICE_POSTGRES_RESTART")
	if restartCommand == "" {
		t.Skip("SLUICE_POSTGRES_RESTART is not set: set it to a shell command that restarts the server, or run .ci/run postgres")
	}
	const accountCount, postingsPerKill = 50, 300
	is, databaseURL := is.New(t), pgtest.CreateSchema(t)
	is.NoErr(createTables(t.Context(), pgtest.OpenPool(t, databaseURL)))
	server := demo.NewEmulator()
	postings := server.CreateQueue(postingQueue, sqstest.QueueConfig{Visibility: 3 * time.Second})
	events := server.CreateQueue(eventQueue, sqstest.QueueConfig{})
	listener, err := server.Listen()
	is.NoErr(err)
	defer listener.Close()

	var killReplica [replicaCount]func()
	for i := range killReplica {
		killReplica[i] = startReplica(t, listener.URL, databaseURL)
		defer func() { killReplica[i]() }()
	}
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute) // within SQS's deduplication interval
	defer cancel()
	random, sent := rand.New(rand.NewPCG(1, 2)), []posting{}
	for kill := range *killCount {
		deletedCount := postings.Stats().Deleted
		for range postingsPerKill {
			sent = append(sent, posting{ID: fmt.Sprint(len(sent)), Account: fmt.Sprint(random.IntN(accountCount)), Cents: random.IntN(2000) - 1000})
			demo.PutJSON(postings, "", sent[len(sent)-1])
			if random.IntN(3) == 0 { // a duplicate of this posting or of an old one
				demo.PutJSON(postings, "", sent[max(random.IntN(len(sent)), random.IntN(2)*(len(sent)-1))])
			}
		}
		for postings.Stats().Deleted < deletedCount+postingsPerKill*2/3 { // so that each fault hits work in progress
			is.NoErr(ctx.Err())
			time.Sleep(time.Millisecond)
		}
		killReplica[kill%replicaCount]()
		killReplica[kill%replicaCount] = startReplica(t, listener.URL, databaseURL)
		if kill == *killCount/2 {
			is.NoErr(exec.Command("sh", "-c", restartCommand).Run())
		}
	}
	pool := pgtest.OpenPool(t, databaseURL)
	is.NoErr(waitUntilPublished(ctx, postings, pool))

	// Replaying the events in their published order must apply each posting once, and end at the stored balances.
	unpublished, expected := map[string]posting{}, map[string]balanceEvent{}
	for _, p := range sent {
		unpublished[p.ID] = p
	}
	for _, m := range events.Messages() {
		var event balanceEvent
		is.NoErr(json.Unmarshal([]byte(m.Body), &event))
		p, previous := unpublished[event.PostingID], expected[event.Account]
		is.Equal(event, balanceEvent{p.ID, p.Account, previous.Version + 1, previous.Cents + p.Cents})
		delete(unpublished, p.ID)
		expected[p.Account] = balanceEvent{"", p.Account, event.Version, event.Cents}
	}
	is.Equal(len(unpublished), 0)
	rows, _ := pool.Query(ctx, `SELECT '', account, version, cents FROM balances`)
	balances, err := pgx.CollectRows(rows, pgx.RowToStructByPos[balanceEvent])
	is.NoErr(err)
	is.Equal(len(balances), len(expected))
	for _, balance := range balances {
		is.Equal(balance, expected[balance.Account])
	}
	t.Logf("%d postings in %d messages and %d deliveries; SQS dropped %d repeated events",
		len(sent), postings.Stats().Sent, postings.Stats().Received, events.Stats().Deduplicated)
}
