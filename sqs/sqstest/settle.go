package sqstest

const reasonMessageUnavailable = "Message does not exist or is not available for visibility timeout change"

func (x *exchange) deleteMessages() *apiError {
	q := x.queue
	var observer func(Record)
	observed := make([]*message, 0, maxBatchSize)
	x.applyEntries(func(e *entry) *apiError {
		m, err := x.findMessage(e)
		if m == nil {
			return err
		}
		q.stats.Deleted++
		m.removeFromQueue(Deleted)
		if observer = q.deleteObserver; observer != nil {
			observed = append(observed, m)
			q.pendingNotifications++
		}
		return nil
	})
	if len(observed) > 0 {
		q.notifyDeleteObserver(observer, observed)
	}
	return x.writeResults(nil)
}

// notifyDeleteObserver calls observer outside the lock. WaitEmpty does not return until it has finished.
func (q *Queue) notifyDeleteObserver(observer func(Record), deleted []*message) {
	defer func() {
		q.server.lock()
		defer q.server.unlock()
		q.pendingNotifications -= len(deleted)
		q.markChanged()
	}()
	for _, m := range deleted {
		observer(m.buildRecord())
	}
}

func (x *exchange) changeVisibility() *apiError {
	x.applyEntries(func(e *entry) *apiError {
		if e.VisibilityTimeout == nil {
			return newMissingError("VisibilityTimeout")
		}
		timeout := convertSeconds(e.VisibilityTimeout, 0)
		m, err := x.findMessage(e)
		switch {
		case timeout < 0 || timeout > maxVisibility:
			return newValueError("VisibilityTimeout", *e.VisibilityTimeout, "VisibilityTimeout must be an integer between 0 and 43200")
		case err != nil:
			return err
		case m == nil && x.action.kind == batchAction:
			return newError("ReceiptHandleIsInvalid", "%s.", reasonMessageUnavailable)
		case m == nil:
			return newValueError("ReceiptHandle", e.ReceiptHandle, reasonMessageUnavailable)
		case timeout > 0 && x.queue.now().Add(timeout).After(m.visibilityLimit):
			return newValueError("VisibilityTimeout", *e.VisibilityTimeout, "Total VisibilityTimeout for the message is beyond the limit [43200 seconds]")
		}
		m.logEvent(VisibilityChanged, timeout)
		if timeout == 0 || m.pendingDuplicates > 0 {
			m.setState(stateVisible)
		} else {
			m.setStateFor(stateInFlight, timeout)
		}
		return nil
	})
	return x.writeResults(nil)
}
