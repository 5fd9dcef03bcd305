package fair

import (
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/delivery"
)

// permit is an emitted item's share of its tenant's limit. It implements [delivery.TenantPermit].
type permit[K comparable, T any] struct {
	handle ack.Permit
	tenant *tenant[K, T]
	// It counts toward the limit unless its item is suspended, or is queued behind one that is, and no retry of it is running.
	isActive, isRetrying bool
	suspendedCount       int
	starts               []func() // of its parts whose retries wait for the limit
}

type eventKind uint8

const (
	settled eventKind = iota
	suspended
	unsuspended
	paused
	resumed
	healthChanged
)

type event[K comparable, T any] struct {
	kind   eventKind
	tenant *tenant[K, T]
	permit *permit[K, T]
	start  func() // of a resumed item
}

func (p *permit[K, T]) OnSettle(ack.Status) { p.post(settled, nil) }

func (p *permit[K, T]) IsBlocking() bool {
	return p.tenant.waitingCount.Load() > 0 || p.tenant.hasRetries.Load()
}

func (p *permit[K, T]) GetTenant() *delivery.Tenant { return &p.tenant.Tenant }

// OnSuspend implements [delivery.SuspensionListener].
func (p *permit[K, T]) OnSuspend(delta int) {
	if delta > 0 {
		p.post(suspended, nil)
	} else {
		p.post(unsuspended, nil)
	}
}

func (p *permit[K, T]) Pause() { p.post(paused, nil) }

func (p *permit[K, T]) Resume(start func()) bool { return !p.post(resumed, start) }

func (p *permit[K, T]) post(kind eventKind, start func()) bool {
	return p.tenant.scheduler.post(event[K, T]{kind, p.tenant, p, start})
}

// resume starts the retry of one part at once if another part has the permit's share of the limit, and otherwise queues it.
func (p *permit[K, T]) resume(start func()) {
	t := p.tenant
	if p.starts == nil && (p.isActive || t.scheduler.stage.Lifecycle.IsDraining()) {
		start()
		return
	}
	if p.starts = append(p.starts, start); len(p.starts) > 1 {
		return
	}
	if t.retries.Push(p); t.retries.Len() == 1 {
		t.progressAt, t.scheduler.waitingTenants[t] = time.Now(), struct{}{}
	}
}

func (p *permit[K, T]) setRetrying(isRetrying bool) {
	if isRetrying && !p.isRetrying {
		p.tenant.retryingCount++
	} else if !isRetrying && p.isRetrying {
		p.tenant.retryingCount--
	}
	p.isRetrying = isRetrying
	p.setActive(isRetrying || p.suspendedCount == 0)
}

func (p *permit[K, T]) setActive(isActive bool) {
	if p.isActive == isActive {
		return
	}
	if p.isActive = isActive; isActive {
		p.tenant.activeCount++
	} else {
		p.tenant.activeCount--
	}
}

// post passes an event to the loop, and reports false if that has ended.
func (s *scheduler[K, T]) post(e event[K, T]) bool {
	s.mu.Lock()
	isOpen := !s.isClosed
	if isOpen {
		s.events = append(s.events, e)
	}
	s.mu.Unlock()
	s.stage.Activity.Wake()
	return isOpen
}

func (s *scheduler[K, T]) handleEvents() (hasProgress bool) {
	s.mu.Lock()
	s.events, s.handled = s.handled[:0], s.events
	s.mu.Unlock()
	for _, e := range s.handled {
		t := e.tenant
		switch e.kind {
		case settled:
			e.permit.setRetrying(false)
			e.permit.setActive(false)
			t.unsettledCount--
			t.progressAt = s.checkAt
		case suspended:
			e.permit.suspendedCount++
			e.permit.setRetrying(e.permit.isRetrying)
		case unsuspended:
			e.permit.suspendedCount--
			e.permit.setRetrying(e.permit.isRetrying && e.permit.suspendedCount > 0)
		case paused:
			e.permit.setRetrying(false)
		case resumed:
			e.permit.resume(e.start)
		case healthChanged:
			t.updateHealth()
		}
		t.hasRetries.Store(t.retries.Len() > 0)
		t.requestTurn()
		s.forgetIfIdle(t)
	}
	clear(s.handled)
	return len(s.handled) > 0
}

// close lets the retries that remain start without a limit, because the later stages must see the end of their input.
func (s *scheduler[K, T]) close() {
	s.mu.Lock()
	s.isClosed = true
	s.mu.Unlock()
	s.handleEvents()
	for _, t := range s.tenants {
		for t.retries.Len() > 0 {
			t.startRetry()
		}
	}
}
