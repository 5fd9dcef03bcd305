// This program is a replica that upgrade_test.go builds with the last release whose stored state has version 1. It leaves the
// windows of four keys in the states that name them.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/kafka"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/internal/windowtest"
	"github.com/sluice/sluice/stages/window/pgstore"
	"github.com/sluice/sluice/stream"
)

type event = windowtest.Event

func main() {
	if err := runReplica(os.Args[1], os.Args[2], os.Args[3]); err != nil {
		fmt.Println(err)
	}
}

func runReplica(databaseURL, endpoint, kafkaAddress string) error {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()
	pool, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		return err
	}
	store, err := pgstore.New(ctx, pool)
	if err != nil {
		return err
	}
	client := awssqs.New(awssqs.Options{Region: "us-east-1", BaseEndpoint: &endpoint, Credentials: credentials.NewStaticCredentialsProvider("test", "test", "")})
	p := stream.New(stream.Logger(slog.New(slog.DiscardHandler)), stream.DrainTimeout(time.Second))
	readQueue := func(name string) stream.Stream[event] {
		return stages.Map(sqs.Source(p, client, name, sqs.WaitTime(time.Second)), sqs.JSON[event])
	}
	records := stages.Map(kafka.Source(p, "group", []string{"events"}, []kgo.Opt{kgo.SeedBrokers(kafkaAddress)}), kafka.JSON[event])
	buildOptions := func(name string) []stream.Option {
		// The grace keeps the windows since 2024 open.
		return []stream.Option{window.InStore(store), stream.Name(name), window.Grace(time.Since(time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)))}
	}
	addSink(window.Collect(readQueue("clicks"), window.Session(5*time.Minute), event.GetKey, event.GetTime, buildOptions("sessions")...),
		pool, "sessions", func(r window.Result[string, []event]) (id, value string) {
			return windowtest.FormatWindow(r.Key, r.Start, r.End), windowtest.FormatMembers(r.Value)
		})
	addSink(window.Aggregate(records, window.Sliding(80*time.Minute, 10*time.Minute), event.GetKey, event.GetTime,
		func(count int, _ event) int { return count + 1 }, nil, buildOptions("counts")...),
		pool, "counts", func(r window.Result[string, int]) (id, value string) {
			return windowtest.FormatWindow(r.Key, r.Start, r.End), fmt.Sprint(r.Value)
		})
	addSink(window.Join(window.On(readQueue("left"), event.GetKey, event.GetTime), window.On(readQueue("right"), event.GetKey, event.GetTime),
		3*time.Minute, buildOptions("pairs")...),
		pool, "pairs", func(r window.Result[string, window.Pair[event, event]]) (id, value string) {
			return windowtest.FormatPair(r.Value.Left, r.Value.Right), r.Key
		})
	return p.Run(ctx)
}

func addSink[V any](results stream.Stream[window.Result[string, V]], pool *pgxpool.Pool, stage string, format func(window.Result[string, V]) (id, value string)) {
	stages.AckSink(results, func(ctx context.Context, r window.Result[string, V]) error {
		switch r.Key {
		case "due":
			return stream.RetryAfter(errors.New("the sink has failed"), 2*time.Second)
		case "leased":
			<-ctx.Done()
			return ctx.Err()
		}
		id, value := format(r)
		_, err := pool.Exec(ctx, `INSERT INTO results VALUES ($1, $2, $3, $4, $5) ON CONFLICT (stage, id) DO UPDATE
			SET revision = excluded.revision, retracted = excluded.retracted, value = excluded.value WHERE excluded.revision > results.revision`,
			stage, id, r.Revision, r.Retraction, value)
		return err
	}, stream.Workers(64))
}
