package builtin

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/internal/delivery"
	"github.com/sluice/sluice/internal/deque"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/keysem"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

const (
	queuedPerWorker  = 10
	minQueueCapacity = 100
	// maxReadCount bounds the items that are read between two checks of what has been settled.
	maxReadCount = 64
)

// AnyOrder is the setting behind ordering.AnyOrder. It turns off [Keyed.RequiresOrder].
var AnyOrder = operator.NewSetting[bool]("AnyOrder", nil)

// Keyed describes a stage that gives each key a number of permits, and queues the items that have none, in order. It accepts
// [stream.Parking] and [stream.Overflow], and a drain releases the queued messages. The hooks run on the stage's one goroutine.
type Keyed[K comparable, T any] struct {
	// Key returns an item's key. If it panics, or returns a key that no map can hold, that item fails.
	Key           func(T) K
	PermitsPerKey int
	// OnAcquire is called when an item has acquired a permit. It either emits [Permit.Bind], or passes the item on in another
	// way and sees to it that [Permit.Release] is called.
	OnAcquire func(*Permit[K, T])

	// OnSettle, if not nil, is called with the status of each bound item, before its permit is released.
	OnSettle func(K, stream.Status)
	// OnTimer, if not nil, is called on each iteration. It returns when it must be called again, or zero.
	OnTimer func() time.Time
	// MaxKeys, if positive, stops the reading while that many keys have a permit.
	MaxKeys int
	// ReadsBeforeDispatch reads all available items before it calls OnAcquire for any, so that runs can form.
	ReadsBeforeDispatch bool
	// RequiresOrder has Run reject the graph if a parallel stage has already lost the order of the source.
	RequiresOrder bool
}

// Run has the stage read in as k describes.
func (k Keyed[K, T]) Run(stage *operator.Stage, in *operator.Input[T]) {
	kernel := getKernel(stage)
	s := &keyedScheduler[K, T]{
		Keyed: k, stage: stage, in: in, semaphore: keysem.New[K, operator.Item[T]](k.PermitsPerKey),
		maxSuspended: 2 * kernel.Pipeline.SuspensionBound, // a source's bound applies to its messages and to their further parts
		capacity:     engine.ParkingSetting.Get(&kernel.Options, 0), overflowDelay: engine.OverflowSetting.Get(&kernel.Options, 0),
	}
	s.semaphore.OnSuspend = func(item operator.Item[T], delta int) { delivery.AddBlocked(item.Handle, delta) }
	s.getValidKey = func(value T) K { return argument.RequireValidKey(k.Key(value)) }
	stage.AddBuildErrors(argument.RequireNonNil("key function", k.Key != nil))
	if s.overflowDelay > 0 && !kernel.Properties.FromBroker {
		stage.AddBuildErrors(fmt.Errorf("Overflow(delay=%v) requires a broker's source upstream, and there is none: remove the option", s.overflowDelay))
	}
	if reorderedBy := kernel.Properties.ReorderedBy; k.RequiresOrder && !AnyOrder.Get(stage, false) && reorderedBy != "" {
		stage.AddBuildErrors(fmt.Errorf("stage %q runs in parallel before it and has lost the order to keep: "+
			"group before that stage, make that stage an ordering.Map, or pass ordering.AnyOrder", reorderedBy))
	}
	stage.OnSnapshot(func(snapshot *stream.StageSnapshot) { snapshot.Holding = int(s.queuedCount.Load()) })
	kernel.OnStart(func() {
		if s.capacity == 0 {
			s.capacity = minQueueCapacity
			for _, later := range engine.ListDownstream(kernel) {
				s.capacity = max(s.capacity, queuedPerWorker*later.GetConcurrency())
			}
		}
		stage.Describe("parking", s.capacity)
	})
	stage.Run(s.run)
}

// Permit is one item's right to proceed under its key. It is valid until it is released.
type Permit[K comparable, T any] struct {
	Item operator.Item[T]

	handle    ack.Permit
	queue     *keysem.KeyQueue[K, operator.Item[T]]
	scheduler *keyedScheduler[K, T]
	status    stream.Status
	previous  *Permit[K, T] // in the scheduler's list of settled permits
}

// GetKey returns the item's key.
func (p *Permit[K, T]) GetKey() K { return p.queue.Key }

// Bind returns the item with a handle that releases the permit when the item is settled.
func (p *Permit[K, T]) Bind() operator.Item[T] {
	return operator.Item[T]{Value: p.Item.Value, Handle: p.BindHandle(p.Item.Handle)}
}

// BindHandle is Bind for an item that the permit's item has become a part of.
func (p *Permit[K, T]) BindHandle(handle operator.Handle) operator.Handle {
	p.handle = ack.Permit{Inner: handle, Listener: (*permitListener[K, T])(p)}
	return &p.handle
}

// Release releases a permit that is not bound, so that the next item of its key can acquire it.
func (p *Permit[K, T]) Release() {
	s := p.scheduler
	if next, ok := s.semaphore.Release(p.queue); ok {
		s.acquired.Push(s.newPermit(p.queue, next))
	}
	*p = Permit[K, T]{}
	s.freePermits = append(s.freePermits, p)
}

// CountQueued returns the number of items that are queued under the key.
func (p *Permit[K, T]) CountQueued() int { return p.queue.Len() }

// TakeQueued removes the first item that is queued under the key, so that it can join a run under this permit.
func (p *Permit[K, T]) TakeQueued() operator.Item[T] {
	return p.scheduler.semaphore.RemoveFirst(p.queue)
}

// permitListener is a Permit as its handle sees it.
type permitListener[K comparable, T any] Permit[K, T]

func (l *permitListener[K, T]) OnSettle(status ack.Status) {
	s := l.scheduler
	l.status = status.Normalize()
	for l.previous = s.lastSettled.Load(); !s.lastSettled.CompareAndSwap(l.previous, (*Permit[K, T])(l)); {
		l.previous = s.lastSettled.Load()
	}
	s.stage.Wake()
}

// OnSuspend implements [delivery.SuspensionListener].
func (l *permitListener[K, T]) OnSuspend(delta int) {
	s := l.scheduler
	s.mu.Lock()
	s.suspensions = append(s.suspensions, suspensionChange[K, T]{l.queue, delta})
	s.hasSuspensions.Store(true)
	s.mu.Unlock()
	s.stage.Wake()
}

type suspensionChange[K comparable, T any] struct {
	queue *keysem.KeyQueue[K, operator.Item[T]]
	delta int
}

func (l *permitListener[K, T]) IsBlocking() bool { return l.queue.HasWaiters() }

// keyedScheduler is the loop of a keyed stage. Only its goroutine accesses the semaphore. A settlement adds the permit to the
// list that ends at lastSettled, and wakes that goroutine.
type keyedScheduler[K comparable, T any] struct {
	Keyed[K, T]
	stage         *operator.Stage
	in            *operator.Input[T]
	getValidKey   func(T) K
	capacity      int
	maxSuspended  int
	overflowDelay time.Duration

	semaphore            *keysem.Semaphore[K, operator.Item[T]]
	acquired             deque.Queue[*Permit[K, T]]
	freePermits, scratch []*Permit[K, T]
	releasedKeys         map[K]bool // in a drain, the keys that have had an item released
	queuedCount          atomic.Int64

	_              [64]byte // keeps what other goroutines write off the cache lines above
	lastSettled    atomic.Pointer[Permit[K, T]]
	hasSuspensions atomic.Bool
	mu             sync.Mutex
	suspensions    []suspensionChange[K, T]
}

func (s *keyedScheduler[K, T]) run() {
	for {
		s.releaseSettled()
		var deadline time.Time
		if s.OnTimer != nil {
			deadline = s.OnTimer()
		}
		if s.stage.IsDraining() {
			s.releaseQueued()
		}
		hasProgress := s.dispatch()
		hasProgress = s.read() || hasProgress
		if count := int64(s.semaphore.CountQueued()); count != s.queuedCount.Load() {
			s.queuedCount.Store(count)
		}
		switch {
		case hasProgress:
		case s.semaphore.CountQueued() == 0 && (s.in.IsEnded() || s.stage.IsHalted()):
			for s.in.Next() != nil { // a halted input releases the items that it has buffered
			}
			return
		default:
			s.stage.Wait(deadline)
		}
	}
}

func (s *keyedScheduler[K, T]) releaseSettled() {
	s.scratch = s.scratch[:0]
	if s.lastSettled.Load() != nil {
		for permit := s.lastSettled.Swap(nil); permit != nil; permit = permit.previous {
			s.scratch = append(s.scratch, permit)
		}
	}
	if s.hasSuspensions.Load() { // after the permits are taken and before they are released, which invalidates their queues
		s.mu.Lock()
		suspensions := s.suspensions
		s.suspensions = nil
		s.hasSuspensions.Store(false)
		s.mu.Unlock()
		for _, change := range suspensions {
			s.semaphore.AddSuspended(change.queue, change.delta)
		}
	}
	for _, permit := range slices.Backward(s.scratch) {
		if s.OnSettle != nil {
			s.OnSettle(permit.GetKey(), permit.status)
		}
		if permit.status != stream.Done && s.stage.IsDraining() { // a run that has failed can have released members
			s.markReleased(permit.GetKey())
		}
		permit.Release()
	}
}

func (s *keyedScheduler[K, T]) markReleased(key K) {
	if s.releasedKeys == nil {
		s.releasedKeys = map[K]bool{}
	}
	s.releasedKeys[key] = true
}

func (s *keyedScheduler[K, T]) newPermit(queue *keysem.KeyQueue[K, operator.Item[T]], item operator.Item[T]) (permit *Permit[K, T]) {
	if count := len(s.freePermits); count > 0 {
		permit, s.freePermits = s.freePermits[count-1], s.freePermits[:count-1]
	} else {
		permit = new(Permit[K, T])
	}
	permit.Item, permit.queue, permit.scheduler = item, queue, s
	return permit
}

func (s *keyedScheduler[K, T]) dispatch() (hasProgress bool) {
	for ; s.acquired.Len() > 0; hasProgress = true {
		permit := s.acquired.Pop()
		if s.stage.IsDraining() && (s.stage.IsHalted() || s.releasedKeys[permit.GetKey()] && ack.CanRequeue(permit.Item.Handle)) {
			s.stage.Release(permit.Item.Handle)
			permit.Release()
			continue
		}
		s.OnAcquire(permit)
	}
	return hasProgress
}

func (s *keyedScheduler[K, T]) isFull() bool {
	// Items behind suspended keys have a bound of their own, so that they keep no other key from being read.
	queuedCount := s.semaphore.CountQueued() - min(s.semaphore.CountSuspended(), s.maxSuspended)
	if s.overflowDelay > 0 {
		queuedCount /= 2 // leaves capacity for the other keys while a hot key's messages are released
	}
	return queuedCount >= s.capacity || s.MaxKeys > 0 && s.semaphore.CountKeys() >= s.MaxKeys && !s.stage.IsDraining()
}

func (s *keyedScheduler[K, T]) read() (hasProgress bool) {
	for i := 0; i < maxReadCount && !s.isFull(); i++ {
		item := s.in.Poll()
		if item == nil {
			break
		}
		hasProgress = true
		key, ok := operator.Apply(s.stage, item, s.getValidKey)
		if !ok || s.overflowDelay > 0 && s.releaseOverflow(key, item.Handle) {
			continue
		}
		if s.semaphore.CountSuspended() > 0 && s.semaphore.IsSuspended(key) && delivery.HideAtBound(getKernel(s.stage), item.Handle) {
			continue
		}
		if queue, isAcquired := s.semaphore.Acquire(key, *item); isAcquired {
			s.acquired.Push(s.newPermit(queue, *item))
		}
		if !s.ReadsBeforeDispatch {
			s.dispatch()
		}
	}
	return hasProgress
}

// releaseOverflow defers an item of a hot key if the queues are full and it can wait elsewhere.
func (s *keyedScheduler[K, T]) releaseOverflow(key K, handle operator.Handle) bool {
	if s.semaphore.CountQueued() < s.capacity || !s.semaphore.IsHotKey(key) {
		return false
	}
	if origin := ack.GetOrigin(handle); origin.FromLocal || origin.MustFinishOnDrain && !delivery.CanHold(handle) {
		return false
	}
	delivery.Defer(getKernel(s.stage), handle, time.Now().Add(s.overflowDelay))
	return true
}

// releaseQueued releases the queued items that a stop may take back, from the end of each queue.
func (s *keyedScheduler[K, T]) releaseQueued() {
	if s.semaphore.CountQueued() == 0 {
		return
	}
	for queue := range s.semaphore.ListQueues() {
		for queue.Len() > 0 && (s.stage.IsHalted() || ack.CanRequeue(queue.At(queue.Len()-1).Handle)) {
			s.markReleased(queue.Key)
			s.stage.Release(s.semaphore.RemoveLast(queue).Handle)
		}
	}
}
