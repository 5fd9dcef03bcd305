package pgstore_test

import (
	"strings"
	"testing"

	"github.com/matryer/is"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/pgtest"
	"github.com/sluice/sluice/stages/window/internal/storage"
	"github.com/sluice/sluice/stages/window/pgstore"
)

func TestReplicasCreateTheTablesConcurrently(t *testing.T) {
	databaseURL := pgtest.CreateSchema(t)
	var group errgroup.Group
	for range 8 {
		pool := pgtest.OpenPool(t, databaseURL)
		group.Go(func() error {
			_, err := pgstore.New(t.Context(), pool)
			return err
		})
	}
	is.New(t).NoErr(group.Wait())
}

func TestNewRejectsAnotherSchemaVersion(t *testing.T) {
	is := is.New(t)
	pool := pgtest.OpenPool(t, pgtest.CreateSchema(t))
	_, err := pgstore.New(t.Context(), pool)
	is.NoErr(err)
	_, err = pool.Exec(t.Context(), "UPDATE sluice_window_schema SET version = 2")
	is.NoErr(err)
	_, err = pgstore.New(t.Context(), pool)
	is.True(err != nil && strings.Contains(err.Error(), "schema version 2"))
	is.Equal(pool.Stat().AcquiredConns(), int32(0))
}

// A statement's plan is cached at its first use, perhaps while the statistics say that the tables are empty.
func TestPlansMadeForEmptyTablesReadOnlyTheRowsTheyNeed(t *testing.T) {
	const windowCount = 1000
	is, ctx := is.New(t), t.Context()
	pool := pgtest.OpenPool(t, pgtest.CreateSchema(t)+"&pool_max_conns=1")
	store, err := pgstore.New(ctx, pool)
	is.NoErr(err)
	_, err = pool.Exec(ctx, "VACUUM ANALYZE sluice_window_members, sluice_window_records")
	is.NoErr(err)
	runEveryStatement := func(from, to int, keepsRows bool) {
		var request storage.Request
		var insertion, deletion storage.Changes
		for i := from; i < to; i++ {
			id := storage.RecordID{Series: storage.Digest{byte(i >> 8), byte(i)}, Serial: int64(i + 1)}
			request.Members = append(request.Members, storage.Member{ID: id.Series, Series: id.Series, FormerID: storage.Digest{15: 1}})
			request.Ranges = append(request.Ranges, storage.RecordRange{Series: id.Series, MaxSerial: id.Serial, Limit: 1})
			insertion.Insert = append(insertion.Insert, storage.Record{RecordID: id, Data: []byte{}})
			deletion.DeleteMembers = append(deletion.DeleteMembers, storage.MemberRange{Series: id.Series})
		}
		request.Scans, deletion.MaxDeletedMembers = []storage.Scan{{Limit: 1}}, windowCount
		_, err := store.Transact(ctx, "a", request, func(snapshot storage.Snapshot) (storage.Changes, error) {
			if len(snapshot.Records) > 0 {
				return storage.Changes{Update: snapshot.Records}, nil
			}
			return insertion, nil
		})
		is.NoErr(err)
		is.NoErr(store.ReadMembers(ctx, deletion.DeleteMembers, windowCount, func(int, storage.Member) {}))
		if !keepsRows {
			_, err = store.Transact(ctx, "a", request, func(snapshot storage.Snapshot) (storage.Changes, error) {
				deletion.Delete = snapshot.Records
				return deletion, nil
			})
			is.NoErr(err)
		}
	}
	runEveryStatement(0, 1, true)
	runEveryStatement(0, 1, false)
	runEveryStatement(0, windowCount, true)
	runEveryStatement(0, windowCount, false)

	var readCount int
	_, err = pool.Exec(ctx, "SELECT pg_stat_force_next_flush()")
	is.NoErr(err)
	is.NoErr(pool.QueryRow(ctx, "SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0))::bigint FROM pg_stat_user_tables WHERE schemaname = current_schema()").Scan(&readCount))
	is.True(readCount > windowCount && readCount < 20*windowCount)
}

func TestNewRejectsANilPool(t *testing.T) {
	_, err := pgstore.New(t.Context(), nil)
	is.New(t).True(err != nil)
}
