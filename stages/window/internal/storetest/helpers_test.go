package storetest

import (
	"context"
	"crypto/rand"
	"fmt"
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

const (
	retention = time.Hour
	// maxRetention is the longest time for which a window is kept after its result is done.
	maxRetention = retention + durable.LeaseDuration
)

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
		store, err := pgstore.New(t.Context(), pgtest.OpenPool(t, pgtest.CreateSchema(t)+"&synchronous_commit=off"))
		is.NoErr(err)
		test(t, is, &testStore{Store: store})
	})
}

// replica drives a stage one transaction at a time. An input's value is its ID.
type replica struct {
	*durable.Stage
	t *testing.T
	// watermark is idle until a test sets it.
	watermark  *atomic.Int64
	aggregator *durable.Aggregator
}

func newReplica(t *testing.T, store storage.Store, spec eventtime.Spec) replica {
	watermark := new(atomic.Int64)
	watermark.Store(eventtime.Idle)
	stage := &durable.Stage{Store: store, Name: "test", Spec: spec, Retention: retention, Replica: rand.Text(), GetWatermark: watermark.Load}
	return replica{stage, t, watermark, &durable.Aggregator{
		New: func() durable.Accumulator { return new(strings.Builder) },
		Add: func(ids durable.Accumulator, _ int64, value []byte) error {
			_, err := fmt.Fprintf(ids.(*strings.Builder), "%s,", value)
			return err
		},
	}}
}

// enableCache has the replica cache its accumulators, which are lists of IDs.
func (r replica) enableCache(version uint64) {
	r.CachesAccumulators, r.aggregator.GetVersion = true, func() uint64 { return version }
	r.aggregator.Merge = func(ids, other durable.Accumulator) { fmt.Fprint(ids.(*strings.Builder), other) }
	r.aggregator.Encode = func(ids durable.Accumulator) ([]byte, error) { return fmt.Append(nil, ids), nil }
	r.aggregator.Decode = func(data []byte) (durable.Accumulator, error) {
		ids := new(strings.Builder)
		ids.Write(data)
		return ids, nil
	}
}

func formatIDs(accumulator durable.Accumulator) string {
	if accumulator == nil {
		return ""
	}
	ids := strings.Split(strings.TrimSuffix(fmt.Sprint(accumulator), ","), ",")
	slices.Sort(ids)
	return strings.Join(ids, ",")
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
	writeCount := r.runExchange(durable.ExchangeRequest{}).WriteCount
	return r.runExchange(durable.ExchangeRequest{
		MaxClaims: math.MaxInt32, IsClosing: true, IsFlushing: true, FlushWriteCount: writeCount,
	}).Claims
}

func (r replica) updateClaims(action durable.Action, delay time.Duration, claims ...*durable.Claim) durable.ExchangeResponse {
	r.t.Helper()
	request := durable.ExchangeRequest{}
	for _, claim := range claims {
		request.Updates = append(request.Updates, durable.Update{Claim: claim, Action: action, Delay: delay})
	}
	return r.runExchange(request)
}

// readVersions builds the claims of one exchange, and returns their rows.
func (r replica) readVersions(claims ...*durable.Claim) (versions []windowtest.Version) {
	r.t.Helper()
	results, err := r.Build(r.t.Context(), r.aggregator, claims, func(error) bool { return false })
	r.requireNoError(err)
	for _, claim := range claims {
		r.requireNoError(results[claim].Err)
		version := windowtest.Version{
			ID: windowtest.FormatWindow(string(claim.Key), time.Unix(0, claim.Span.Start), time.Unix(0, claim.Span.End)), Part: claim.Part,
			Value: formatIDs(results[claim].Accumulator), Revision: claim.Revision, IsRetraction: claim.IsRetraction,
		}
		if r.Spec.Kind == eventtime.Join {
			version.ID, version.Value = string(claim.Values[0])+"+"+string(claim.Values[1]), string(claim.Key)
		}
		versions = append(versions, version)
	}
	return versions
}

// describeClaims reads claims, and lists each as its members or its sides, followed by its flags.
func (r replica) describeClaims(claims []*durable.Claim) []string {
	r.t.Helper()
	descriptions := []string{}
	for i, version := range r.readVersions(claims...) {
		claim, description := claims[i], version.Value
		if r.Spec.Kind == eventtime.Join {
			description = version.ID
		}
		if claim.Part != 0 {
			description += " partial"
		}
		if claim.IsEarly {
			description += " early"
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
