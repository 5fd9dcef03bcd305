package fair

import (
	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/delivery"
)

// permit is an emitted item's share of its tenant's limit. It implements [delivery.TenantPermit].
type permit[K comparable, T any] struct {
	handle   ack.Permit
	tenant   *tenant[K, T]
	isActive bool // it counts toward the limit, which it does not while its item is suspended
}

type eventKind uint8

const (
	settled eventKind = iota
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

func (p *permit[K, T]) IsBlocking() bool { return p.tenant.waitingCount.Load() > 0 }

func (p *permit[K, T]) GetTenant() *delivery.Tenant { return &p.tenant.Tenant }

func (p *permit[K, T]) Pause() { p.post(paused, nil) }

func (p *permit[K, T]) Resume(start func()) bool { return !p.post(resumed, start) }

func (p *permit[K, T]) post(kind eventKind, start func()) bool {
	return p.tenant.scheduler.post(event[K, T]{kind, p.tenant, p, start})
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
			e.permit.setActive(false)
			t.unsettledCount--
		case paused:
			e.permit.setActive(false)
		case resumed:
			if e.permit.isActive || s.stage.Lifecycle.IsDraining() {
				e.start()
			} else {
				t.retries.Push(e)
			}
		case healthChanged:
			t.updateHealth()
		}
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
			t.retries.Pop().start()
		}
	}
}
