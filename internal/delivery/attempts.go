package delivery

// maxAttemptRecords bounds an attemptLog. Forgetting a record only gives its message more attempts.
const maxAttemptRecords = 10_000

// attemptLog counts, by id, the own failures of messages that have returned to a broker with ordered redelivery. The
// broker's count also includes the deliveries that were spent on earlier messages of the key. On its final delivery, a
// message is retried locally for the attempts that it is not known to have had. The source's lock guards the log.
type attemptLog map[string]int

func (l attemptLog) recordFailure(m *Message) {
	if len(l) >= maxAttemptRecords {
		clear(l)
	}
	l[m.Handle.ID] = m.getRecovery().getOwnRetryCount() + 1
}

// restore gives a redelivered message its count.
func (l attemptLog) restore(m *Message) {
	if count, ok := l[m.Handle.ID]; ok {
		delete(l, m.Handle.ID)
		m.getRecovery().ownRetryCount = count
	}
}
