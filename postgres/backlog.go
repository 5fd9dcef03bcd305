package postgres

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

const (
	minBacklogInterval = 10 * time.Second
	// backlogIdleFactor is the interval as a multiple of the last count's duration, so that a long backlog costs 2% of a connection.
	backlogIdleFactor = 50
	backlogTimeout    = 10 * time.Second
	maxBacklogCount   = 1_000_000
)

const readBacklogSQL = `
SELECT count(*) FILTER (WHERE due_at <= now()), count(*) FILTER (WHERE due_at > now()),
	(greatest(0, extract(epoch FROM now() - min(due_at))) * 1000)::bigint
FROM (SELECT due_at FROM sluice_messages WHERE queue = $1 LIMIT $2) AS counted`

// backlog describes up to maxBacklogCount rows of a queue, whichever source has leased them.
type backlog struct {
	dueCount, delayedCount, oldestAgeMilliseconds int64
	readAt                                        time.Time
}

func readBacklog(ctx context.Context, pool *pgxpool.Pool, queue []byte) (*backlog, error) {
	result := backlog{readAt: time.Now()}
	batch := &pgx.Batch{}
	batch.Queue(readBacklogSQL, queue, maxBacklogCount).QueryRow(func(row pgx.Row) error {
		return row.Scan(&result.dueCount, &result.delayedCount, &result.oldestAgeMilliseconds)
	})
	return &result, commitBatch(ctx, pool, batch)
}

// reportBacklog adds the queue's backlog to the stage's snapshots. A snapshot cannot wait for a query, so it has the last result.
func reportBacklog(stage *operator.Stage, pool *pgxpool.Pool, queue []byte) {
	var latest atomic.Pointer[backlog]
	stage.OnSnapshot(func(snapshot *stream.StageSnapshot) {
		if result := latest.Load(); result != nil {
			snapshot.Counters["backlog_visible"], snapshot.Counters["backlog_delayed"] = result.dueCount, result.delayedCount
			snapshot.Counters["oldest_age_ms"], snapshot.Counters["backlog_age_ms"] = result.oldestAgeMilliseconds, time.Since(result.readAt).Milliseconds()
		}
	})
	runPeriodically(stage, func(ctx context.Context) time.Duration {
		ctx, cancel := context.WithTimeout(ctx, backlogTimeout)
		defer cancel()
		result, err := readBacklog(ctx, pool, queue)
		if err != nil { // the source reports an outage itself, and a stale value would mislead
			latest.Store(nil)
			return minBacklogInterval
		}
		latest.Store(result)
		return max(minBacklogInterval, backlogIdleFactor*time.Since(result.readAt))
	})
}
