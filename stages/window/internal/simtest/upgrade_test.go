package simtest

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/matryer/is"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/pgtest"
	"github.com/sluice/sluice/kafka"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/internal/storage"
	"github.com/sluice/sluice/stages/window/internal/windowtest"
	"github.com/sluice/sluice/stages/window/pgstore"
	"github.com/sluice/sluice/stream"
)

var (
	writesDump   = flag.Bool("dump", false, "have the replica of version 1 rewrite "+dumpPath)
	version1Path = flag.String("version1", "", "the `path` of a replica of version 1 that is already built")
)

const (
	version1Commit = "3778225"
	dumpPath       = "testdata/version1.sql"

	// dumpSQL makes the times on the store's clock relative, and shortens the leases to 2 s.
	dumpSQL = `SELECT string_agg(line, E'\n' ORDER BY line) || E'\n' FROM (
		SELECT format('INSERT INTO sluice_window_stages VALUES (%L, convert_to(%L, ''UTF8''));', stage, convert_from(state, 'UTF8')) FROM sluice_window_stages
		UNION ALL SELECT format('INSERT INTO sluice_window_members VALUES (%L, %L, %s, %L, %L);', id, series, event_time, stage, value) FROM sluice_window_members
		UNION ALL SELECT format('INSERT INTO sluice_window_records VALUES (%L, %s, %s, %s, %s, %L, %L);', series, start, serial,
			CASE WHEN queue = 1 THEN due::text ELSE format('(extract(epoch FROM now()) + %s) * 1e9', least(round(due / 1e9 - extract(epoch FROM now())), 2)) END,
			queue, stage, data) FROM sluice_window_records
		UNION ALL SELECT format('INSERT INTO results VALUES (%L, %L, %s, %L, %L);', stage, id, revision, retracted, value) FROM results) AS dump (line)`
	countVersion1SQL = `SELECT count(*) FROM sluice_window_stages WHERE stage <> 'other' AND convert_from(state, 'UTF8')::json->>'version' = '1'`
)

// generateUpgradeEvents returns the events that version 1 has stored, and those followed by later ones that revise its results.
func generateUpgradeEvents() (before, all []event) {
	var after []event
	for _, key := range []string{"done", "due", "leased", "open"} {
		start := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
		if key == "open" {
			start = start.AddDate(24, 0, 0)
		}
		newEvent := func(minute int, isRight bool) event {
			return event{ID: fmt.Sprint(key, minute), Key: key, Time: start.Add(time.Duration(minute) * time.Minute), IsRight: isRight}
		}
		before = append(before, newEvent(0, false), newEvent(1, true), newEvent(8, false), newEvent(19, true))
		after = append(after, newEvent(5, true))
	}
	return before, append(before[:len(before):len(before)], after...)
}

// brokers has each event on the queue "clicks", on "left" or "right", and in Kafka. An event's message ID and its offset are the
// same in all brokers, so those that were stored before are duplicates.
type brokers struct {
	server *sqstest.Server
	kafka  *kfake.Cluster
}

func startBrokers(t *testing.T, events []event) brokers {
	is, b := is.New(t), brokers{sqstest.New(), kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "events"))}
	t.Cleanup(b.kafka.Close)
	client, err := kgo.NewClient(kgo.SeedBrokers(b.kafka.ListenAddrs()...), kgo.DefaultProduceTopic("events"))
	is.NoErr(err)
	defer client.Close()
	clicks := b.server.CreateQueue("clicks", sqstest.QueueConfig{})
	sides := map[bool]*sqstest.Queue{false: b.server.CreateQueue("left", sqstest.QueueConfig{}), true: b.server.CreateQueue("right", sqstest.QueueConfig{})}
	for _, e := range events {
		body, err := json.Marshal(e)
		is.NoErr(err)
		clicks.Put(sqstest.Message{ID: e.ID, Body: string(body)})
		sides[e.IsRight].Put(sqstest.Message{ID: e.ID, Body: string(body)})
		is.NoErr(client.ProduceSync(t.Context(), &kgo.Record{Key: []byte(e.Key), Value: body, Timestamp: e.Time}).FirstErr())
	}
	return b
}

// upgradeTest is a database with a table for results.
type upgradeTest struct {
	*is.I
	t           *testing.T
	databaseURL string
	pool        *pgxpool.Pool
}

func newUpgradeTest(t *testing.T) *upgradeTest {
	u := &upgradeTest{I: is.New(t), t: t, databaseURL: pgtest.CreateSchema(t)}
	t.Parallel()
	u.pool = pgtest.OpenPool(t, u.databaseURL)
	u.executeSQL(createResultsSQL)
	return u
}

func (u *upgradeTest) executeSQL(sql string) {
	_, err := u.pool.Exec(u.t.Context(), sql)
	u.NoErr(err)
}

func (u *upgradeTest) queryCount(sql string) (count int) {
	u.NoErr(u.pool.QueryRow(u.t.Context(), sql).Scan(&count))
	return count
}

func (u *upgradeTest) loadDump() {
	dump, err := os.ReadFile(dumpPath)
	u.NoErr(err)
	u.executeSQL(pgstore.SchemaSQL + string(dump))
}

func (u *upgradeTest) openStore(applicationName string) window.Store {
	store, err := pgstore.New(u.t.Context(), pgtest.OpenPool(u.t, u.databaseURL+"&application_name="+applicationName))
	u.NoErr(err)
	return store
}

// buildReplica returns a pipeline with the stages of testdata/version1, whose brokers have events.
func (u *upgradeTest) buildReplica(store window.Store, events []event) *stream.Pipeline {
	b, p := startBrokers(u.t, events), newPipeline()
	readQueue := func(name string) stream.Stream[event] {
		return stages.Map(sqs.Source(p, b.server.Client(), name, sqs.WaitTime(time.Second)), sqs.JSON[event])
	}
	records := stages.Map(kafka.Source(p, "group", []string{"events"}, []kgo.Opt{kgo.SeedBrokers(b.kafka.ListenAddrs()...)}), kafka.JSON[event])
	addStagesOnInputs(readQueue("clicks"), records, readQueue("left"), readQueue("right"), func(ctx context.Context, table string, v windowtest.Version) error {
		_, err := u.pool.Exec(ctx, upsertResultSQL, table, v.ID, v.Revision, v.IsRetraction, v.Value)
		return err
	}, window.InStore(store))
	return p
}

// finishWindows runs a replica of this release, which receives all events, and compares its results with the reference.
func (u *upgradeTest) finishWindows() {
	before, all := generateUpgradeEvents()
	p := u.buildReplica(u.openStore("replica"), all)
	ctx, cancel := context.WithCancel(u.t.Context())
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- p.Run(ctx) }()
	var duplicateCount int64
	waitUntil(func() bool {
		time.Sleep(100 * time.Millisecond)
		var storedCount int
		duplicateCount = 0
		for _, stage := range p.Snapshot().Stages {
			if count, ok := stage.Counters["duplicates"]; ok && strings.HasPrefix(stage.Kind, "window.") {
				storedCount, duplicateCount = storedCount+int(stage.In)-stage.Holding, duplicateCount+count
			}
		}
		return len(result) > 0 || storedCount >= 3*len(all) && u.queryCount(countPendingSQL) == 0
	})
	cancel()
	u.NoErr(<-result)
	u.Equal(int(duplicateCount), 3*len(before))
	compareTableWithReference(u.t, u.pool, all)
	u.Equal(u.queryCount(countVersion1SQL), 0)
}

func TestWindowsOfVersion1FinishExactly(t *testing.T) {
	u := newUpgradeTest(t)
	u.loadDump()
	u.executeSQL(`INSERT INTO sluice_window_stages SELECT 'other', state FROM sluice_window_stages LIMIT 1`)
	u.executeSQL(`CREATE TABLE other AS SELECT * FROM sluice_window_stages WHERE stage = 'other'`)
	u.finishWindows()
	u.Equal(u.queryCount(`SELECT count(*) FROM sluice_window_stages NATURAL JOIN other`), 1) // another service's stage is unchanged
	u.Equal(u.queryCount(`SELECT version FROM sluice_window_schema`), 1)
}

// crashingStore loses its connection in each transaction that would upgrade a stage other than "sessions", between the read and the commit.
type crashingStore struct {
	window.Store
	crash      func()
	crashCount atomic.Int64
}

func (s *crashingStore) Transact(ctx context.Context, stage string, request storage.Request, plan storage.PlanFunc) (int, error) {
	return s.Store.Transact(ctx, stage, request, func(snapshot storage.Snapshot) (storage.Changes, error) {
		changes, err := plan(snapshot)
		if err == nil && bytes.Contains(snapshot.State, []byte(`"version":1`)) && stage != "sessions" {
			s.crash()
			s.crashCount.Add(1)
		}
		return changes, err
	})
}

func TestACrashInTheMiddleOfAnUpgradeLosesNothing(t *testing.T) {
	u := newUpgradeTest(t)
	u.loadDump()
	applicationName := u.pool.Config().ConnConfig.RuntimeParams["search_path"]
	store := &crashingStore{Store: u.openStore(applicationName), crash: func() {
		_, _ = u.pool.Exec(t.Context(), "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = $1", applicationName)
	}}
	before, _ := generateUpgradeEvents()
	p := u.buildReplica(store, before)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		waitUntil(func() bool { return store.crashCount.Load() >= 4 || ctx.Err() != nil })
		cancel()
	}()
	_ = p.Run(ctx)
	cancel()
	u.True(u.queryCount(countVersion1SQL) >= 2)
	u.finishWindows()
}

func TestAnUpgradeFailsIfAStoredFieldHasGone(t *testing.T) {
	type renamed struct {
		ID, Key string
		Time    time.Time `json:"time"`
	}
	u := newUpgradeTest(t)
	u.loadDump()
	p := newPipeline()
	results := window.Collect(stream.FromSlice(p, []renamed{}), window.Session(sessionGap), func(r renamed) string { return r.Key },
		func(r renamed) time.Time { return r.Time }, window.InStore(u.openStore("replica")), stream.Name("sessions"), window.IdentifyBy(func(r renamed) string { return r.ID }))
	stages.AckSink(results, func(context.Context, window.Result[string, []renamed]) error { return nil })
	u.True(strings.Contains(fmt.Sprint(p.Run(t.Context())), `it has the field "id"`))
	u.Equal(u.queryCount(countVersion1SQL), 3)
}

// buildVersion1 builds testdata/version1 in a copy of the release. It skips the test without that commit, as in a shallow clone.
func buildVersion1(t *testing.T) (executable string) {
	if *version1Path != "" {
		return *version1Path
	}
	is, directory := is.New(t), t.TempDir()
	archive, err := exec.CommandContext(t.Context(), "git", "-C", "../../../..", "archive", version1Commit).Output()
	if err != nil {
		t.Skipf("commit %s is not available: %v", version1Commit, err)
	}
	extract := exec.CommandContext(t.Context(), "tar", "-x", "-C", directory)
	extract.Stdin = bytes.NewReader(archive)
	is.NoErr(extract.Run())
	is.NoErr(os.CopyFS(filepath.Join(directory, "stages/window/version1"), os.DirFS("testdata/version1")))
	build := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", "replica", "./stages/window/version1")
	build.Dir, build.Stderr = directory, t.Output()
	is.NoErr(build.Run())
	return filepath.Join(directory, "replica")
}

func TestAnUpgradeEndsARunningReplicaOfVersion1(t *testing.T) {
	u := newUpgradeTest(t)
	executable := buildVersion1(t)
	before, _ := generateUpgradeEvents()
	b := startBrokers(t, before)
	listener, err := b.server.Listen()
	u.NoErr(err)
	defer listener.Close()
	var output bytes.Buffer
	replica := exec.CommandContext(t.Context(), executable, u.databaseURL, listener.URL, b.kafka.ListenAddrs()[0])
	replica.Stdout, replica.Stderr = &output, t.Output()
	stdin, err := replica.StdinPipe()
	u.NoErr(err)
	defer stdin.Close()
	u.NoErr(replica.Start())

	waitUntil(func() bool {
		time.Sleep(100 * time.Millisecond)
		return u.queryCount(`SELECT count(DISTINCT stage) FROM results WHERE id LIKE '%done19%' OR value LIKE '%done19%' OR stage = 'counts'`) == 3 &&
			u.queryCount(`SELECT count(*) FROM sluice_window_members`) == 3*len(before) &&
			u.queryCount(`SELECT count(*) FROM sluice_window_records WHERE queue = 1 AND start < 1e18`) == 0
	})
	if *writesDump {
		time.Sleep(time.Second) // for the outcomes to be stored
		var dump []byte
		u.NoErr(u.pool.QueryRow(t.Context(), dumpSQL).Scan(&dump))
		u.NoErr(os.WriteFile(dumpPath, dump, 0o600))
	}
	u.finishWindows()
	u.NoErr(replica.Wait())
	u.True(strings.Contains(output.String(), "it has format version 2"))
}
