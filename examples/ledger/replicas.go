package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/sqs/sqstest"
)

const replicaCount = 3

// runReplicas sends each of 60 postings twice to an emulated queue, and runs the replicas until all events are published.
func runReplicas(ctx context.Context, logger *log.Logger, databaseURL string) error {
	pool, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer pool.Close()
	if err := createTables(ctx, pool); err != nil {
		return err
	}
	server := demo.NewEmulator()
	postings, events := server.CreateQueue(postingQueue, sqstest.QueueConfig{}), server.CreateQueue(eventQueue, sqstest.QueueConfig{})
	for i := range 2 * 60 {
		demo.PutJSON(postings, "", posting{ID: fmt.Sprint("posting-", i/2), Account: fmt.Sprint("account-", i/2%3), Cents: 100})
	}

	group, groupCtx := errgroup.WithContext(ctx)
	replicaCtx, drain := context.WithCancel(groupCtx)
	defer drain()
	for range replicaCount {
		group.Go(func() error { return runReplica(replicaCtx, server.Client(), pool) })
	}
	group.Go(func() error {
		defer drain()
		return waitUntilPublished(groupCtx, postings, pool)
	})
	if err := group.Wait(); err != nil {
		return err
	}

	var balance balanceEvent
	rows, _ := pool.Query(ctx, `SELECT account, version, cents FROM balances ORDER BY account`) // ForEachRow returns the error
	_, err = pgx.ForEachRow(rows, []any{&balance.Account, &balance.Version, &balance.Cents}, func() error {
		logger.Printf("%s: %d cents from %d postings", balance.Account, balance.Cents, balance.Version)
		return nil
	})
	logger.Printf("events: %d", events.Stats().Visible)
	return err
}

// waitUntilPublished returns when the queue of postings is empty, and after it the outbox.
func waitUntilPublished(ctx context.Context, postings *sqstest.Queue, pool *pgxpool.Pool) error {
	err := postings.WaitEmpty(ctx)
	for hasRows := true; hasRows && err == nil; time.Sleep(50 * time.Millisecond) {
		err = pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM sluice_messages WHERE queue = $1)`, []byte(outboxQueue)).Scan(&hasRows)
	}
	return err
}
