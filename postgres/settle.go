package postgres

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

// receipt identifies one delivery of a row. After the claim, driver.changeLock guards its mutable fields and those of its run.
type receipt struct {
	id, token     int64
	run           *run // nil for a row without a key
	failureCount  int32
	isSettled     bool
	isOwned       bool // whether the last statement found the lease intact
	isUnconfirmed bool // whether it has been added to run.unconfirmed
}

// run is the rows that were claimed under one lease of a key. The lease is deleted together with the settlement of the last.
type run struct {
	key            []byte
	token          int64
	unsettledCount int
	// unconfirmed are the rows whose acknowledgement was sent and has failed. The run's next acknowledgement includes them, because
	// a row that outlived its successor would be redelivered out of order.
	unconfirmed []*receipt
}

func (r *receipt) getKey() []byte {
	if r.run == nil {
		return []byte{}
	}
	return r.run.key
}

type entry = broker.Entry[*receipt]

// The subquery finds an entry's row if its token still holds the row or its key, and locks the key's lease against a takeover. Its
// LIMIT fixes the join order, so that the cost does not depend on the table's statistics.
const (
	findRowSQL = `LATERAL (
		SELECT ctid FROM sluice_messages WHERE queue = $1 AND key = entry.key AND id = entry.id AND (entry.key = '' OR EXISTS (
			SELECT FROM sluice_key_leases WHERE queue = $1 AND key = entry.key AND token = entry.token FOR UPDATE))
		LIMIT 1
	) AS found
WHERE message.ctid = found.ctid AND (entry.key <> '' OR message.token = entry.token)`

	deleteRowsSQL = `
DELETE FROM sluice_messages AS message
USING unnest($2::bytea[], $3::bigint[], $4::bigint[]) WITH ORDINALITY AS entry (key, id, token, index), ` + findRowSQL + `
RETURNING index`

	// $7 says whether the row keeps its lease, and $8 whether the delay moves its due time. The successors of a failed head have a
	// delay of zero, and need no write.
	updateRowsSQL = `
UPDATE sluice_messages AS message
SET available_at = now() + delay * interval '1 microsecond', failure_count = entry.failure_count,
	token = CASE WHEN $7::boolean THEN message.token END,
	due_at = CASE WHEN $8::boolean THEN now() + delay * interval '1 microsecond' ELSE due_at END
FROM unnest($2::bytea[], $3::bigint[], $4::bigint[], $5::bigint[], $6::integer[])
	WITH ORDINALITY AS entry (key, id, token, delay, failure_count, index), ` + findRowSQL + `
	AND (entry.key = '' OR delay > 0 OR message.failure_count <> entry.failure_count)
RETURNING index`

	findLeaseSQL = `LATERAL (SELECT ctid FROM sluice_key_leases WHERE queue = $1 AND key = entry.key LIMIT 1) AS found
WHERE lease.ctid = found.ctid AND lease.token = entry.token`

	extendLeasesSQL = `
UPDATE sluice_key_leases AS lease SET expires_at = greatest(expires_at, now() + delay * interval '1 microsecond')
FROM unnest($2::bytea[], $3::bigint[], $4::bigint[]) WITH ORDINALITY AS entry (key, token, delay, index), ` + findLeaseSQL + `
RETURNING index`

	deleteLeasesSQL = `DELETE FROM sluice_key_leases AS lease USING unnest($2::bytea[], $3::bigint[]) AS entry (key, token), ` + findLeaseSQL
)

// Acknowledge deletes the rows.
func (d *driver) Acknowledge(ctx context.Context, entries []entry) error {
	return d.commitChanges(ctx, entries, true, func(batch *pgx.Batch, pending []entry) []entry {
		for _, e := range pending {
			if r := e.Receipt; r.run != nil && !r.isUnconfirmed {
				r.isUnconfirmed, r.run.unconfirmed = true, append(r.run.unconfirmed, r)
			}
		}
		var rows []entry
		for i, e := range pending {
			switch owner := e.Receipt.run; {
			case owner == nil:
				rows = append(rows, e)
			case i == 0 || pending[i-1].Receipt.run != owner:
				for _, r := range owner.unconfirmed {
					rows = append(rows, entry{Receipt: r})
				}
			}
		}
		batch.Queue(deleteRowsSQL, d.listRowArguments(rows)...).Query(markOwned(rows))
		return rows
	})
}

// Release makes the rows available after their delays, and counts the failures.
func (d *driver) Release(ctx context.Context, entries []entry) error {
	return d.commitChanges(ctx, entries, true, func(batch *pgx.Batch, pending []entry) []entry {
		d.queueUpdateRows(batch, pending, false, false)
		return pending
	})
}

// Defer makes the rows due after their delays.
func (d *driver) Defer(ctx context.Context, entries []entry) error {
	return d.commitChanges(ctx, entries, true, func(batch *pgx.Batch, pending []entry) []entry {
		d.queueUpdateRows(batch, pending, false, true)
		return pending
	})
}

// Extend extends the leases of the rows without a key, and of the other rows' keys.
func (d *driver) Extend(ctx context.Context, entries []entry) error {
	return d.commitChanges(ctx, entries, false, func(batch *pgx.Batch, pending []entry) []entry {
		var (
			unordered      []entry
			members        [][]*receipt // of each run
			keys           [][]byte
			tokens, delays []int64
		)
		for i, e := range pending {
			owner := e.Receipt.run
			if owner == nil {
				unordered = append(unordered, e)
				continue
			}
			if i == 0 || pending[i-1].Receipt.run != owner {
				members, keys, tokens, delays = append(members, nil), append(keys, owner.key), append(tokens, owner.token), append(delays, 0)
			}
			last := len(members) - 1
			members[last], delays[last] = append(members[last], e.Receipt), max(delays[last], e.Delay.Microseconds())
		}
		if len(unordered) > 0 {
			d.queueUpdateRows(batch, unordered, true, false)
		}
		if len(keys) > 0 {
			batch.Queue(extendLeasesSQL, d.queue, keys, tokens, delays).Query(visitIndexes(func(index int) {
				for _, r := range members[index] {
					r.isOwned = true
				}
			}))
		}
		return pending
	})
}

// commitChanges runs one transaction, and reports the entries whose leases were lost. queueChanges receives the unsettled entries
// in lock order, and returns those that it changes. If isSettlement, they are settled, and the leases of finished runs are deleted.
func (d *driver) commitChanges(ctx context.Context, entries []entry, isSettlement bool, queueChanges func(*pgx.Batch, []entry) []entry) error {
	if err := d.changeLock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer d.changeLock.Release(1)

	pending := slices.DeleteFunc(slices.Clone(entries), func(e entry) bool { return e.Receipt.isSettled })
	if len(pending) == 0 {
		return nil
	}
	slices.SortFunc(pending, func(a, b entry) int {
		x, y := a.Receipt, b.Receipt
		return cmp.Or(bytes.Compare(x.getKey(), y.getKey()), cmp.Compare(x.token, y.token), cmp.Compare(x.id, y.id))
	})
	for _, e := range pending {
		e.Receipt.isOwned = false
	}
	batch := &pgx.Batch{}
	changed := queueChanges(batch, pending)
	if isSettlement {
		d.queueDeleteLeases(batch, listFinishedRuns(changed))
	}
	if err := commitBatch(ctx, d.pool, batch); err != nil {
		return err
	}
	for _, e := range changed {
		r := e.Receipt
		if r.isSettled = isSettlement; isSettlement && r.run != nil {
			r.run.unsettledCount--
			if r.isUnconfirmed {
				r.run.unconfirmed = nil
			}
		}
	}
	for i := range entries {
		if !entries[i].Receipt.isOwned {
			entries[i].Err = broker.ErrLeaseLost
		}
	}
	return nil
}

// listFinishedRuns returns the runs whose unsettled rows are all among entries, where those of one run are adjacent.
func listFinishedRuns(entries []entry) (runs []*run) {
	count := 0
	for i, e := range entries {
		if i > 0 && entries[i-1].Receipt.run != e.Receipt.run {
			count = 0
		}
		if count++; e.Receipt.run != nil && count == e.Receipt.run.unsettledCount {
			runs = append(runs, e.Receipt.run)
		}
	}
	return runs
}

func (d *driver) queueDeleteLeases(batch *pgx.Batch, runs []*run) {
	if len(runs) == 0 {
		return
	}
	keys, tokens := make([][]byte, len(runs)), make([]int64, len(runs))
	for i, finished := range runs {
		keys[i], tokens[i] = finished.key, finished.token
	}
	batch.Queue(deleteLeasesSQL, d.queue, keys, tokens)
}

// queueUpdateRows passes each failure count as a value, not as an increment, so that a repeated call counts a failure once.
func (d *driver) queueUpdateRows(batch *pgx.Batch, entries []entry, keepsLease, movesDueTime bool) {
	delays, failureCounts := make([]int64, len(entries)), make([]int32, len(entries))
	for i, e := range entries {
		delays[i], failureCounts[i] = max(e.Delay, 0).Microseconds(), e.Receipt.failureCount
		if e.Outcome.Status == stream.Failed {
			failureCounts[i]++
		} else if e.Receipt.run != nil && e.Delay < time.Microsecond {
			e.Receipt.isOwned = true // the statement skips it, so it has nothing to lose
		}
	}
	batch.Queue(updateRowsSQL, append(d.listRowArguments(entries), delays, failureCounts, keepsLease, movesDueTime)...).Query(markOwned(entries))
}

// listRowArguments returns the arguments $1 to $4 of deleteRowsSQL and updateRowsSQL.
func (d *driver) listRowArguments(entries []entry) []any {
	keys, ids, tokens := make([][]byte, len(entries)), make([]int64, len(entries)), make([]int64, len(entries))
	for i, e := range entries {
		keys[i], ids[i], tokens[i] = e.Receipt.getKey(), e.Receipt.id, e.Receipt.token
	}
	return []any{d.queue, keys, ids, tokens}
}

func markOwned(entries []entry) func(pgx.Rows) error {
	return visitIndexes(func(index int) { entries[index].Receipt.isOwned = true })
}

// visitIndexes returns a reader of ordinalities, which calls visit with each as an index from 0.
func visitIndexes(visit func(index int)) func(pgx.Rows) error {
	return func(rows pgx.Rows) error {
		var ordinality int64
		_, err := pgx.ForEachRow(rows, []any{&ordinality}, func() error { visit(int(ordinality) - 1); return nil })
		return err
	}
}
