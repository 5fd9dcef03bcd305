package broker

import (
	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/delivery"
	"github.com/sluice/sluice/stream/operator"
)

// GetReceipt returns the receipt of the one [Delivery] that handle's item is derived from, for a stage that belongs to the broker.
func GetReceipt[R any](handle operator.Handle) (receipt R, ok bool) {
	message := ack.GetOrigin(handle).Message
	if message == nil {
		return receipt, false
	}
	owner, ok := delivery.FromHandle(message).Acknowledger.(interface{ getReceipt() R })
	if ok {
		receipt = owner.getReceipt()
	}
	return receipt, ok
}

func (s *settler[R]) getReceipt() R { return *s.receipt }
