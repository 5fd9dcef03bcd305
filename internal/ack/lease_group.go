package ack

// leaseGroup is one lease that stands for the leases of several messages: it is revoked with the first of them.
// The children of a batch share one. Otherwise each child would cost time proportional to the batch in every stage.
type leaseGroup struct {
	Lease
	messages []*Message
	watchers []Watcher
}

func newLeaseGroup(messages []*Message) *leaseGroup {
	group := &leaseGroup{messages: messages, watchers: make([]Watcher, len(messages))}
	revoke := group.Revoke
	for i, message := range messages {
		group.watchers[i].Start(&message.Lease, revoke)
	}
	group.refreshDeadline()
	return group
}

func (g *leaseGroup) close() {
	for i := range g.watchers {
		g.watchers[i].Stop()
	}
	g.endPass()
}

// isAnyExpired reads the members' deadlines only when the earliest one that it last read has passed.
func (g *leaseGroup) isAnyExpired() bool {
	if !g.IsExpired() {
		return false
	}
	g.refreshDeadline()
	return g.IsExpired()
}

func (g *leaseGroup) refreshDeadline() {
	var earliest int64
	for _, message := range g.messages {
		if deadline := message.deadline.Load(); deadline != 0 && (earliest == 0 || deadline < earliest) {
			earliest = deadline
		}
	}
	g.deadline.Store(earliest)
}

// findLeaseGroup returns the lease group that handle's item belongs to, or nil.
func findLeaseGroup(handle Handle) *leaseGroup {
	switch handle := unwrap(handle).(type) {
	case *fanOutHandle:
		return handle.group
	case *branchHandle:
		return handle.group
	default:
		return nil
	}
}

// Scope is the messages behind one item, with one lease that stands for all of them.
type Scope struct {
	Messages []*Message
	Lease    *Lease // nil if there are no messages

	ownedGroup *leaseGroup
}

// OpenScope returns the scope of handle's item. The caller closes it once.
func OpenScope(handle Handle) Scope {
	if group := findLeaseGroup(handle); group != nil {
		return Scope{Messages: group.messages, Lease: &group.Lease}
	}
	switch messages := ListMessages(handle); len(messages) {
	case 0:
		return Scope{}
	case 1:
		return Scope{Messages: messages, Lease: &messages[0].Lease}
	default:
		group := newLeaseGroup(messages)
		return Scope{Messages: messages, Lease: &group.Lease, ownedGroup: group}
	}
}

// Close frees what OpenScope registered.
func (s Scope) Close() {
	if s.ownedGroup != nil {
		s.ownedGroup.close()
	}
}
