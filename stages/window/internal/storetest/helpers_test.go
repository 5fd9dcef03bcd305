package storetest

import (
	"context"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/pgtest"
	"github.com/sluice/sluice/stages/window/internal/durable"
	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stages/window/internal/storage"
	"github.com/sluice/sluice/stages/window/internal/windowtest"
	"github.com/sluice/sluice/stages/window/memstore"
	"github.com/sluice/sluice/stages/window/pgstore"
)

const retention = time.Hour

var (
	baseTime = time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC)

	tumblingSpec = eventtime.Spec{Kind: eventtime.Fixed, Size: int64(time.Minute), Slide: int64(time.Minute)}
	slidingSpec  = eventtime.Spec{Kind: eventtime.Fixed, Size: int64(time.Minute), Slide: int64(20 * time.Second)}
	sessionSpec  = eventtime.Spec{Kind: eventtime.Session, Size: int64(10 * time.Second)}
	joinSpec     = eventtime.Spec{Kind: eventtime.Join, Size: int64(10 * time.Second)}
)

// testStore is a store whose clock a test can advance, which virtual time cannot do for PostgreSQL.
type testStore struct {
	storage.Store
	clockOffset atomic.Int64
}

func (s *testStore) advanceClock(duration time.Duration) { s.clockOffset.Add(int64(duration)) }

func (s *testStore) Transact(ctx context.Context, stage string, request storage.Request, plan storage.PlanFunc) (int, error) {
	offset := s.clockOffset.Load()
	request.Scans = slices.Clone(request.Scans)
	for i := range request.Scans {
		if request.Scans[i].IsRelative {
			request.Scans[i].MaxDue += offset
		}
	}
	return s.Store.Transact(ctx, stage, request, func(snapshot storage.Snapshot) (storage.Changes, error) {
		snapshot.Now += offset
		return plan(snapshot)
	})
}

func runOnEachStore(t *testing.T, test func(t *testing.T, is *is.I, store *testStore)) {
	t.Run("memstore", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, is.New(t), &testStore{Store: memstore.New()}) })
	})
	t.Run("pgstore", func(t *testing.T) {
		is := is.New(t)
		store, err := pgstore.New(t.Context(), pgtest.OpenPool(t, pgtest.CreateSchema(t)))
		is.NoErr(err)
		test(t, is, &testStore{Store: store})
	})
}

// replica drives a stage one transaction at a time. An input's value is its ID.
type replica struct {
	*durable.Stage
	t *testing.T
}

func newReplica(t *testing.T, store storage.Store, spec eventtime.Spec) replica {
	return replica{&durable.Stage{Store: store, Name: "test", Spec: spec, Retention: retention}, t}
}

func newEvent(id string, second int) windowtest.Event {
	return windowtest.Event{ID: id, Key: "k", Time: baseTime.Add(time.Duration(second) * time.Second), IsRight: id[0] == 'R'}
}

func (r replica) requireNoError(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r replica) encodeEvents(events []windowtest.Event) (inputs []*durable.Input) {
	for _, event := range events {
		side := 0
		if event.IsRight && r.Spec.Kind == eventtime.Join {
			side = 1
		}
		inputs = append(inputs, r.NewInput(side, []byte(event.Key), []byte(event.ID), event.Time.UnixNano(), []byte(event.ID)))
	}
	return inputs
}

func (r replica) writeEvents(events ...windowtest.Event) (duplicateCount int) {
	r.t.Helper()
	duplicateCount, err := r.Write(r.t.Context(), r.encodeEvents(events))
	r.requireNoError(err)
	return duplicateCount
}

func (r replica) runExchange(request durable.ExchangeRequest) durable.ExchangeResponse {
	r.t.Helper()
	response, err := r.Exchange(r.t.Context(), request)
	r.requireNoError(err)
	return response
}

// claimAll claims every result that is open or due, as at the end of input.
func (r replica) claimAll() []*durable.Claim {
	r.t.Helper()
	writeCount := r.runExchange(durable.ExchangeRequest{ActiveInputs: 1}).WriteCount
	return r.runExchange(durable.ExchangeRequest{
		MaxClaims: math.MaxInt32, ActiveInputs: 1, IsClosing: true, IsFlushing: true, FlushWriteCount: writeCount,
	}).Claims
}

func (r replica) updateClaims(action durable.Action, delay time.Duration, claims ...*durable.Claim) durable.ExchangeResponse {
	r.t.Helper()
	request := durable.ExchangeRequest{ActiveInputs: 1}
	for _, claim := range claims {
		request.Updates = append(request.Updates, durable.Update{Claim: claim, Action: action, Delay: delay})
	}
	return r.runExchange(request)
}

// readVersion reads a claim's members, and returns its row.
func (r replica) readVersion(claim *durable.Claim) windowtest.Version {
	r.t.Helper()
	version := windowtest.Version{Revision: claim.Revision, IsRetraction: claim.IsRetraction}
	if r.Spec.Kind == eventtime.Join {
		version.ID, version.Value = string(claim.Values[0])+"+"+string(claim.Values[1]), string(claim.Key)
		return version
	}
	var members []windowtest.Event
	for finishedCount := 0; finishedCount == 0 && claim.HasMembers(); {
		var err error
		finishedCount, err = r.ReadMembers(r.t.Context(), []*durable.Claim{claim}, func(_ int, _ int64, value []byte) {
			members = append(members, windowtest.Event{ID: string(value)})
		})
		r.requireNoError(err)
	}
	version.ID = windowtest.FormatWindow(string(claim.Key), time.Unix(0, claim.Span.Start), time.Unix(0, claim.Span.End))
	version.Value = windowtest.FormatMembers(members)
	return version
}

// describeClaims reads claims, and lists each as its members or its sides, followed by its flags.
func (r replica) describeClaims(claims []*durable.Claim) []string {
	r.t.Helper()
	descriptions := []string{}
	for _, claim := range claims {
		version := r.readVersion(claim)
		description := version.Value
		if r.Spec.Kind == eventtime.Join {
			description = version.ID
		}
		if claim.IsPartial {
			description += " partial"
		}
		if claim.IsRetraction {
			description += " retraction"
		}
		descriptions = append(descriptions, strings.TrimSpace(description))
	}
	slices.Sort(descriptions)
	return descriptions
}

// emitAll claims, describes and completes every result that is open or due.
func (r replica) emitAll() []string {
	r.t.Helper()
	claims := r.claimAll()
	descriptions := r.describeClaims(claims)
	r.updateClaims(durable.Complete, 0, claims...)
	return descriptions
}

func (r replica) purgeAll() (totalCount int) {
	r.t.Helper()
	for {
		purgedCount, hasMore, err := r.Purge(r.t.Context())
		r.requireNoError(err)
		if totalCount += purgedCount; !hasMore {
			return totalCount
		}
	}
}
