package delivery

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/suspension"
	"github.com/sluice/sluice/internal/timer"
)

// maxTenantRecords is how many failed messages a tenant's health remembers at least.
const maxTenantRecords = 200

// maxTenantWait is the time from its original send after which a message no longer waits for its tenant to recover.
const maxTenantWait = 12 * time.Hour

// GetTenantWaitEnd returns when handle's item is to get its attempts although its tenant is down. That is also before its lease ends.
func GetTenantWaitEnd(handle ack.Handle) time.Time {
	now := time.Now()
	end := now.Add(maxTenantWait)
	for _, message := range ack.ListMessages(handle) {
		m := FromHandle(message)
		if end = timer.PickEarliest(end, cmp.Or(m.SentAt, m.receivedAt).Add(maxTenantWait)); !m.canHoldAt(now) {
			return now
		}
	}
	return end
}

// GetSendTime returns when the message behind handle was first sent, or zero unless there is exactly one.
func GetSendTime(handle ack.Handle) (sentAt time.Time) {
	if message := ack.GetOrigin(handle).Message; message != nil {
		sentAt = FromHandle(message).SentAt
	}
	return sentAt
}

// TenantPermit is an [ack.Listener] that names the tenant of its item, and stands for one of that tenant's workers. Its methods
// must not block or settle anything.
type TenantPermit interface {
	GetTenant() *Tenant
	// Pause ends a retry, and frees the worker while any part of the item is suspended.
	Pause()
	// Resume takes a worker again. If it reports false, it calls start once it has one.
	Resume(start func()) bool
}

// Tenant is the health of one tenant in the stages after a FairBy. The zero value is healthy.
type Tenant struct {
	// OnChange is called when the result of GetDownSince has changed. It must not block.
	OnChange func()

	downSince atomic.Pointer[time.Time]
	healths   map[*Retrier]*tenantHealth // guarded by the lock of retryState
	isUnclean atomic.Bool
}

type tenantHealth struct {
	probedHealth
	isDown bool
}

// GetDownSince returns since when the tenant's calls have been failing in some stage, or zero if it is not down.
func (t *Tenant) GetDownSince() (since time.Time) {
	if stored := t.downSince.Load(); stored != nil {
		since = *stored
	}
	return since
}

// HasRecentFailure reports whether forgetting the tenant would change a decision.
func (t *Tenant) HasRecentFailure() bool { return t.isUnclean.Load() }

// update publishes the tenant's state after a call in r's stage. Any success ends being down, even if the streak remains.
func (t *Tenant) update(r *Retrier, hasSucceeded bool) {
	t.healths[r].isDown = !hasSucceeded && t.healths[r].HasLongStreak()
	var downSince *time.Time
	isUnclean := false
	for _, health := range t.healths {
		streak, startedAt := health.GetStreak()
		if isUnclean = isUnclean || streak > 0 || !health.IsHealthy(); health.isDown {
			downSince = &startedAt
		}
	}
	t.isUnclean.Store(isUnclean)
	if previous := t.downSince.Swap(downSince); (previous == nil) != (downSince == nil) {
		t.OnChange()
	}
}

// findTenantPermit returns the permit of a FairBy if handle is one, and otherwise nil.
func findTenantPermit(handle ack.Handle) (tenantPermit TenantPermit) {
	if permit, ok := handle.(*ack.Permit); ok {
		tenantPermit, _ = permit.GetListener().(TenantPermit)
	}
	return tenantPermit
}

// selectHealth sets the facts by which the item is judged. A batch of several messages has only the stage's.
func (t *retry) selectHealth() {
	r := t.retrier
	t.health, t.tenant = &r.health, nil
	if len(t.messages) > 1 {
		return
	}
	ack.Walk(t.item.Handle, func(h ack.Handle) bool {
		permit := findTenantPermit(h)
		t.tenant = cmp.Or(permit, t.tenant)
		return permit == nil
	})
	if t.tenant == nil || !t.failure.IsEvidence || !time.Now().Before(GetTenantWaitEnd(t.item.Handle)) {
		return
	}
	tenant := t.tenant.GetTenant()
	if tenant.healths[r] == nil {
		if tenant.healths == nil {
			tenant.healths = map[*Retrier]*tenantHealth{}
		}
		tenant.healths[r] = &tenantHealth{probedHealth: probedHealth{Health: suspension.NewHealth(r.maxStreak, r.stage.Properties.KeyExclusive, maxTenantRecords)}}
	}
	t.health, r.hasTenants = &tenant.healths[r].probedHealth, true
}

// recordTenantSuccesses records a success for the tenant of the nearest FairBy behind each part of handle. Of the children of a
// batch, only the first visits its members.
func (r *Retrier) recordTenantSuccesses(handle ack.Handle, now time.Time) {
	ack.Walk(handle, func(h ack.Handle) bool {
		if batch, ok := h.(*ack.Batch); ok {
			return batch.MarkVisited(r)
		}
		permit := findTenantPermit(h)
		if permit == nil {
			return true
		}
		if health := permit.GetTenant().healths[r]; health != nil {
			messages := ack.ListMessages(h)
			health.RecordSuccess(now, len(messages), func(i int) suspension.ID { return FromHandle(messages[i]).getID() }, false)
			permit.GetTenant().update(r, true)
		}
		return false
	})
}
