package lease_test

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/internal/health"
	"github.com/sluice/sluice/internal/lease"
	"github.com/sluice/sluice/stream"
)

const visibility = 30 * time.Second

type testMessage struct {
	lease.Lease
	isSuspended, isRevoked atomic.Bool
	visibleAt              time.Time // at the broker
	isDeleted              bool
}

func (*testMessage) SetDeadline(time.Time) {}
func (m *testMessage) Revoke(error)        { m.isRevoked.Store(true) }
func (m *testMessage) TimeOut(error)       { m.isRevoked.Store(true) }
func (m *testMessage) IsSuspended() bool   { return m.isSuspended.Load() }

// testTable is a table on a broker with SQS's limits.
type testTable struct {
	*lease.Table
	startDrain             context.CancelFunc
	mu                     sync.Mutex
	changeCount, hookCount int
}

func newTestTable(t *testing.T) *testTable {
	draining, startDrain := context.WithCancel(t.Context())
	table := &testTable{startDrain: startDrain}
	table.Table = lease.NewTable(context.Background(), lease.Config{
		Delete: func(_ context.Context, request *lease.Request) error {
			for _, l := range request.Entries {
				l.Owner.(*testMessage).isDeleted = true
			}
			return nil
		},
		Change: func(_ context.Context, request *lease.Request) error {
			table.mu.Lock()
			defer table.mu.Unlock()
			table.changeCount++
			for _, l := range request.Entries {
				_, timeout := l.GetChange()
				l.Owner.(*testMessage).visibleAt = time.Now().Add(timeout)
			}
			return nil
		},
		OnDelete: func(*lease.Lease, error) { table.hookCount++ },
		Reporter: &health.Reporter{Log: slog.New(slog.DiscardHandler)}, Counters: new(lease.Counters), Budget: new(lease.ByteBudget),
		Draining: draining, Notify: func() {}, Precision: time.Second, MaxWaitTime: 20 * time.Second,
		Visibility: visibility, MaxLease: 12 * time.Hour, DeleteBatchSize: 10, ChangeBatchSize: 10,
	})
	t.Cleanup(func() { is.New(t).NoErr(table.Close()) })
	return table
}

func (table *testTable) openLease(isSuspended bool) *testMessage {
	m := &testMessage{visibleAt: time.Now().Add(visibility)}
	m.Owner, m.Message = m, m
	m.isSuspended.Store(isSuspended)
	table.Open([]*lease.Lease{&m.Lease}, lease.ReceiveTiming{SentAt: time.Now(), Visibility: visibility})
	return m
}

func (table *testTable) getTimeUntilVisible(m *testMessage) time.Duration {
	table.mu.Lock()
	defer table.mu.Unlock()
	return time.Until(m.visibleAt).Round(time.Second)
}

func TestSuspendedLeasesAreExtendedInLongStepsAndFullRequests(t *testing.T) {
	flowtest.SkipIfShort(t)
	for _, interval := range []time.Duration{0, 300 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			is, table, start := is.New(t), newTestTable(t), time.Now()
			var messages []*testMessage
			for range 2000 {
				messages = append(messages, table.openLease(true))
				time.Sleep(interval)
			}
			time.Sleep(4*time.Hour - time.Since(start))
			for _, m := range messages {
				is.True(!m.isRevoked.Load() && table.getTimeUntilVisible(m) > 0)
			}
			table.mu.Lock()
			defer table.mu.Unlock()
			t.Log(table.changeCount, "requests")
			is.True(table.changeCount <= 16_000)
		})
	}
}

func TestASuspendedMessageThatFailsReturnsAfterTheOrdinaryTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is, table := is.New(t), newTestTable(t)
		m := table.openLease(true)
		time.Sleep(visibility)
		is.True(table.getTimeUntilVisible(m) >= 3*time.Minute)
		m.isSuspended.Store(false)
		m.Settle(stream.Outcome{Status: stream.Failed})
		time.Sleep(time.Second)
		is.Equal(table.getTimeUntilVisible(m), visibility-time.Second)
	})
}

func TestAReleaseWithADelayHidesItsMessageInADrain(t *testing.T) {
	for _, delay := range []time.Duration{5 * time.Second, 20 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			table := newTestTable(t)
			m := table.openLease(false)
			table.startDrain()
			m.Settle(stream.Outcome{Status: stream.Released, Delay: delay, Delayed: true})
			table.MarkReceivesEnded()
			time.Sleep(time.Second)
			is.New(t).Equal(table.getTimeUntilVisible(m), delay-time.Second)
		})
	}
}

func TestADeferredMessageIsDeletedWithoutItsHooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is, table := is.New(t), newTestTable(t)
		m := table.openLease(false)
		m.AfterDelete(func(context.Context) { table.hookCount++ })
		m.Settle(stream.Outcome{Status: stream.Released, Deferred: true})
		synctest.Wait()
		is.True(m.isDeleted)
		is.Equal(table.hookCount, 0)
		is.Equal([]int64{table.Counters.Deferred.Load(), table.Counters.Deleted.Load(), table.Counters.InFlight.Load()}, []int64{1, 0, 0})
	})
}
