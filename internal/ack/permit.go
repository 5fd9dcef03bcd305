package ack

import "sync"

// Listener is the owner of a [Permit].
type Listener interface {
	// OnSettle is called after the permit's item has been settled. It must not block.
	OnSettle(Status)
	// IsBlocking reports whether the listener holds items that wait for the permit.
	IsBlocking() bool
}

// Permit is a handle that notifies a listener when the item is settled. It does not change the item.
type Permit struct {
	Inner    Handle
	Listener Listener
}

func (p *Permit) settle(status Status) {
	p.Inner.settle(status)
	p.Listener.OnSettle(status)
}

func (p *Permit) getOrigin() *Origin { return p.Inner.getOrigin() }

func (p *Permit) visitMessages(visitor *messageVisitor) { p.Inner.visitMessages(visitor) }

func (p *Permit) isBlocking() bool { return p.Listener.IsBlocking() || p.Inner.isBlocking() }

func unwrapPermits(handle Handle) Handle {
	for {
		permit, ok := handle.(*Permit)
		if !ok {
			return handle
		}
		handle = permit.Inner
	}
}

// TakeMembers returns handles for the members of the batch that [FindIndexableBatch] finds for handle. The caller
// settles either handle or every member, not both. Permits around the batch are notified after the last member.
func TakeMembers(handle Handle) []Handle {
	permit, ok := handle.(*Permit)
	if !ok {
		batch := handle.(*Batch)
		members := make([]Handle, batch.size)
		for i := range members {
			members[i] = batch.GetMember(i)
		}
		return members
	}
	members := TakeMembers(permit.Inner)
	countdown := &countdownListener{Listener: permit.Listener, pendingCount: len(members)}
	for i, member := range members {
		members[i] = &Permit{Inner: member, Listener: countdown}
	}
	return members
}

// countdownListener notifies a listener once, with the combined status, after pendingCount notifications.
type countdownListener struct {
	Listener
	mu           sync.Mutex
	pendingCount int
	status       Status
}

func (c *countdownListener) OnSettle(status Status) {
	c.mu.Lock()
	c.status = combineStatuses(c.status, status)
	c.pendingCount--
	isLast := c.pendingCount == 0
	c.mu.Unlock()
	if isLast {
		c.Listener.OnSettle(c.status)
	}
}
