package windowtest

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/stages/window/internal/storage"
)

// ErrStoreFault is the error of a call that a [FaultyStore] has failed.
var ErrStoreFault = errors.New("injected store fault")

// FaultyStore adds latency and failures to a store.
type FaultyStore struct {
	storage.Store
	Latency time.Duration
	// IsDown fails every call.
	IsDown atomic.Bool
	// ShouldFail, if not nil, is called before each call and after it. A failure after a transaction hides its commit.
	ShouldFail func() bool
	// MemberReadCount is the number of members that have been read.
	MemberReadCount atomic.Int64
}

func (s *FaultyStore) injectFault(ctx context.Context) error {
	select {
	case <-time.After(s.Latency / 2):
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.IsDown.Load() || s.ShouldFail != nil && s.ShouldFail() {
		return ErrStoreFault
	}
	return nil
}

// Transact implements [storage.Store].
func (s *FaultyStore) Transact(ctx context.Context, stage string, request storage.Request, plan storage.PlanFunc) (int, error) {
	if err := s.injectFault(ctx); err != nil {
		return 0, err
	}
	deletedMemberCount, err := s.Store.Transact(ctx, stage, request, plan)
	if err != nil {
		return 0, err
	}
	return deletedMemberCount, s.injectFault(ctx)
}

// ReadMembers implements [storage.Store].
func (s *FaultyStore) ReadMembers(ctx context.Context, ranges []storage.MemberRange, limit int, visit func(int, storage.Member)) error {
	if err := s.injectFault(ctx); err != nil {
		return err
	}
	err := s.Store.ReadMembers(ctx, ranges, limit, func(rangeIndex int, member storage.Member) {
		s.MemberReadCount.Add(1)
		visit(rangeIndex, member)
	})
	if err != nil {
		return err
	}
	return s.injectFault(ctx)
}
