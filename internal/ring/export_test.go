package ring

// GetSlots returns the backing array.
func (b *Buffer[T]) GetSlots() []T { return b.slots }
