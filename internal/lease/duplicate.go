package lease

// A queue with [Config.HasDuplicates] can deliver a message again while its first delivery is still in the pipeline. The receive of one
// delivery, or its delete, can then make the broker reject the other's receipt. That is not the loss of a lease: the
// message has not gone to another consumer, and canceling the work would also fail the messages that are joined with it.

// indexLease adds l to the index by message ID, and marks it and any earlier delivery as duplicates. The caller holds
// the lock.
func (t *Table) indexLease(l *Lease) {
	if !t.HasDuplicates {
		return
	}
	if earlier := t.leasesByID[l.MessageID]; earlier != nil && !earlier.isInvalid && earlier.state <= stateDeleting {
		earlier.hasDuplicate, l.hasDuplicate = true, true
	}
	t.leasesByID[l.MessageID] = l
}

// markEnded removes l from the schedule and the index. The caller holds the lock.
func (t *Table) markEnded(l *Lease) {
	l.state = stateEnded
	t.schedule.remove(l)
	if t.leasesByID[l.MessageID] == l {
		delete(t.leasesByID, l.MessageID)
	}
}
