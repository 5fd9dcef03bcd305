package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// maxSkippedKeys bounds the duration of one walk where many keys are leased or wait for their heads.
const maxSkippedKeys = 10_000

// The walk visits the distinct keys after $2 that have an available row, with one index descent for each, so the length of a key's
// backlog costs nothing. A key is free if it has no live lease and its head is available. The leases are inserted in key order, as
// every settlement locks them, so there is no deadlock. A conflict is decided on the latest row, so a key is never leased twice.
//
// The result has one row for each leased key, and whether its lease had expired. A row with NULL there holds the last visited key,
// unless the walk has reached the end of the keys.
const leaseKeysSQL = `
WITH RECURSIVE walk (key, is_free, free_count, step_count) AS (
	SELECT $2::bytea, false, 0, 0
	UNION ALL
	SELECT next.key, next.is_free, free_count + next.is_free::integer, step_count + 1
	FROM walk, LATERAL (
		SELECT key, coalesce((SELECT expires_at <= now() FROM sluice_key_leases WHERE queue = $1 AND key = candidate.key), true)
			AND (SELECT available_at <= now() FROM sluice_messages WHERE queue = $1 AND key = candidate.key ORDER BY id LIMIT 1) AS is_free
		FROM (SELECT key FROM sluice_messages WHERE queue = $1 AND key > walk.key AND available_at <= now() ORDER BY key LIMIT 1) AS candidate
		OFFSET 0
	) AS next
	WHERE free_count < $3 AND step_count < $4
), leased AS (
	INSERT INTO sluice_key_leases AS lease (queue, key, token, expires_at)
	SELECT $1, key, $5::bigint, now() + $6::bigint * interval '1 microsecond' FROM walk WHERE is_free
	ON CONFLICT (queue, key) DO UPDATE SET token = excluded.token, expires_at = excluded.expires_at WHERE lease.expires_at <= now()
	RETURNING key, xmax <> 0 AS was_expired
)
SELECT key, was_expired FROM leased
UNION ALL
SELECT key, NULL FROM walk WHERE free_count = $3 OR step_count = $4`

// An expired lease costs the key's head an attempt, and its successors none.
const countExpiredLeasesSQL = `
UPDATE sluice_messages SET failure_count = failure_count + 1 WHERE ctid = ANY (ARRAY(
	SELECT (SELECT ctid FROM sluice_messages WHERE queue = $1 AND key = expired.key ORDER BY id LIMIT 1) FROM unnest($2::bytea[]) AS expired (key)))`

// The runs are read in a statement of their own, whose snapshot includes the settlements of each key's previous holder. A run ends
// before its first unavailable row.
const readRunsSQL = `
SELECT ` + messageColumns + `, key_index FROM (
	SELECT run.*, key_index, sum(size) OVER (ORDER BY key_index, id ROWS UNBOUNDED PRECEDING) - size AS preceding_size
	FROM unnest($2::bytea[]) WITH ORDINALITY AS leased (key, key_index), LATERAL (
		SELECT ` + messageColumns + `, octet_length(body) + octet_length(attributes) AS size,
			bool_and(available_at <= now()) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) AS is_available
		FROM sluice_messages WHERE queue = $1 AND key = leased.key ORDER BY id LIMIT $3
	) AS run
	WHERE is_available
) AS runs
WHERE preceding_size < $4::bigint ORDER BY key_index, id`

// keyRotation is a source's position in its rotation over the keys.
type keyRotation struct {
	// cursor is the last visited key. It is empty at the start of a rotation.
	cursor []byte
	// meanRunLength is that of the last claim that found any.
	meanRunLength int
}

// chooseKeyCount returns how many keys to lease. Long runs of few keys cost less than short runs of many, so it leaves capacity
// for runs of twice the last length.
func (r *keyRotation) chooseKeyCount(limits *claimLimits) int {
	const targetRunLength = 16 // beyond this a lease costs little, and more keys give more parallelism
	runLength := max(1, min(2*r.meanRunLength, limits.MaxPerKey, targetRunLength))
	return max(1, min(limits.MaxHeads, limits.MaxCount/runLength))
}

// leasedKeys is the result of leaseKeysSQL.
type leasedKeys struct {
	keys, expiredKeys [][]byte
	nextCursor        []byte
}

func (l *leasedKeys) scanRows(rows pgx.Rows) error {
	for rows.Next() {
		var (
			key        []byte
			wasExpired *bool
		)
		switch err := rows.Scan(&key, &wasExpired); {
		case err != nil:
			return err
		case wasExpired == nil:
			l.nextCursor = key
		case *wasExpired:
			l.keys, l.expiredKeys = append(l.keys, key), append(l.expiredKeys, key)
		default:
			l.keys = append(l.keys, key)
		}
	}
	return rows.Err()
}

// claimRuns leases keys after the cursor and reads a run of each, in one transaction, and advances the cursor.
func (d *driver) claimRuns(ctx context.Context, limits *claimLimits) ([]*delivery, error) {
	conn, err := d.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Release() // the pool closes a connection that is still in a transaction, which rolls it back

	var leased leasedKeys
	keyCount := d.rotation.chooseKeyCount(limits)
	batch := beginBatch(conn)
	batch.Queue(leaseKeysSQL, d.queue, append([]byte{}, d.rotation.cursor...), keyCount, keyCount+maxSkippedKeys,
		limits.token, limits.LeaseDuration.Microseconds()).Query(leased.scanRows)
	if err := conn.SendBatch(ctx, batch).Close(); err != nil {
		return nil, explainError(err)
	}

	var deliveries []*delivery
	runs := make([]run, len(leased.keys))
	if len(runs) > 0 {
		batch = &pgx.Batch{}
		if len(leased.expiredKeys) > 0 {
			batch.Queue(countExpiredLeasesSQL, d.queue, leased.expiredKeys)
		}
		maxRunLength := max(1, min(limits.MaxPerKey, limits.MaxCount/len(runs)))
		for i, key := range leased.keys {
			runs[i] = run{key: key, token: limits.token}
		}
		batch.Queue(readRunsSQL, d.queue, leased.keys, maxRunLength, limits.MaxBytes).Query(func(rows pgx.Rows) (err error) {
			deliveries, err = scanRuns(rows, runs, maxRunLength)
			return err
		})
		if err := conn.SendBatch(ctx, batch).Close(); err != nil {
			return nil, err
		}
	}

	// A run is empty if its rows went or became unavailable after the walk, or if it was beyond MaxBytes.
	var emptyRuns []*run
	for i := range runs {
		if runs[i].unsettledCount == 0 {
			emptyRuns = append(emptyRuns, &runs[i])
		}
	}
	batch = &pgx.Batch{}
	d.queueDeleteLeases(batch, emptyRuns)
	batch.Queue("COMMIT")
	if err := conn.SendBatch(ctx, batch).Close(); err != nil {
		return nil, err
	}

	d.rotation.cursor = leased.nextCursor
	if runCount := len(runs) - len(emptyRuns); runCount > 0 {
		limits.subtract(deliveries, runCount)
		d.rotation.meanRunLength = len(deliveries) / runCount
		if limits.MaxBytes <= 0 { // the keys that were cut off are next
			d.rotation.cursor = deliveries[len(deliveries)-1].Receipt.run.key
		}
	}
	return deliveries, nil
}

// scanRuns reads the result of readRunsSQL, and counts each row in its element of runs.
func scanRuns(rows pgx.Rows, runs []run, maxRunLength int) ([]*delivery, error) {
	var keyIndex int
	deliveries, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (*delivery, error) {
		claimed, err := scanDelivery(row, runs[0].token, &keyIndex)
		if err != nil {
			return nil, err
		}
		owner := &runs[keyIndex-1]
		owner.unsettledCount++
		claimed.Receipt.run, claimed.Key = owner, string(owner.key)
		claimed.Value.Key = claimed.Key
		return claimed, nil
	})
	for _, claimed := range deliveries {
		claimed.KeyHasBacklog = claimed.Receipt.run.unsettledCount == maxRunLength
	}
	return deliveries, err
}
