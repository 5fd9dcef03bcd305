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

// GetListener returns the permit's owner.
func (p *Permit) GetListener() Listener {
	listener := p.Listener
	for {
		countdown, ok := listener.(*countdownListener)
		if !ok {
			return listener
		}
		listener = countdown.Listener
	}
}

// unwrap returns the handle inside any permits and checkpoints, which do not change their item.
func unwrap(handle Handle) Handle {
	for {
		switch wrapper := handle.(type) {
		case *Permit:
			handle = wrapper.Inner
		case *Checkpoint:
			handle = wrapper.Inner
		default:
			return handle
		}
	}
}

// FindWholeMessage returns the message of which handle's item is the only part, or nil.
func FindWholeMessage(handle Handle) *Message {
	message, _ := unwrap(handle).(*Message)
	return message
}

// TakeMembers returns handles for the members of the batch that [FindBatch] finds for handle. The caller settles every
// member, and not handle. Permits around the batch are notified after the last member.
func TakeMembers(handle Handle) []Handle {
	switch wrapper := handle.(type) {
	case *Checkpoint:
		if retry := wrapper.GetRetry(); retry != nil {
			retry.OnSplit()
		}
		wrapper.EndHold()
		return TakeMembers(wrapper.Inner)
	case *Permit:
		members := TakeMembers(wrapper.Inner)
		countdown := &countdownListener{Listener: wrapper.Listener, pendingCount: len(members)}
		for i, member := range members {
			members[i] = &Permit{Inner: member, Listener: countdown}
		}
		return members
	}
	batch := handle.(*Batch)
	members := make([]Handle, batch.size)
	for i := range members {
		members[i] = batch.GetMember(i)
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
