package simtest

import (
	"context"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/pgtest"
	"github.com/sluice/sluice/stages/window/internal/storage"
	"github.com/sluice/sluice/stages/window/memstore"
	"github.com/sluice/sluice/stages/window/pgstore"
)

// virtualStore runs a store in virtual time, and can fail over to a backup.
//
// One goroutine outside the synctest bubble makes all calls. Virtual time stands still while the bubble waits for it, so a call
// to PostgreSQL takes no time, and the bubble's clock replaces the server's.
type virtualStore struct {
	calls chan func()
	done  chan struct{}
	turn  chan struct{} // has an element while a call is in progress

	primary, standby storage.Store
	series           map[string]map[storage.Digest]bool // of the members, by stage
}

func newMemoryStore(*testing.T) storage.Store { return memstore.New() }

func newPostgresStore(t *testing.T) storage.Store {
	store, err := pgstore.New(t.Context(), pgtest.OpenPool(t, pgtest.CreateSchema(t)+"&synchronous_commit=off"))
	is.New(t).NoErr(err)
	return store
}

// newVirtualStore must be called outside the bubble.
func newVirtualStore(t *testing.T, newStore func(*testing.T) storage.Store) *virtualStore {
	s := &virtualStore{
		calls: make(chan func()), done: make(chan struct{}), turn: make(chan struct{}, 1),
		primary: newStore(t), standby: newStore(t), series: map[string]map[storage.Digest]bool{},
	}
	go func() {
		for call := range s.calls {
			call()
			s.done <- struct{}{}
		}
	}()
	t.Cleanup(func() { close(s.calls) })
	return s
}

func (s *virtualStore) runOutside(call func()) {
	s.turn <- struct{}{}
	s.calls <- call
	<-s.done
	<-s.turn
}

func (s *virtualStore) Transact(ctx context.Context, stage string, request storage.Request, plan storage.PlanFunc) (deletedMemberCount int, err error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	now := time.Now().UnixNano()
	request.Scans = slices.Clone(request.Scans)
	for i, scan := range request.Scans {
		if scan.IsRelative {
			request.Scans[i].MaxDue, request.Scans[i].IsRelative = now+scan.MaxDue, false
		}
	}
	s.runOutside(func() {
		deletedMemberCount, err = s.primary.Transact(context.Background(), stage, request, func(snapshot storage.Snapshot) (storage.Changes, error) {
			snapshot.Now = now
			changes, err := plan(snapshot)
			if s.series[stage] == nil {
				s.series[stage] = map[storage.Digest]bool{}
			}
			for _, member := range slices.Concat(request.Members, changes.InsertMembers) {
				s.series[stage][member.Series] = true
			}
			return changes, err
		})
	})
	return deletedMemberCount, err
}

func (s *virtualStore) ReadMembers(ctx context.Context, ranges []storage.MemberRange, limit int, visit func(int, storage.Member)) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.runOutside(func() { err = s.primary.ReadMembers(context.Background(), ranges, limit, visit) })
	return err
}

// copyToStandby copies the whole state at one instant. It may be called once.
func (s *virtualStore) copyToStandby() (err error) {
	s.runOutside(func() {
		for stage := range s.series {
			if err == nil {
				err = s.copyStage(context.Background(), stage)
			}
		}
	})
	return err
}

func (s *virtualStore) copyStage(ctx context.Context, stage string) error {
	var copied storage.Changes
	var request storage.Request
	for queue := range storage.Queue(8) {
		request.Scans = append(request.Scans, storage.Scan{Queue: queue, MaxDue: math.MaxInt64, Limit: math.MaxInt32})
	}
	_, err := s.primary.Transact(ctx, stage, request, func(snapshot storage.Snapshot) (storage.Changes, error) {
		copied.State, copied.Insert = snapshot.State, snapshot.Scanned
		return storage.Changes{}, nil
	})
	if err != nil {
		return err
	}
	var ranges []storage.MemberRange
	for series := range s.series[stage] {
		ranges = append(ranges, storage.MemberRange{Series: series, MinTime: math.MinInt64, MaxTime: math.MaxInt64 - 1})
	}
	err = s.primary.ReadMembers(ctx, ranges, math.MaxInt32, func(_ int, member storage.Member) { copied.InsertMembers = append(copied.InsertMembers, member) })
	if err == nil {
		_, err = s.standby.Transact(ctx, stage, storage.Request{}, func(storage.Snapshot) (storage.Changes, error) { return copied, nil })
	}
	return err
}

func (s *virtualStore) failOver() { s.runOutside(func() { s.primary = s.standby }) }
