package storetest

import (
	"bytes"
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
		response := r.runExchange(durable.ExchangeRequest{Updates: []durable.Update{{Claim: first[0], Delay: durable.LeaseDuration}}, MaxClaims: 1})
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
		for _, key := range []string{"", "\x00", "a\x00b", "\xff\xfe", "'); DROP TABLE sluice_window_records; --", string(bytes.ReplaceAll(incompressible, []byte(","), nil))} {
			r.writeEvents(windowtest.Event{ID: key, Key: key, Time: baseTime})
			expected[key] = key
		}
		actual := windowtest.Rows{}
		for _, claim := range r.claimAll() {
			actual[string(claim.Key)] = r.readVersions(claim)[0].Value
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

func TestTheWatermarkIsTheMinimumOverTheReplicasThatHaveNotExpired(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		behind, ahead, idle := newReplica(t, store, tumblingSpec), newReplica(t, store, tumblingSpec), newReplica(t, store, tumblingSpec)
		claimClosed := func() []string {
			return idle.describeClaims(idle.runExchange(durable.ExchangeRequest{MaxClaims: 10, IsClosing: true}).Claims)
		}
		behind.watermark.Store(eventtime.Unknown)
		ahead.watermark.Store(newEvent("c", 121).Time.UnixNano())
		behind.writeEvents(newEvent("a", 1), newEvent("b", 61))
		ahead.writeEvents(newEvent("c", 121))
		is.Equal(claimClosed(), []string{})

		behind.watermark.Store(newEvent("b", 61).Time.UnixNano())
		behind.runExchange(durable.ExchangeRequest{})
		is.Equal(claimClosed(), []string{"a"})

		store.advanceClock(durable.LeaseDuration)
		ahead.runExchange(durable.ExchangeRequest{})
		is.Equal(claimClosed(), []string{"a", "b"}) // the lease of the first has expired too

		ahead.watermark.Store(eventtime.Idle)
		ahead.runExchange(durable.ExchangeRequest{})
		is.Equal(claimClosed(), []string{"c"})
	})
}

func TestAnEarlyResultLeavesItsWindowOpen(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		r := newReplica(t, store, sessionSpec)
		r.EarlyInterval = time.Hour
		r.watermark.Store(eventtime.Unknown)
		emitAfter := func(duration time.Duration) []string {
			store.advanceClock(duration)
			_, err := r.FireTimers(t.Context())
			is.NoErr(err)
			claims := r.runExchange(durable.ExchangeRequest{MaxClaims: 10, IsClosing: true}).Claims
			defer r.updateClaims(durable.Complete, 0, claims...)
			return r.describeClaims(claims)
		}
		r.writeEvents(newEvent("b", 5))
		is.Equal(emitAfter(time.Minute), []string{})
		r.writeEvents(newEvent("a", 0))
		is.Equal(emitAfter(time.Hour), []string{"a,b early"})
		is.Equal(emitAfter(time.Hour), []string{}) // it has not changed
		r.writeEvents(newEvent("c", 9))
		is.Equal(emitAfter(time.Hour), []string{"a,b,c early", "retraction"})
		is.Equal(r.emitAll(), []string{"a,b,c"})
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

		store.advanceClock(maxRetention)
		purgedCount, hasMore, err := r.Purge(t.Context())
		is.NoErr(err)
		is.True(purgedCount == 0 && hasMore)
		r.writeEvents(newEvent("x", 3))
		is.Equal(r.purgeAll(), 0)
		is.Equal(r.emitAll(), []string{"x partial"}) // the write has finished the purge
	})
}
