package sqstest

import (
	"encoding/base64"
	"encoding/binary"
	"strings"
)

// A receiptHandle identifies one delivery of a message. It is self-contained, so the server stores no handles.
type receiptHandle struct{ queueSerial, sequence, receiveCount uint64 }

const (
	handlePrefix = "AQEB"
	handleSize   = 3 * 8
)

func (b *buffer) appendReceiptHandle(handle receiptHandle) {
	var raw [handleSize]byte
	binary.BigEndian.PutUint64(raw[0:], handle.queueSerial)
	binary.BigEndian.PutUint64(raw[8:], handle.sequence)
	binary.BigEndian.PutUint64(raw[16:], handle.receiveCount)
	b.appendKey("ReceiptHandle").appendRaw(`"` + handlePrefix)
	b.bytes = base64.StdEncoding.AppendEncode(b.bytes, raw[:])
	b.appendRaw(`"`)
}

// parseReceiptHandle decodes text, and reports whether it is a handle of q.
func (q *Queue) parseReceiptHandle(text string) (receiptHandle, bool) {
	encoded, hasPrefix := strings.CutPrefix(text, handlePrefix)
	raw, err := base64.StdEncoding.AppendDecode(make([]byte, 0, handleSize), []byte(encoded))
	if !hasPrefix || err != nil || len(raw) != handleSize {
		return receiptHandle{}, false
	}
	order := binary.BigEndian
	handle := receiptHandle{order.Uint64(raw[0:]), order.Uint64(raw[8:]), order.Uint64(raw[16:])}
	return handle, handle.queueSerial == q.serial
}

// findMessage returns the message that e's receipt handle refers to. If a standard queue no longer has the message,
// it returns neither a message nor an error.
func (x *exchange) findMessage(e *entry) (*message, *apiError) {
	q, inBatch := x.queue, x.action.kind == batchAction
	handle, valid := q.parseReceiptHandle(e.ReceiptHandle)
	switch m := q.received[handle.sequence]; {
	case e.ReceiptHandle == "":
		return nil, newMissingError("ReceiptHandle")
	case !valid && inBatch:
		return nil, newError("ReceiptHandleIsInvalid", `The input receipt handle "%.1024s" is not a valid receipt handle.`, e.ReceiptHandle)
	case !valid:
		return nil, newError("ReceiptHandleIsInvalid", "The input receipt handle is invalid.")
	case !q.fifo, m != nil && m.state == stateInFlight && uint64(m.receiveCount) == handle.receiveCount:
		return m, nil
	case inBatch:
		return nil, newError("ReceiptHandleIsInvalid", "The receipt handle has expired")
	default:
		return nil, newValueError("ReceiptHandle", e.ReceiptHandle, "The receipt handle has expired")
	}
}
