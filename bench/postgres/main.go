// Command postgres measures package postgres beside River, and beside transactions that are written by hand. It prints a Markdown
// table. Each trial has a schema of its own on the server that SLUICE_POSTGRES names, and drops it.
//
//	go run ./postgres                    every scenario
//	go run ./postgres -run 'keys|inbox'  those whose names match
//
// A job is 1 KB of JSON, which both sides decode. A queue's trial loads a backlog, starts one consumer, and ends when the database
// has confirmed the completion of -jobs jobs. The scenarios with churn leave River out, which takes minutes for a million jobs.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	connectionCount = 10
	hotKeyRowCount  = 100_000
	loadChunkSize   = 5000
)

var (
	jobCount   = flag.Int("jobs", 50_000, "the `number` of jobs that a trial completes")
	roundCount = flag.Int("rounds", 3, "the `number` of trials of each side, whose median is printed")
)

// trial returns one measurement.
type trial func(ctx context.Context, pool *pgxpool.Pool) (float64, error)

type scenario struct {
	name, unit       string
	sluice, baseline trial // baseline may be nil
}

func listScenarios() []scenario {
	n, tuner := *jobCount, &riverTuner{}
	noKey := func(int) string { return "" }
	thousandKeys := func(index int) string { return strconv.Itoa(index % 1000) }
	return []scenario{
		{"unordered", "jobs/s", measureRate(newSluiceQueue(noKey), n), tuner.measureRate(n)},
		{"1,000 keys", "jobs/s", measureRate(newSluiceQueue(thousandKeys), n), nil},
		{"a key for each row", "jobs/s", measureRate(newSluiceQueue(func(int) string { return rand.Text() }), n), nil},
		{"1,000 other keys behind a hot key", "ms", measureHotKeyDelay, nil},
		{"ten times the backlog", "jobs/s", measureRate(newSluiceQueue(noKey), 10*n), tuner.measureRate(10 * n)},
		{"ten times the backlog, 1,000 keys", "jobs/s", measureRate(newSluiceQueue(thousandKeys), 10*n), nil},
		{"after churn", "jobs/s", measureRateAfterChurn(noKey), nil},
		{"after churn, 1,000 keys", "jobs/s", measureRateAfterChurn(thousandKeys), nil},
		{"inbox", "items/s", measureInbox(runTxSink, 1), measureInbox(runByHand, 1)},
		{"inbox, batches of 100", "items/s", measureInbox(runTxBatchSink, 100), measureInbox(runByHand, 100)},
	}
}

func main() {
	pattern := regexp.MustCompile("")
	flag.TextVar(pattern, "run", pattern, "run the scenarios whose name matches `regexp`")
	skipsBaseline := flag.Bool("no-baseline", false, "measure only Sluice")
	flag.Parse()
	fmt.Println("| Scenario | Unit | Sluice | River, or by hand |\n|---|---|--:|--:|")
	for _, s := range listScenarios() {
		if !pattern.MatchString(s.name) {
			continue
		}
		if *skipsBaseline {
			s.baseline = nil
		}
		var results [2][]float64
		for range *roundCount {
			for side, measure := range []trial{s.sluice, s.baseline} {
				if measure == nil {
					continue
				}
				result, err := runInSchema(context.Background(), measure)
				if err != nil {
					log.Fatalf("%s: %v", s.name, err)
				}
				results[side] = append(results[side], result)
			}
		}
		fmt.Printf("| %s | %s | %s | %s |\n", s.name, s.unit, formatMedian(results[0]), formatMedian(results[1]))
	}
}

func formatMedian(results []float64) string {
	if len(results) == 0 {
		return ""
	}
	slices.Sort(results)
	return fmt.Sprintf("%.0f", results[len(results)/2])
}

func runInSchema(ctx context.Context, measure trial) (result float64, err error) {
	serverURL := os.Getenv("SLUICE_POSTGRES")
	if serverURL == "" {
		return 0, errors.New("SLUICE_POSTGRES is not set: set it to a postgres:// URL")
	}
	config, err := pgxpool.ParseConfig(serverURL)
	if err != nil {
		return 0, err
	}
	schema := "sluice_bench_" + strings.ToLower(rand.Text()[:8])
	config.MaxConns, config.ConnConfig.RuntimeParams["search_path"] = connectionCount, schema
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return 0, err
	}
	defer pool.Close()
	if _, err := pool.Exec(ctx, "CREATE SCHEMA "+schema); err != nil {
		return 0, err
	}
	result, err = measure(ctx, pool)
	_, dropErr := pool.Exec(ctx, "DROP SCHEMA "+schema+" CASCADE")
	return result, errors.Join(err, dropErr)
}

// queue is one side's queue.
type queue interface {
	// load adds the jobs with the indexes from start up to end.
	load(ctx context.Context, start, end int) error
	// consume runs a consumer until jobCount completions are confirmed, and returns how long that took.
	consume(ctx context.Context, jobCount int) (time.Duration, error)
}

type queueFactory func(context.Context, *pgxpool.Pool) (queue, error)

func loadJobs(ctx context.Context, q queue, count int) error {
	for start := 0; start < count; start += loadChunkSize {
		if err := q.load(ctx, start, min(start+loadChunkSize, count)); err != nil {
			return err
		}
	}
	return nil
}

// measureRate measures a new queue on a backlog.
func measureRate(newQueue queueFactory, backlogCount int) trial {
	return func(ctx context.Context, pool *pgxpool.Pool) (float64, error) {
		q, err := newQueue(ctx, pool)
		if err != nil {
			return 0, err
		}
		return measureBacklog(ctx, q, backlogCount)
	}
}

func measureBacklog(ctx context.Context, q queue, backlogCount int) (float64, error) {
	if err := loadJobs(ctx, q, backlogCount); err != nil {
		return 0, err
	}
	duration, err := q.consume(ctx, *jobCount)
	return float64(*jobCount) / duration.Seconds(), err
}

// job is the payload of both sides.
type job struct {
	Text string `json:"text"`
}

func (job) Kind() string { return "job" }

// jobText is random, so that it does not compress. With its JSON it has 1,024 bytes.
var jobText = func() string {
	var text strings.Builder
	for text.Len() < 1024 {
		text.WriteString(rand.Text())
	}
	return text.String()[:1024-len(`{"text":""}`)]
}()
