package pgstore

import (
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/sluice/sluice/stages/window/internal/storage"
)

// Each function here adds one step of a transaction to a batch, and nothing if the step has no rows. The rows of a
// statement are passed as one array for each column. Rows are found by lateral subqueries with a LIMIT, which the planner
// cannot turn into a join in the other direction, whatever its statistics say.

func buildColumn[R, C any](rows []R, getCell func(*R) C) pgtype.FlatArray[C] {
	column := make([]C, len(rows))
	for i := range rows {
		column[i] = getCell(&rows[i])
	}
	return column
}

func buildDigestColumn[R any](rows []R, getDigest func(*R) *storage.Digest) pgtype.FlatArray[pgtype.UUID] {
	return buildColumn(rows, func(row *R) pgtype.UUID { return pgtype.UUID{Bytes: *getDigest(row), Valid: true} })
}

// digestScanner scans a uuid into a digest.
type digestScanner storage.Digest

func (d *digestScanner) ScanUUID(value pgtype.UUID) error {
	*d = value.Bytes
	return nil
}

// onEachRow makes query scan each of its rows into targets and then call visit.
func onEachRow(query *pgx.QueuedQuery, targets []any, visit func()) {
	query.Query(func(rows pgx.Rows) error {
		_, err := pgx.ForEachRow(rows, targets, func() error {
			visit()
			return nil
		})
		return err
	})
}

func collectRecords(query *pgx.QueuedQuery, records *[]storage.Record) {
	var r storage.Record
	targets := []any{(*digestScanner)(&r.Series), &r.Start, &r.Serial, (*int16)(&r.Queue), &r.Due, &r.Data, (*locatorScanner)(&r.Locator)}
	onEachRow(query, targets, func() { *records = append(*records, r) })
}

// locatorScanner scans a ctid. A record keeps its ctid while the stage is locked, since no other transaction updates it.
type locatorScanner uint64

func (l *locatorScanner) ScanTID(value pgtype.TID) error {
	*l = locatorScanner(value.BlockNumber)<<16 | locatorScanner(value.OffsetNumber)
	return nil
}

func buildLocatorColumn(records []storage.Record) pgtype.FlatArray[pgtype.TID] {
	return buildColumn(records, func(r *storage.Record) pgtype.TID {
		return pgtype.TID{BlockNumber: uint32(r.Locator >> 16), OffsetNumber: uint16(r.Locator), Valid: true}
	})
}

func queueInsertMembers(batch *pgx.Batch, stage string, members []storage.Member, inserted *[]storage.Digest) {
	if len(members) == 0 {
		return
	}
	rows := `SELECT $1::text, unnest($2::uuid[]), unnest($3::uuid[]), unnest($4::bigint[]), unnest($5::bytea[])`
	arguments := []any{
		stage,
		buildDigestColumn(members, func(m *storage.Member) *storage.Digest { return &m.ID }),
		buildDigestColumn(members, func(m *storage.Member) *storage.Digest { return &m.Series }),
		buildColumn(members, func(m *storage.Member) int64 { return m.Time }),
		buildColumn(members, func(m *storage.Member) []byte { return m.Value }),
	}
	if slices.ContainsFunc(members, func(m storage.Member) bool { return m.FormerID != storage.Digest{} }) {
		rows = `SELECT $1::text, q.id, q.series, q.event_time, q.value
			FROM unnest($2::uuid[], $3::uuid[], $4::bigint[], $5::bytea[], $6::uuid[]) AS q (id, series, event_time, value, former_id)
			WHERE q.event_time IS DISTINCT FROM (SELECT event_time FROM sluice_window_members WHERE id = q.former_id)`
		arguments = append(arguments, buildDigestColumn(members, func(m *storage.Member) *storage.Digest { return &m.FormerID }))
	}
	// One value with all IDs costs both sides less than a row for each.
	query := batch.Queue(`WITH inserted AS (INSERT INTO sluice_window_members (stage, id, series, event_time, value) `+rows+
		` ON CONFLICT (id) DO NOTHING RETURNING id) SELECT string_agg(uuid_send(id), '') FROM inserted`, arguments...)
	var ids []byte
	onEachRow(query, []any{&ids}, func() {
		*inserted = slices.Grow(*inserted, len(members))
		for id := range slices.Chunk(ids, len(storage.Digest{})) {
			*inserted = append(*inserted, storage.Digest(id))
		}
	})
}

// queueLockAndReadState uses an advisory lock, which writes nothing, so an idle stage's polls generate no WAL.
// The state is read by a second statement, whose snapshot includes the commit of the lock's previous holder.
func queueLockAndReadState(batch *pgx.Batch, stage string, snapshot *storage.Snapshot) {
	batch.Queue(`SELECT pg_advisory_xact_lock(hashtextextended($1, 'sluice_window_stages'::regclass::oid::bigint))`, stage)
	query := batch.Queue(`SELECT clock_timestamp(), (SELECT state FROM sluice_window_stages WHERE stage = $1)`, stage)
	var now time.Time
	onEachRow(query, []any{&now, &snapshot.State}, func() { snapshot.Now = now.UnixNano() })
}

func queueWriteState(batch *pgx.Batch, stage string, state []byte) {
	if state != nil {
		batch.Queue(`INSERT INTO sluice_window_stages VALUES ($1, $2) ON CONFLICT (stage) DO UPDATE SET state = excluded.state`,
			stage, state)
	}
}

func queueReadRanges(batch *pgx.Batch, ranges []storage.RecordRange, records *[]storage.Record) {
	if len(ranges) == 0 {
		return
	}
	collectRecords(batch.Queue(`
		SELECT r.* FROM unnest($1::uuid[], $2::bigint[], $3::bigint[], $4::bigint[], $5::bigint[])
			AS q (series, min_start, max_start, max_serial, max_rows),
		LATERAL (
			SELECT series, start, serial, queue, due, data, ctid FROM sluice_window_records
			WHERE series = q.series AND start BETWEEN q.min_start AND q.max_start AND (start, serial) <= (q.max_start, q.max_serial)
			ORDER BY start DESC, serial DESC LIMIT q.max_rows
		) AS r`,
		buildDigestColumn(ranges, func(r *storage.RecordRange) *storage.Digest { return &r.Series }),
		buildColumn(ranges, func(r *storage.RecordRange) int64 { return r.MinStart }),
		buildColumn(ranges, func(r *storage.RecordRange) int64 { return r.MaxStart }),
		buildColumn(ranges, func(r *storage.RecordRange) int64 { return r.MaxSerial }),
		buildColumn(ranges, func(r *storage.RecordRange) int64 { return int64(r.Limit) })), records)
}

// queueScan reads the clock in a subquery, which is evaluated once, so that the bound is an index condition.
func queueScan(batch *pgx.Batch, stage string, scan storage.Scan, records *[]storage.Record) {
	collectRecords(batch.Queue(`
		SELECT series, start, serial, queue, due, data, ctid FROM sluice_window_records
		WHERE stage = $1 AND queue = $2 AND due <= (
			SELECT $3::bigint + CASE WHEN $4::boolean THEN (extract(epoch FROM clock_timestamp()) * 1e9)::bigint ELSE 0 END)
		ORDER BY due LIMIT $5`,
		stage, int16(scan.Queue), scan.MaxDue, scan.IsRelative, scan.Limit), records)
}

func queueInsertRecords(batch *pgx.Batch, stage string, records []storage.Record) {
	if len(records) == 0 {
		return
	}
	batch.Queue(`
		INSERT INTO sluice_window_records (stage, series, start, serial, queue, due, data)
		SELECT $1::text, unnest($2::uuid[]), unnest($3::bigint[]), unnest($4::bigint[]),
			unnest($5::smallint[]), unnest($6::bigint[]), unnest($7::bytea[])`,
		stage,
		buildDigestColumn(records, func(r *storage.Record) *storage.Digest { return &r.Series }),
		buildColumn(records, func(r *storage.Record) int64 { return r.Start }),
		buildColumn(records, func(r *storage.Record) int64 { return r.Serial }),
		buildColumn(records, func(r *storage.Record) int16 { return int16(r.Queue) }),
		buildColumn(records, func(r *storage.Record) int64 { return r.Due }),
		buildColumn(records, func(r *storage.Record) []byte { return r.Data }))
}

func queueUpdateRecords(batch *pgx.Batch, records []storage.Record) {
	if len(records) == 0 {
		return
	}
	batch.Queue(`
		UPDATE sluice_window_records AS r SET queue = q.queue, due = q.due, data = q.data
		FROM (SELECT unnest($1::tid[]), unnest($2::smallint[]), unnest($3::bigint[]), unnest($4::bytea[])) AS q (locator, queue, due, data)
		WHERE r.ctid = q.locator`,
		buildLocatorColumn(records),
		buildColumn(records, func(r *storage.Record) int16 { return int16(r.Queue) }),
		buildColumn(records, func(r *storage.Record) int64 { return r.Due }),
		buildColumn(records, func(r *storage.Record) []byte { return r.Data }))
}

func queueDeleteRecords(batch *pgx.Batch, records []storage.Record) {
	if len(records) > 0 {
		batch.Queue(`DELETE FROM sluice_window_records WHERE ctid = ANY ($1::tid[])`, buildLocatorColumn(records))
	}
}

func buildMemberRangeColumns(ranges []storage.MemberRange) []any {
	return []any{
		buildDigestColumn(ranges, func(r *storage.MemberRange) *storage.Digest { return &r.Series }),
		buildColumn(ranges, func(r *storage.MemberRange) int64 { return r.MinTime }),
		buildColumn(ranges, func(r *storage.MemberRange) int64 { return r.MaxTime }),
	}
}

func queueDeleteMembers(batch *pgx.Batch, ranges []storage.MemberRange, limit int, deletedCount *int) {
	if len(ranges) == 0 {
		return
	}
	batch.Queue(`
		DELETE FROM sluice_window_members WHERE ctid = ANY (ARRAY(
			SELECT m.ctid FROM unnest($1::uuid[], $2::bigint[], $3::bigint[], $4::uuid[]) AS q (series, min_time, max_time, end_id),
			LATERAL (
				SELECT ctid FROM sluice_window_members
				WHERE series = q.series AND event_time BETWEEN q.min_time AND q.max_time
					AND (id < q.end_id OR q.end_id = '00000000-0000-0000-0000-000000000000')
				ORDER BY event_time LIMIT $5
			) AS m LIMIT $5))`,
		append(buildMemberRangeColumns(ranges), buildDigestColumn(ranges, func(r *storage.MemberRange) *storage.Digest { return &r.EndID }), limit)...,
	).Exec(func(tag pgconn.CommandTag) error {
		*deletedCount = int(tag.RowsAffected())
		return nil
	})
}

// queueReadMembers has no outer ORDER BY, which would read a whole range before the limit applies. The only plan for
// a lateral subquery with a LIMIT is a nested loop, and that keeps the order of the ranges and of each range's rows.
func queueReadMembers(batch *pgx.Batch, ranges []storage.MemberRange, limit int, visit func(int, storage.Member)) {
	minIDs := buildDigestColumn(ranges, func(r *storage.MemberRange) *storage.Digest { return &r.MinID })
	query := batch.Queue(`
		SELECT q.ordinal, m.* FROM unnest($1::uuid[], $2::bigint[], $3::bigint[], $4::uuid[])
			WITH ORDINALITY AS q (series, min_time, max_time, min_id, ordinal),
		LATERAL (
			SELECT id, event_time, value FROM sluice_window_members
			WHERE series = q.series AND (event_time, id) >= (q.min_time, q.min_id) AND event_time <= q.max_time
			ORDER BY event_time, id LIMIT $5
		) AS m LIMIT $5`,
		append(buildMemberRangeColumns(ranges), minIDs, limit)...)
	var ordinal int64
	var member storage.Member
	onEachRow(query, []any{&ordinal, (*digestScanner)(&member.ID), &member.Time, &member.Value}, func() {
		member.Series = ranges[ordinal-1].Series
		visit(int(ordinal-1), member)
	})
}
