package delivery

// ReleaseKey starts the next message of m's key before m is settled, and reports whether one was queued. It does nothing
// unless the broker never redelivers, since any other needs the outcomes of a key in order. The caller holds m's only item.
func (m *Message) ReleaseKey() (hasSuccessor bool) {
	s := m.GetSource()
	if s.Redelivery != Never || m.keyQueue == nil || m.run != nil {
		return false
	}
	s.mu.Lock()
	if !s.isClosed.Load() {
		if m.IsSuspended() {
			s.keys.AddSuspended(m.keyQueue, -1)
		}
		var next *Message
		if next, hasSuccessor = s.keys.Release(m.keyQueue); hasSuccessor {
			s.enqueue(&s.ready, next)
		}
		m.keyQueue = nil
	}
	s.mu.Unlock()
	if hasSuccessor {
		s.Stage.Activity.Wake()
	}
	return hasSuccessor
}
