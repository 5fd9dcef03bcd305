package storetest

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stages/window/internal/durable"
	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stages/window/internal/storage"
	"github.com/sluice/sluice/stages/window/internal/windowtest"
)

var seedCount = flag.Int("seeds", 2, "the number of random histories for each kind of window")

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

// Each history interleaves writes, duplicates, claims, failures, expired leases and stale writes to the sink. With a cache, its
// windows are large enough to use it, writes also fall between the reads of a build, and two versions of the program take turns.
func TestRandomHistoriesEndWithTheReferenceRows(t *testing.T) {
	newFixedSpec := func(size, slide time.Duration) eventtime.Spec {
		return eventtime.Spec{Kind: eventtime.Fixed, Size: int64(size), Slide: int64(slide)}
	}
	for _, test := range []struct {
		spec      eventtime.Spec
		usesCache bool
	}{
		{tumblingSpec, false}, {newFixedSpec(50*time.Second, 20*time.Second), false}, {sessionSpec, false}, {joinSpec, false},
		{newFixedSpec(5*time.Minute, 5*time.Minute), true}, {newFixedSpec(5*time.Minute, 40*time.Second), true}, {sessionSpec, true},
	} {
		t.Run(fmt.Sprintf("%v/usesCache=%v", &test.spec, test.usesCache), func(t *testing.T) {
			runOnEachStore(t, func(t *testing.T, is *is.I, store *testStore) {
				for seed := range *seedCount {
					h := &history{store: store, random: rand.New(rand.NewPCG(uint64(seed), 0))}
					if h.events = windowtest.GenerateEvents(h.random, 200, 3, baseTime, 10*time.Minute); test.usesCache {
						h.events = windowtest.GenerateEvents(h.random, 300, 1, baseTime, 10*time.Minute)
					}
					for version := range 2 {
						r := newReplica(t, interleavingStore{store, h}, test.spec)
						if r.Name = fmt.Sprint("seed-", seed); test.usesCache {
							r.enableCache(uint64(version))
						}
						if seed%2 == 1 {
							r.EarlyInterval = time.Second
						}
						h.replicas = append(h.replicas, r)
					}
					h.run()
					if err := h.table.GetRows().Compare(computeExpectedRows(test.spec, h.events)); err != nil {
						t.Fatalf("seed %d: %v", seed, err)
					}
					is.Equal(h.table.GetRetractionCount() > 0, test.spec.Kind != eventtime.Fixed)
				}
			})
		})
	}
}

type history struct {
	replicas      []replica
	store         *testStore
	random        *rand.Rand
	events        []windowtest.Event
	writtenCount  int
	held          [][]*durable.Claim // by exchange
	table         windowtest.Table
	delayedWrites []windowtest.Version
}

// interleavingStore lets other steps of a history run before some of the reads of members.
type interleavingStore struct {
	storage.Store
	history *history
}

func (s interleavingStore) ReadMembers(ctx context.Context, ranges []storage.MemberRange, limit int, visit func(int, storage.Member)) error {
	switch h := s.history; h.random.IntN(12) {
	case 0, 1:
		h.writeSome()
	case 2:
		h.store.advanceClock(durable.LeaseDuration)
		h.replicas[0].readVersions(h.claimSome(durable.ExchangeRequest{IsClosing: true}).Claims...)
	}
	return s.Store.ReadMembers(ctx, ranges, limit, visit)
}

func (h *history) writeSome() {
	end := min(h.writtenCount+h.random.IntN(12), len(h.events))
	h.replicas[0].writeEvents(append(slices.Clone(h.events[h.writtenCount:end]), h.events[h.random.IntN(end+1)%len(h.events)])...)
	h.writtenCount = end
}

func (h *history) claimSome(request durable.ExchangeRequest) durable.ExchangeResponse {
	request.MaxClaims = h.random.IntN(40)
	response := h.replicas[0].runExchange(request)
	h.held = append(h.held, response.Claims)
	return response
}

func (h *history) run() {
	for response := (durable.ExchangeResponse{}); h.writtenCount < len(h.events) || response.PendingCount > 0; {
		h.writeSome()
		h.store.advanceClock(time.Duration(h.random.IntN(8)) * time.Second)
		_, err := h.replicas[0].FireTimers(h.replicas[0].t.Context())
		h.replicas[0].requireNoError(err)

		request, held := durable.ExchangeRequest{IsClosing: response.IsClosing}, h.held
		h.held = nil
		for _, claims := range held {
			request.Updates = append(request.Updates, h.processClaims(claims)...)
		}
		response = h.claimSome(request)
	}
	for _, version := range h.delayedWrites {
		h.table.Upsert(version)
	}
}

func (h *history) processClaims(claims []*durable.Claim) (updates []durable.Update) {
	var remaining []*durable.Claim
	for i, version := range h.replicas[h.random.IntN(20)/19].readVersions(claims...) {
		update := durable.Update{Claim: claims[i], Action: durable.Extend, Delay: durable.LeaseDuration}
		switch h.random.IntN(8) {
		case 0: // still in progress
			remaining = append(remaining, claims[i])
			continue
		case 1:
			remaining = append(remaining, claims[i])
		case 2: // the replica froze, and its write reaches the sink after all others
			h.delayedWrites = append(h.delayedWrites, version)
			continue
		case 3:
			update.Action, update.Delay = durable.Retry, time.Second
		default:
			h.table.Upsert(version)
			update.Action = durable.Complete
		}
		updates = append(updates, update)
	}
	if len(remaining) > 0 {
		h.held = append(h.held, remaining)
	}
	return updates
}
