package engine

import (
	"cmp"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/ring"
)

const (
	initialEdgeCapacity = 4
	maxEdgeCapacity     = 1024
)

// Edge is a bounded buffer between two stages.
//
// A single writer publishes each item with one atomic store and no lock, so no item is ever delayed. A single reader
// takes all items under one lock. Neither waits while it holds mu, and neither selects on a context: a hard stop
// abandons the edge, which wakes both ends and releases the items that it holds or receives later.
type Edge[T any] struct {
	Properties Properties
	// HasConcurrentWriters must be set if several goroutines can write at once.
	HasConcurrentWriters bool
	// Label names the edge in errors, if its writer has several outputs.
	Label string

	writer         *Stage
	carriesBatches bool        // of a broker's messages, as far as its type shows
	wakeOnWrite    atomic.Bool // a reader is idle, or the edge is abandoned
	buffer         ring.Buffer[ack.Item[T]]

	edgeState
}

// edgeState is the part of an edge that does not depend on its item type, and so is compiled once. The lock guards the fields
// up to reader. It comes first, to share a cache line with the buffer's read position.
type edgeState struct {
	mu                 sync.Mutex
	sizer              ring.Sizer
	hasFixedCapacity   bool
	idleReaderCount    int // readers that wait for an item, or are about to
	blockedWriterCount int
	hasSpinner         bool // an idle reader is measuring the rate of the others
	wakeWriterOnIdle   bool
	isClosed           bool
	isAbandoned        bool
	isEnded            bool        // its last reader has seen the end
	retries            *retryQueue // nil until it is needed
	wakeWriterOnRead   bool

	reader *Stage
	onWake func() // if not nil, called before the reader is woken
}

func newEdge[T any](writer *Stage) *Edge[T] {
	sizer := ring.NewSizer(initialEdgeCapacity, maxEdgeCapacity, unsafe.Sizeof(ack.Item[T]{}))
	return &Edge[T]{writer: writer, edgeState: edgeState{sizer: sizer}, HasConcurrentWriters: writer.Workers.Max > 1}
}

// GetStream returns the edge's reading end.
func (e *Edge[T]) GetStream() Stream[T] { return Stream[T]{e} }

// GetWriter returns the stage that writes the edge.
func (e *Edge[T]) GetWriter() *Stage { return e.writer }

// Put writes an item, and blocks while the edge is full.
func (e *Edge[T]) Put(item ack.Item[T]) {
	if e.Properties.CountsTowardPrefetch {
		ack.AddWaiting(item.Handle, +1)
	}
	if e.carriesBatches && ack.FindIndexableBatch(item.Handle) != nil {
		item.Handle = addCheckpoint(e, item.Value, item.Handle)
	}
	if e.HasConcurrentWriters || !e.buffer.TryWrite(item) {
		e.putLocked(item)
	} else if e.wakeOnWrite.Load() {
		e.notifyReader()
	}
}

// PutSome writes as many of values as fit, and at least one, with a local source's handle. It returns the rest.
func (e *Edge[T]) PutSome(values []T, handle *ack.Local) []T {
	count := e.buffer.WriteFunc(len(values), func(slots []ack.Item[T], offset int) {
		for i, value := range values[offset:][:len(slots)] {
			slots[i] = ack.Item[T]{Value: value, Handle: handle}
		}
	})
	if count == 0 {
		e.putLocked(ack.Item[T]{Value: values[0], Handle: handle})
		return values[1:]
	}
	if e.wakeOnWrite.Load() {
		e.notifyReader()
	}
	return values[count:]
}

func (e *Edge[T]) putLocked(item ack.Item[T]) {
	activity, hasWaited := &e.writer.Activity, false
	e.mu.Lock()
	for !e.isClosed && !e.buffer.TryWrite(item) {
		if e.reserveCapacity() {
			continue
		}
		e.blockedWriterCount++
		e.mu.Unlock()
		activity.waitForSignal(&activity.capacitySignal, nil)
		e.mu.Lock()
		e.blockedWriterCount--
		hasWaited = true
	}
	isClosed := e.isClosed
	wakeWriter := hasWaited && e.blockedWriterCount > 0 && (isClosed || e.buffer.Len() < e.sizer.Capacity)
	wakeReader := !isClosed && e.wakeOnWrite.Load() && e.wakeOnWrite.Swap(false)
	e.mu.Unlock()

	if wakeWriter {
		activity.capacitySignal.notify()
	}
	if wakeReader {
		e.wakeReader()
	}
	if isClosed {
		e.releaseUnread(item.Handle)
	}
}

// reserveCapacity reports whether another item fits. An edge whose messages no broker counts stays short, or it
// would draw messages in bursts that the broker has not prefetched for.
func (e *Edge[T]) reserveCapacity() bool {
	isAdaptive := !e.hasFixedCapacity && (!e.Properties.FromBroker || e.Properties.CountsTowardPrefetch)
	if isAdaptive && e.buffer.Len() >= e.sizer.Capacity {
		e.sizer.Update(e.buffer.GetReadCount(), e.writer.Pipeline.GetUptime)
	}
	return e.buffer.Reserve(e.sizer.Capacity)
}

func (e *Edge[T]) notifyReader() {
	e.mu.Lock()
	isAbandoned := e.isAbandoned
	e.wakeOnWrite.Store(isAbandoned)
	e.mu.Unlock()
	if isAbandoned {
		e.abandon()
	} else {
		e.wakeReader()
	}
}

func (e *edgeState) wakeReader() {
	if e.onWake != nil {
		e.onWake()
	}
	e.reader.Activity.Wake()
}

// HasIdleReader reports whether a reader waits for an item, and none is buffered for it. If not, the next idle reader wakes the writer.
func (e *Edge[T]) HasIdleReader() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.wakeWriterOnIdle = (e.idleReaderCount == 0 || e.buffer.Len() > 0) && !e.isClosed
	return !e.wakeWriterOnIdle
}

// HasCapacity reports whether the edge's only writer can put an item without blocking. If not, the next read wakes it.
func (e *Edge[T]) HasCapacity() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.wakeWriterOnRead = !e.isClosed && !e.reserveCapacity()
	return !e.wakeWriterOnRead
}

// Close tells the reader that no more items will come. A stage's outputs are closed when it ends.
func (e *edgeState) Close() {
	e.mu.Lock()
	e.markClosed()
	e.mu.Unlock()
	e.wakeReader()
}

func (e *Edge[T]) abandon() {
	e.mu.Lock()
	e.markClosed()
	e.isAbandoned = true
	e.wakeOnWrite.Store(true)
	unread, unreadRetries := e.buffer.ReadAll(nil), e.takeUnreadRetries()
	e.mu.Unlock()
	e.wakeReader()
	e.writer.Activity.capacitySignal.notify()
	for _, item := range unread {
		e.releaseUnread(item.Handle)
	}
	for _, checkpoint := range unreadRetries {
		e.reader.Release(checkpoint)
	}
}

func (e *Edge[T]) releaseUnread(handle ack.Handle) {
	if e.Properties.CountsTowardPrefetch {
		ack.AddWaiting(handle, -1)
	}
	e.reader.Release(handle)
}

func (e *Edge[T]) getEnds() (writer, reader *Stage) { return e.writer, e.reader }

func (e *Edge[T]) getLabel() string { return cmp.Or(e.Label, "output") }

func (e *Edge[T]) getCounts() (written, read uint64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	read = e.buffer.GetReadCount()
	return read + uint64(e.buffer.Len()), read
}

func (e *edgeState) isWriterBlocked() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.blockedWriterCount > 0
}

// isBlockedByFastReader reports whether a writer waits although the edge has its largest capacity.
func (e *Edge[T]) isBlockedByFastReader() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.blockedWriterCount > 0 && e.sizer.Capacity == e.sizer.GetLimit()
}
