package storetest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stages/window/internal/durable"
	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stages/window/internal/windowtest"
)

func TestADuplicateChangesNothingEvenWithAnotherTimestamp(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		r := newReplica(t, store, tumblingSpec)
		is.Equal(r.writeEvents(newEvent("a", 1), newEvent("b", 2), newEvent("a", 1)), 1)
		is.Equal(r.emitAll(), []string{"a,b"})
		is.Equal(r.writeEvents(newEvent("a", 1), newEvent("b", 200)), 2)
		is.Equal(r.emitAll(), []string{})
	})
}

func TestCompletingARevisionLeavesTheNextDue(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		r := newReplica(t, store, tumblingSpec)
		r.writeEvents(newEvent("a", 1))
		first := r.claimAll()
		r.writeEvents(newEvent("b", 2))
		is.Equal(len(r.claimAll()), 0) // the window is still leased
		is.Equal(r.updateClaims(durable.Complete, 0, first...).PendingCount, int64(1))
		second := r.claimAll()
		is.Equal(r.describeClaims(second), []string{"a,b"})
		is.True(second[0].Revision > first[0].Revision)
		is.Equal(r.updateClaims(durable.Complete, 0, second...).PendingCount, int64(0))
	})
}

func TestALeaseExpiresUnlessItIsExtended(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		r := newReplica(t, store, tumblingSpec)
		r.writeEvents(newEvent("a", 1))
		first := r.claimAll()
		store.advanceClock(2 * durable.LeaseDuration)
		response := r.runExchange(durable.ExchangeRequest{Updates: []durable.Update{{Claim: first[0]}}, MaxClaims: 1, ActiveInputs: 1})
		is.Equal(len(response.Lost)+len(response.Claims)+len(r.claimAll()), 0) // an expired lease that nobody took is extended

		store.advanceClock(2 * durable.LeaseDuration)
		second := r.claimAll()
		is.Equal(second[0].Attempt, 2)
		is.Equal(r.FormatID(second[0]), r.FormatID(first[0]))
		is.Equal(r.updateClaims(durable.Extend, 0, first...).Lost, first)
		is.Equal(r.updateClaims(durable.Complete, 0, first...).PendingCount, int64(1)) // the former holder cannot complete it
	})
}

func TestARetryWaitsAndCountsButAReleaseDoesNeither(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		r := newReplica(t, store, tumblingSpec)
		r.writeEvents(newEvent("a", 1))
		r.updateClaims(durable.Release, 0, r.claimAll()...)
		claims := r.claimAll()
		is.Equal(claims[0].Attempt, 1)
		r.updateClaims(durable.Retry, time.Hour, claims...)
		is.Equal(len(r.claimAll()), 0)
		store.advanceClock(time.Hour)
		is.Equal(r.claimAll()[0].Attempt, 2)
	})
}

func TestAReplacedSessionIsRetractedOnlyIfItWasClaimed(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		r := newReplica(t, store, sessionSpec)
		r.writeEvents(newEvent("a", 0))
		r.writeEvents(newEvent("b", 2), newEvent("d", 20))
		is.Equal(r.emitAll(), []string{"a,b", "d"})
		r.writeEvents(newEvent("c", 11))
		claims := r.claimAll()
		is.Equal(r.describeClaims(claims), []string{"a,b,c,d", "retraction", "retraction"})
		is.True(claims[2].Revision > max(claims[0].Revision, claims[1].Revision))
		r.updateClaims(durable.Complete, 0, claims...)
		r.writeEvents(newEvent("e", 5))
		is.Equal(r.emitAll(), []string{"a,b,c,d,e"}) // the bounds are the same
	})
}

func TestALatePartnerRetractsTheUnmatchedResult(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		r := newReplica(t, store, joinSpec)
		r.writeEvents(newEvent("L1", 0), newEvent("R1", 11))
		is.Equal(r.emitAll(), []string{"+R1", "L1+"})
		r.writeEvents(newEvent("R2", 10))
		is.Equal(r.emitAll(), []string{"L1+ retraction", "L1+R2"})
		r.writeEvents(newEvent("R3", -10))
		is.Equal(r.emitAll(), []string{"L1+R3"})
	})
}

func TestAJoinRejectsAWriteWithTooManyPairsAndStoresNothing(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		r := newReplica(t, store, joinSpec)
		var events []windowtest.Event
		for i := range 150 {
			events = append(events, newEvent(fmt.Sprint("L", i), 0), newEvent(fmt.Sprint("R", i), 0))
		}
		_, err := r.Write(t.Context(), r.encodeEvents(events))
		is.True(errors.Is(err, durable.ErrTooManyPartners))
		is.Equal(r.writeEvents(events[:2]...), 0)
	})
}

func TestKeysAndValuesAreArbitraryBytes(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		r := newReplica(t, store, sessionSpec)
		incompressible := make([]byte, 1<<20)
		_, _ = rand.Read(incompressible)
		expected := map[string]string{}
		for _, key := range []string{"", "\x00", "a\x00b", "\xff\xfe", "'); DROP TABLE sluice_window_records; --", string(incompressible)} {
			r.writeEvents(windowtest.Event{ID: key, Key: key, Time: baseTime})
			expected[key] = key
		}
		actual := windowtest.Rows{}
		for _, claim := range r.claimAll() {
			actual[string(claim.Key)] = r.readVersion(claim).Value
		}
		is.True(actual.Compare(expected) == nil)
	})
}

func TestStagesShareAStoreButNotTheirState(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		first, second := newReplica(t, store, tumblingSpec), newReplica(t, store, sessionSpec)
		first.writeEvents(newEvent("a", 1))
		_, err := second.Write(t.Context(), second.encodeEvents([]windowtest.Event{newEvent("b", 2)}))
		is.True(errors.Is(err, durable.ErrIncompatibleState)) // the name is the same, and the spec is not

		second.Name = "other"
		second.writeEvents(newEvent("a", 1), newEvent("b", 2))
		is.Equal(first.emitAll(), []string{"a"})
		is.Equal(second.emitAll(), []string{"a,b"})
	})
}

func TestAnIdleReplicaClosesNothingWhileAnotherWritesABacklog(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		busy, idle := newReplica(t, store, tumblingSpec), newReplica(t, store, tumblingSpec)
		request := durable.ExchangeRequest{MaxClaims: 10, IsClosing: true}
		busy.writeEvents(newEvent("a", 1), newEvent("b", 61))
		store.advanceClock(eventtime.SampleInterval)
		is.Equal(len(idle.runExchange(request).Claims), 0)

		busy.writeEvents(newEvent("c", 62))
		store.advanceClock(eventtime.SampleInterval)
		is.Equal(idle.describeClaims(idle.runExchange(request).Claims), []string{"a"})

		store.advanceClock(eventtime.IdleTimeout)
		is.Equal(idle.describeClaims(idle.runExchange(request).Claims), []string{"b,c"})
	})
}

func createLargeWindow(r replica, memberCount int) {
	var events []windowtest.Event
	for i := range memberCount {
		events = append(events, newEvent(fmt.Sprint("e", i), i%2))
	}
	r.writeEvents(events...)
}

func TestALargeWindowIsReadAndPurgedInPages(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		const memberCount = 20_500
		r := newReplica(t, store, tumblingSpec)
		createLargeWindow(r, memberCount)
		is.Equal(strings.Count(r.emitAll()[0], "e"), memberCount)

		store.advanceClock(retention)
		purgedCount, hasMore, err := r.Purge(t.Context())
		is.NoErr(err)
		is.True(purgedCount == 0 && hasMore)
		r.writeEvents(newEvent("x", 3))
		is.Equal(r.purgeAll(), 0)
		description := r.emitAll()[0]
		is.Equal(strings.Count(description, "e"), 500)
		is.True(strings.HasSuffix(description, "x partial")) // an input during a purge
	})
}
