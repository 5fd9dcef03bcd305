package storetest

import (
	"context"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stages/window/internal/durable"
	"github.com/sluice/sluice/stages/window/internal/storage"
)

// countingStore counts the ranges of records that are read, the records that are updated, and the members that exist.
type countingStore struct {
	storage.Store
	rangeCount, updateCount, memberCount int
}

func (s *countingStore) Transact(ctx context.Context, stage string, request storage.Request, plan storage.PlanFunc) (int, error) {
	deletedCount, err := s.Store.Transact(ctx, stage, request, func(snapshot storage.Snapshot) (storage.Changes, error) {
		changes, err := plan(snapshot)
		s.rangeCount, s.updateCount = s.rangeCount+len(request.Ranges), s.updateCount+len(changes.Update)
		s.memberCount += len(snapshot.Inserted) + len(changes.InsertMembers)
		return changes, err
	})
	s.memberCount -= deletedCount
	return deletedCount, err
}

// writeWindows creates the tumbling windows of the first windowCount minutes, each with its index as its one member.
func writeWindows(r replica, windowCount int) {
	for i := range windowCount {
		r.writeEvents(newEvent(fmt.Sprint(i), 60*i))
	}
}

func TestAWindowThatIsCompletedInTimeIsUpdatedOnce(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		counts := &countingStore{Store: store}
		r := newReplica(t, counts, tumblingSpec)
		writeWindows(r, 20)
		counts.rangeCount = 0
		claims := r.claimAll()
		is.Equal(r.updateClaims(durable.Complete, 0, claims[9:]...).PendingCount, int64(9))
		is.Equal(r.updateClaims(durable.Complete, 0, claims[:9]...).PendingCount, int64(0))
		is.Equal(*counts, countingStore{Store: store, updateCount: 20, memberCount: 20})
		is.Equal(r.updateClaims(durable.Complete, 0, claims...).PendingCount, int64(0)) // as when a response was lost
	})
}

func TestOnlyTheUnfinishedWindowsOfAnExpiredLeaseAreClaimedAgain(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		counts := &countingStore{Store: store}
		crashed, survivor := newReplica(t, counts, tumblingSpec), newReplica(t, counts, tumblingSpec)
		writeWindows(crashed, 5)
		claims := crashed.claimAll()
		crashed.updateClaims(durable.Complete, 0, claims[0])
		crashed.updateClaims(durable.Extend, 24*time.Hour, claims[1])
		survivor.writeEvents(newEvent("late", 120))
		is.Equal(survivor.emitAll(), []string{})

		store.advanceClock(2 * maxRetention)
		is.Equal(survivor.purgeAll(), 1)
		is.Equal(survivor.emitAll(), []string{"2,late", "3", "4"})
		response := crashed.updateClaims(durable.Complete, 0, claims[1:]...)
		is.Equal(response.Lost, claims[2:])
		is.Equal(response.PendingCount, int64(0))

		store.advanceClock(maxRetention)
		is.Equal(survivor.purgeAll(), 4)
		is.Equal(counts.memberCount, 0)
	})
}

func TestRetentionRunsFromACompletionAfterTheLeaseHasExpired(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		r := newReplica(t, store, tumblingSpec)
		writeWindows(r, 1)
		claims := r.claimAll()
		store.advanceClock(2 * retention)
		is.Equal(r.updateClaims(durable.Complete, 0, claims...).PendingCount, int64(0))
		is.Equal(r.purgeAll(), 0)
	})
}

func TestTheLeasesOfManyExchangesAllExpire(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		const windowCount = 40
		r := newReplica(t, store, tumblingSpec)
		writeWindows(r, windowCount)
		for range windowCount {
			is.Equal(len(r.runExchange(durable.ExchangeRequest{MaxClaims: 1}).Claims), 1)
		}
		store.advanceClock(durable.LeaseDuration)
		is.Equal(len(r.runExchange(durable.ExchangeRequest{MaxClaims: math.MaxInt32}).Claims), windowCount)
	})
}
