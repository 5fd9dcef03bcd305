package storetest

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stages/window/internal/durable"
	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stages/window/internal/windowtest"
)

var seedCount = flag.Int("seeds", 3, "the number of random histories for each kind of window")

func computeExpectedRows(spec eventtime.Spec, events []windowtest.Event) windowtest.Rows {
	size := time.Duration(spec.Size)
	switch spec.Kind {
	case eventtime.Join:
		return windowtest.ComputeJoin(events, size)
	case eventtime.Session:
		return windowtest.FormatWindows(windowtest.GroupSessions(events, size), windowtest.FormatMembers)
	}
	return windowtest.FormatWindows(windowtest.GroupFixed(events, size, time.Duration(spec.Slide)), windowtest.FormatMembers)
}

// Each history interleaves writes, duplicates, claims, failures, expired leases and stale writes to the sink.
func TestRandomHistoriesEndWithTheReferenceRows(t *testing.T) {
	unevenSpec := eventtime.Spec{Kind: eventtime.Fixed, Size: int64(50 * time.Second), Slide: int64(20 * time.Second)}
	for _, spec := range []eventtime.Spec{tumblingSpec, unevenSpec, sessionSpec, joinSpec} {
		t.Run(spec.String(), func(t *testing.T) {
			runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
				for seed := range *seedCount {
					r := newReplica(t, store, spec)
					r.Name = fmt.Sprint("seed-", seed)
					random := rand.New(rand.NewPCG(uint64(seed), 0))
					events := windowtest.GenerateEvents(random, 200, 3, baseTime, 10*time.Minute)
					table := runRandomHistory(r, store, random, events)
					if err := table.GetRows().Compare(computeExpectedRows(spec, events)); err != nil {
						t.Fatalf("seed %d: %v", seed, err)
					}
					is.Equal(table.GetRetractionCount() > 0, spec.Kind != eventtime.Fixed)
				}
			})
		})
	}
}

func runRandomHistory(r replica, store *testStore, random *rand.Rand, events []windowtest.Event) *windowtest.Table {
	var table windowtest.Table
	var held []*durable.Claim
	var delayedWrites []windowtest.Version
	var response durable.ExchangeResponse
	for writtenCount := 0; writtenCount < len(events) || response.PendingCount > 0; {
		end := min(writtenCount+random.IntN(12), len(events))
		r.writeEvents(append(slices.Clone(events[writtenCount:end]), events[random.IntN(end+1)%len(events)])...)
		writtenCount = end
		store.advanceClock(time.Duration(random.IntN(8)) * time.Second)

		request := durable.ExchangeRequest{MaxClaims: random.IntN(40), IsClosing: response.IsClosing}
		held = slices.DeleteFunc(held, func(claim *durable.Claim) bool {
			update := durable.Update{Claim: claim}
			switch random.IntN(8) {
			case 0: // still in progress
				return false
			case 1:
				request.Updates = append(request.Updates, update)
				return false
			case 2: // the replica froze, and its write reaches the sink after all others
				delayedWrites = append(delayedWrites, r.readVersion(claim))
				return true
			case 3:
				update.Action, update.Delay = durable.Retry, time.Second
			default:
				table.Upsert(r.readVersion(claim))
				update.Action = durable.Complete
			}
			request.Updates = append(request.Updates, update)
			return true
		})
		response = r.runExchange(request)
		held = append(held, response.Claims...)
	}
	for _, version := range delayedWrites {
		table.Upsert(version)
	}
	return &table
}
