// Package wakeup signals a goroutine through a channel of capacity one, in which repeated signals merge.
package wakeup

// Send signals the channel without blocking. It takes no lock while a signal is pending.
func Send(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
