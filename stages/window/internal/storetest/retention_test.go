package storetest

import (
	"slices"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stages/window/internal/durable"
	"github.com/sluice/sluice/stages/window/internal/eventtime"
)

func TestRetentionRunsFromTheLastResultAndSparesPendingWindows(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		r := newReplica(t, store, tumblingSpec)
		r.writeEvents(newEvent("a", 1))
		store.advanceClock(2 * retention)
		is.Equal(r.purgeAll(), 0) // open
		r.updateClaims(durable.Retry, 0, r.claimAll()...)
		store.advanceClock(2 * retention)
		is.Equal(r.purgeAll(), 0) // due
		is.Equal(r.emitAll(), []string{"a"})

		store.advanceClock(retention - 5*time.Second)
		is.Equal(r.purgeAll(), 0)
		r.writeEvents(newEvent("b", 2))
		is.Equal(r.emitAll(), []string{"a,b"})
		store.advanceClock(retention - 5*time.Second)
		is.Equal(r.purgeAll(), 0)
		store.advanceClock(5*time.Second + durable.LeaseDuration)
		is.Equal(r.purgeAll(), 1)
	})
}

func TestAnInputOfAPurgedWindowGivesAPartialResult(t *testing.T) {
	for _, test := range []struct {
		spec     eventtime.Spec
		expected []string
	}{
		{tumblingSpec, []string{"L1 partial", "L2", "L3"}},
		{sessionSpec, []string{"L1 partial", "L2", "L3"}},
		{joinSpec, []string{"L1+ partial", "L2+", "L3+"}},
	} {
		t.Run(string(test.spec.Kind), func(t *testing.T) {
			runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
				r := newReplica(t, store, test.spec)
				r.writeEvents(newEvent("L1", 1), newEvent("R1", 2))
				first := r.claimAll()
				r.updateClaims(durable.Complete, 0, first...)
				store.advanceClock(maxRetention)
				is.True(r.purgeAll() > 0)

				is.Equal(r.writeEvents(newEvent("L1", 1), newEvent("L2", 600), newEvent("L3", -600)), 0) // the member is gone too
				claims := r.claimAll()
				is.Equal(r.describeClaims(claims), test.expected)
				for _, claim := range claims {
					is.True(claim.Revision > first[0].Revision)
				}
			})
		})
	}
}

func TestASessionThatGrowsIntoAPurgedOneIsPartial(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		r := newReplica(t, store, sessionSpec)
		r.writeEvents(newEvent("a", 0))
		r.emitAll()
		store.advanceClock(maxRetention)
		r.writeEvents(newEvent("c", 15))
		is.Equal(r.purgeAll(), 1)
		r.writeEvents(newEvent("b", 8))
		is.Equal(r.emitAll(), []string{"b,c partial"})
	})
}

func TestPurgingASlidingWindowKeepsTheMembersOfRetainedOnes(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		r := newReplica(t, store, slidingSpec)
		r.writeEvents(newEvent("a", 5))
		claims := r.claimAll()
		r.updateClaims(durable.Complete, 0, claims[0], claims[2])
		store.advanceClock(maxRetention)
		is.Equal(r.purgeAll(), 2)
		is.Equal(r.emitAll(), []string{"a"})
		is.Equal(r.writeEvents(newEvent("a", 5)), 1)

		store.advanceClock(maxRetention)
		is.Equal(r.purgeAll(), 1)
		is.Equal(r.writeEvents(newEvent("a", 5)), 0)
	})
}

func TestADuePairOutlivesItsInputs(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		r := newReplica(t, store, joinSpec)
		r.writeEvents(newEvent("L1", 1), newEvent("R1", 2))
		store.advanceClock(maxRetention)
		is.Equal(r.purgeAll(), 2)
		is.Equal(r.emitAll(), []string{"L1+R1"})
	})
}

func TestThePartsOfAWindowHaveNoMemberInCommon(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
		r := newReplica(t, store, slidingSpec)
		r.writeEvents(newEvent("a", 5))
		parts := map[int64]bool{}
		for _, id := range []string{"b", "c"} {
			claims := r.claimAll()
			r.updateClaims(durable.Complete, 0, claims[0]) // the other two windows keep their members
			store.advanceClock(maxRetention)
			is.Equal(r.purgeAll(), 1)
			r.writeEvents(newEvent(id, 5))
			claims = slices.DeleteFunc(r.claimAll(), func(claim *durable.Claim) bool { return claim.Part == 0 })
			is.Equal(r.describeClaims(claims), []string{id + " partial"})
			parts[claims[0].Part] = true
			r.updateClaims(durable.Release, 0, claims...)
		}
		is.Equal(len(parts), 2)
	})
}
