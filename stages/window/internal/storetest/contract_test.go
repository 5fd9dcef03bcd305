package storetest

import (
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"testing"

	"github.com/matryer/is"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/stages/window/internal/storage"
)

func runTransaction(t *testing.T, store storage.Store, stage string, request storage.Request, changes storage.Changes) (snapshot storage.Snapshot, deletedMemberCount int) {
	t.Helper()
	deletedMemberCount, err := store.Transact(t.Context(), stage, request, func(read storage.Snapshot) (storage.Changes, error) {
		snapshot = read
		return changes, nil
	})
	is.New(t).NoErr(err)
	return snapshot, deletedMemberCount
}

func listSerials(records []storage.Record) []int64 {
	serials := []int64{}
	for _, record := range records {
		serials = append(serials, record.Serial)
	}
	return serials
}

func TestRangesAndScansSelectRecords(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		var records []storage.Record
		for serial := int64(1); serial <= 5; serial++ {
			id := storage.RecordID{Series: storage.Digest{1}, Start: serial * 10, Serial: serial}
			records = append(records, storage.Record{RecordID: id, Queue: 1, Due: -serial, Data: []byte{0, 0xff}})
		}
		runTransaction(t, store, "a", storage.Request{}, storage.Changes{Insert: records})
		_, err := store.Transact(t.Context(), "a", storage.Request{Scans: []storage.Scan{{Queue: 1, Limit: 9}}}, func(read storage.Snapshot) (storage.Changes, error) {
			records[1].Queue, read.Scanned[3].Queue = 2, 2
			return storage.Changes{Update: read.Scanned[3:4], Delete: read.Scanned[:1]}, nil
		})
		is.NoErr(err)

		request := storage.Request{
			Ranges: []storage.RecordRange{
				{Series: storage.Digest{1}, MinStart: math.MinInt64, MaxStart: 30, MaxSerial: 3, Limit: 2},
				{Series: storage.Digest{1}, MinStart: 40, MaxStart: 99, Limit: 9},
				{Series: storage.Digest{1}, MinStart: 10, MaxStart: 10, Limit: 9},
				{Series: storage.Digest{2}, MaxStart: 99, Limit: 9},
			},
			Scans: []storage.Scan{{Queue: 2, IsRelative: true, Limit: 9}, {Queue: 1, MaxDue: -3, Limit: 9}, {Queue: 1, Limit: 1}, {Queue: 1}},
		}
		snapshot, _ := runTransaction(t, store, "a", request, storage.Changes{})
		is.Equal(slices.Sorted(slices.Values(listSerials(snapshot.Records))), []int64{2, 3, 4})
		is.Equal(listSerials(snapshot.Scanned), []int64{2, 4, 3, 4})
		snapshot.Scanned[0].Locator = 0
		is.Equal(snapshot.Scanned[0], records[1])

		snapshot, _ = runTransaction(t, store, "b", storage.Request{Scans: request.Scans}, storage.Changes{})
		is.Equal(len(snapshot.Scanned), 0) // queues belong to a stage
	})
}

func TestMembersAreDeduplicatedReadInOrderAndDeletedUpToALimit(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		series := storage.Digest{9}
		var members []storage.Member
		for i, eventTime := range []int64{30, 20, 20, 10, 40} {
			members = append(members, storage.Member{ID: storage.Digest{byte(i)}, Series: series, Time: eventTime, Value: []byte{'a' + byte(i)}})
		}
		runTransaction(t, store, "a", storage.Request{Members: members[:4]}, storage.Changes{})
		snapshot, _ := runTransaction(t, store, "a", storage.Request{Members: members}, storage.Changes{})
		is.Equal(snapshot.Inserted, []storage.Digest{{4}})

		readValues := func(limit int, ranges ...storage.MemberRange) (values string) {
			is.NoErr(store.ReadMembers(t.Context(), ranges, limit, func(rangeIndex int, member storage.Member) {
				values += strconv.Itoa(rangeIndex) + string(member.Value)
			}))
			return values
		}
		all := storage.MemberRange{Series: series, MaxTime: 40}
		is.Equal(readValues(9, all), "0d0b0c0a0e")
		is.Equal(readValues(4, storage.MemberRange{Series: series, MinTime: 20, MinID: storage.Digest{2}, MaxTime: 30}, all), "0c0a1d1b")

		deletion := storage.Changes{DeleteMembers: []storage.MemberRange{{Series: series, MinTime: 20, MaxTime: 30}}, MaxDeletedMembers: 2}
		for _, expectedCount := range []int{2, 1, 0} {
			_, deletedCount := runTransaction(t, store, "a", storage.Request{}, deletion)
			is.Equal(deletedCount, expectedCount)
		}
		is.Equal(readValues(9, all), "0d0e")

		all.EndID = storage.Digest{4}
		runTransaction(t, store, "a", storage.Request{}, storage.Changes{InsertMembers: members[:1], DeleteMembers: []storage.MemberRange{all}, MaxDeletedMembers: 9})
		is.Equal(readValues(9, all), "0e")
	})
}

func TestAFormerIDMatchesOnlyAMemberWithTheSameTime(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		former := storage.Member{ID: storage.Digest{1}, Time: 10}
		runTransaction(t, store, "a", storage.Request{Members: []storage.Member{former}}, storage.Changes{})
		snapshot, _ := runTransaction(t, store, "a", storage.Request{Members: []storage.Member{
			{ID: storage.Digest{2}, FormerID: former.ID, Time: 10}, {ID: storage.Digest{3}, FormerID: former.ID, Time: 11}, {ID: storage.Digest{4}, Time: 10},
		}}, storage.Changes{})
		is.Equal(snapshot.Inserted, []storage.Digest{{3}, {4}})
	})
}

func TestAFailedPlanChangesNothing(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		request, errPlan := storage.Request{Members: []storage.Member{{ID: storage.Digest{1}}}}, errors.New("plan failed")
		_, err := store.Transact(t.Context(), "a", request, func(storage.Snapshot) (storage.Changes, error) {
			return storage.Changes{State: []byte("x")}, errPlan
		})
		is.True(errors.Is(err, errPlan))
		snapshot, _ := runTransaction(t, store, "a", request, storage.Changes{})
		is.Equal(len(snapshot.Inserted), 1)
		is.Equal(len(snapshot.State), 0)
	})
}

func TestACanceledContextFailsTheCall(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := store.Transact(ctx, "a", storage.Request{}, nil)
		is.True(errors.Is(err, context.Canceled))
		is.True(errors.Is(store.ReadMembers(ctx, nil, 1, nil), context.Canceled))
	})
}

func TestConcurrentTransactionsAreSerializableWithoutDeadlock(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		const workerCount, roundCount, memberCount = 4, 20, 50
		var group errgroup.Group
		for range workerCount {
			group.Go(func() error {
				for round := range roundCount {
					var request storage.Request
					for i := range memberCount {
						request.Members = append(request.Members, storage.Member{ID: storage.Digest{byte(round), byte(i)}})
					}
					// The state grows by a byte for the transaction, and by one for each member that it inserted.
					_, err := store.Transact(t.Context(), "a", request, func(snapshot storage.Snapshot) (storage.Changes, error) {
						return storage.Changes{State: make([]byte, len(snapshot.State)+1+len(snapshot.Inserted))}, nil
					})
					if err != nil {
						return err
					}
				}
				return nil
			})
		}
		is.NoErr(group.Wait())
		snapshot, _ := runTransaction(t, store, "a", storage.Request{}, storage.Changes{})
		is.Equal(len(snapshot.State), roundCount*(workerCount+memberCount))
	})
}
