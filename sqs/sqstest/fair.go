package sqstest

import (
	"container/list"
	"math"
	"slices"
	"time"
)

// A tenant is noisy above noisyShare of the queue's recent processing time, or above that share of the messages in flight if it has
// at least minNoisyInFlight. AWS documents both figures as approximate, and does not say how long "recent" is.
const (
	noisyShare             = 0.1
	minNoisyInFlight       = 30
	processingTimeConstant = time.Minute
)

// fairScheduler puts the messages of a standard queue's noisy tenants behind all others. A tenant is a group ID.
type fairScheduler struct {
	tenants       map[string]*tenant // those that have a message on the queue
	deprioritized []*tenant          // those that may have messages in tenant.skipped
	total         usageMeter         // includes the messages without a tenant
}

type tenant struct {
	usageMeter
	messageCount int
	skipped      list.List // of *message: visible, and passed over while the tenant was noisy
}

// usageMeter counts messages in flight, and integrates that count over time with an exponential decay.
type usageMeter struct {
	inFlightCount  int
	processingTime float64 // in units of processingTimeConstant
	updatedAt      time.Time
}

func (u *usageMeter) advanceTo(now time.Time) {
	if elapsed := now.Sub(u.updatedAt); elapsed > 0 {
		decay := math.Exp(-float64(elapsed) / float64(processingTimeConstant))
		u.processingTime, u.updatedAt = u.processingTime*decay+float64(u.inFlightCount)*(1-decay), now
	}
}

func (u *usageMeter) addInFlight(now time.Time, delta int) {
	u.advanceTo(now)
	u.inFlightCount += delta
}

// recordTransition is called before a message of a standard queue changes to state.
func (f *fairScheduler) recordTransition(m *message, state messageState) {
	if m.state == stateAbsent && m.groupID != "" {
		if m.tenant = f.tenants[m.groupID]; m.tenant == nil {
			m.tenant = &tenant{}
			f.tenants[m.groupID] = m.tenant
		}
		m.tenant.messageCount++
	}
	if wasInFlight := m.state == stateInFlight; wasInFlight != (state == stateInFlight) {
		delta := +1
		if wasInFlight {
			delta = -1
		}
		if f.total.addInFlight(m.queue.now(), delta); m.tenant != nil {
			m.tenant.addInFlight(m.queue.now(), delta)
		}
	}
	if m.tenant != nil && state == stateAbsent {
		if m.tenant.messageCount--; m.tenant.messageCount == 0 {
			delete(f.tenants, m.groupID)
		}
	}
}

func (f *fairScheduler) isNoisy(t *tenant, now time.Time) bool {
	t.advanceTo(now)
	f.total.advanceTo(now)
	return t.processingTime > noisyShare*f.total.processingTime ||
		t.inFlightCount >= minNoisyInFlight && float64(t.inFlightCount) > noisyShare*float64(f.total.inFlightCount)
}

// findNextMessage returns the visible message of a standard queue that is delivered next, or nil. Among noisy tenants it prefers
// the one with the fewest messages in flight.
func (q *Queue) findNextMessage() *message {
	f := &q.fairScheduler
	f.deprioritized = slices.DeleteFunc(f.deprioritized, func(t *tenant) bool { return t.skipped.Len() == 0 })
	for _, t := range f.deprioritized {
		if !f.isNoisy(t, q.now()) {
			return getFront[message](&t.skipped)
		}
	}
	for _, visibleMessages := range [...]*list.List{&q.redeliveries, &q.undelivered} {
		for m := range iterateList[*message](visibleMessages) {
			if m.tenant == nil || !f.isNoisy(m.tenant, q.now()) {
				return m
			}
			if m.tenant.skipped.Len() == 0 {
				f.deprioritized = append(f.deprioritized, m.tenant)
			}
			visibleMessages.Remove(m.deliveryElement)
			if m.visibilityLimit.IsZero() {
				m.deliveryElement = m.tenant.skipped.PushBack(m)
			} else {
				m.deliveryElement = m.tenant.skipped.PushFront(m)
			}
		}
	}
	if len(f.deprioritized) == 0 {
		return nil
	}
	return getFront[message](&slices.MinFunc(f.deprioritized, func(a, b *tenant) int { return a.inFlightCount - b.inFlightCount }).skipped)
}
