package sqstest

import (
	"slices"
	"strconv"
	"strings"
)

// validateBatch applies the rules that all batch actions share.
func (x *exchange) validateBatch() *apiError {
	switch count := x.Entries.count; {
	case count == 0:
		return newError("EmptyBatchRequest", "There should be at least one %sRequestEntry in the request.", x.call.Action)
	case count > maxBatchSize:
		return newError("TooManyEntriesInBatchRequest", "Maximum number of entries per request are %d. You have sent %d.", maxBatchSize, count)
	}
	for i := range x.entries {
		id := x.entries[i].ID
		if !isIdentifier(id) {
			return newError("InvalidBatchEntryId", "A batch entry id can only contain alphanumeric characters, hyphens and underscores. It can be at most 80 letters long.")
		}
		for earlierIndex := range i {
			if x.entries[earlierIndex].ID == id {
				return newError("BatchEntryIdsNotDistinct", "Id %s repeated.", id)
			}
		}
	}
	return nil
}

// getBaseAction returns the action under which a call is authorized and metered: a batch counts as its single form.
func getBaseAction(action string) string { return strings.TrimSuffix(action, "Batch") }

func (e *entry) isSuccessful() bool { return e.err == nil && !e.omitted }

// applyEntries calls apply for each entry that has not failed, in order and atomically.
func (x *exchange) applyEntries(apply func(*entry) *apiError) {
	x.server.lock()
	defer x.server.unlock()
	for i := range x.entries {
		if e := &x.entries[i]; e.isSuccessful() {
			e.err = apply(e)
		}
	}
}

// writeResults writes the outcomes of the entries. If writeSuccess is not nil, it adds the members of a success.
func (x *exchange) writeResults(writeSuccess func(*entry)) *apiError {
	if writeSuccess == nil {
		writeSuccess = func(*entry) {}
	}
	if x.action.kind == singleAction {
		e := &x.entries[0]
		if e.err == nil {
			writeSuccess(e)
		}
		return e.err
	}

	// SQS guarantees no order of results. Reversing them exposes a client that matches results by index.
	response := x.response.appendKey("Successful").appendRaw(`[`)
	for i := len(x.entries) - 1; i >= 0; i-- {
		if e := &x.entries[i]; e.isSuccessful() {
			response.appendSeparator().appendRaw(`{`).appendString("Id", e.ID)
			writeSuccess(e)
			response.appendRaw(`}`)
		}
	}
	response.appendRaw(`]`)

	isFailed := func(e entry) bool { return e.err != nil && !e.omitted }
	if !slices.ContainsFunc(x.entries, isFailed) {
		return nil
	}
	response.appendKey("Failed").appendRaw(`[`)
	for _, e := range x.entries {
		if isFailed(e) {
			response.appendSeparator().appendRaw(`{`).appendString("Id", e.ID).appendString("Code", e.err.code).appendString("Message", e.err.message)
			response.appendKey("SenderFault").appendRaw(strconv.FormatBool(e.err.isSenderFault())).appendRaw(`}`)
		}
	}
	response.appendRaw(`]`)
	return nil
}
