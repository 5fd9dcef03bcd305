// Sessions groups the clicks on an emulated queue into each user's sessions. The clicks are out of order, and one is sent
// twice. After a restart, a late click joins two sessions into one, which retracts them.
//
// The state is in this process unless -postgres names a database. There it outlasts the program, so running the program
// a second time finds only duplicates.
package main

import (
	"cmp"
	"context"
	"flag"
	"log"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/memstore"
	"github.com/sluice/sluice/stages/window/pgstore"
	"github.com/sluice/sluice/stream"
)

var databaseURL = flag.String("postgres", "", "keep the state in the PostgreSQL database at this `URL`")

type click struct {
	ID   string    `json:"id"`
	User string    `json:"user"`
	Time time.Time `json:"time"`
}

type session = window.Result[string, []click]

func newClick(id, user string, minute int) click {
	return click{id, user, time.Date(1999, 12, 31, 9, minute, 0, 0, time.UTC)}
}

func main() {
	flag.Parse()
	demo.RunMain(runExample)
}

func runExample(ctx context.Context, logger *log.Logger) error {
	var store window.Store = memstore.New()
	if *databaseURL != "" {
		pool, err := pgxpool.New(ctx, *databaseURL)
		if err != nil {
			return err
		}
		defer pool.Close()
		if store, err = pgstore.New(ctx, pool); err != nil {
			return err
		}
	}
	server := demo.NewEmulator()
	queue := server.CreateQueue("clicks", sqstest.QueueConfig{})
	for _, clicks := range [][]click{
		{newClick("c3", "ada", 55), newClick("c1", "ada", 0), newClick("c4", "bob", 20), newClick("c2", "ada", 10), newClick("c1", "ada", 0)},
		{newClick("c5", "ada", 30)},
	} {
		for _, c := range clicks {
			demo.PutJSON(queue, "", c)
		}
		if err := consumeClicks(ctx, logger, server, store); err != nil {
			return err
		}
	}
	return nil
}

// consumeClicks runs one consumer until the queue is empty. Any number of them could run at once.
func consumeClicks(ctx context.Context, logger *log.Logger, server *sqstest.Server, store window.Store) error {
	p := stream.New()
	clicks := stages.Map(sqs.Source(p, server.Client(), "clicks", sqs.UntilEmpty(), sqs.WaitTime(time.Second)), sqs.JSON[click])
	sessions := window.Collect(clicks, window.Session(30*time.Minute),
		func(c click) string { return c.User }, func(c click) time.Time { return c.Time },
		window.InStore(store), stream.Name("sessions"), window.IdentifyBy(func(c click) string { return c.ID }))

	var results []session
	stages.AckSink(sessions, func(_ context.Context, s session) error {
		results = append(results, s) // a real sink writes a row only for a higher s.Revision
		return nil
	})
	err := p.Run(ctx)

	for _, stage := range p.Snapshot().Stages {
		if stage.Name == "sessions" {
			logger.Printf("clicks: %d, of which duplicates: %d", stage.In, stage.Counters["duplicates"])
		}
	}
	slices.SortFunc(results, func(a, b session) int { return cmp.Or(a.Start.Compare(b.Start), a.End.Compare(b.End)) })
	for _, s := range results {
		bounds := s.Start.Format("15:04") + " to " + s.End.Format("15:04")
		if s.Retraction {
			logger.Printf("  %s, %s: retracted", s.Key, bounds)
		} else {
			logger.Printf("  %s, %s: clicks: %d", s.Key, bounds, len(s.Value))
		}
	}
	return err
}
