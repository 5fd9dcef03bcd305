package sqstest

import (
	"container/heap"
	"time"
)

// A scheduler holds a server's timers. Its clock advances only when the server is locked, so a runtime timer is
// needed only while a caller is blocked.
type scheduler struct {
	now          time.Time
	timers       timerHeap
	lastSerial   uint64
	blockedCount int // callers that wait in a long poll or in WaitEmpty
	wakeTimer    *time.Timer
	wakeAt       time.Time // when wakeTimer fires; zero if it is stopped
}

// A timer calls its handler at a deadline, with the server locked.
type timer struct {
	handler   interface{ onDeadline() }
	deadline  time.Time
	serial    uint64 // orders equal deadlines, so that runs are deterministic
	heapIndex int    // the index in the heap plus one; zero if the timer is not scheduled
}

func (t *timer) isScheduled() bool { return t.heapIndex > 0 }

func (s *scheduler) scheduleTimer(t *timer, deadline time.Time) {
	s.cancelTimer(t)
	s.lastSerial++
	t.deadline, t.serial = deadline, s.lastSerial
	heap.Push(&s.timers, t)
}

func (s *scheduler) cancelTimer(t *timer) {
	if t.isScheduled() {
		heap.Remove(&s.timers, t.heapIndex-1)
	}
}

// runNextInstant advances to the earliest deadline and runs its timers. If no timer is due by limit, it advances to
// limit and returns false.
func (s *scheduler) runNextInstant(limit time.Time) bool {
	if !s.hasTimerDueBy(limit) {
		s.now = limit
		return false
	}
	s.now = s.timers[0].deadline
	for s.hasTimerDueBy(s.now) {
		t := s.timers[0]
		s.cancelTimer(t)
		t.handler.onDeadline()
	}
	return true
}

func (s *scheduler) hasTimerDueBy(limit time.Time) bool {
	return len(s.timers) > 0 && !s.timers[0].deadline.After(limit)
}

// updateWakeTimer ensures that server is locked no later than the next deadline, if a caller is blocked.
func (s *scheduler) updateWakeTimer(server *Server) {
	if s.blockedCount == 0 || len(s.timers) == 0 {
		if !s.wakeAt.IsZero() {
			s.wakeTimer.Stop()
			s.wakeAt = time.Time{}
		}
		return
	}
	nextDeadline := s.timers[0].deadline
	if s.wakeAt.After(s.now) && !s.wakeAt.After(nextDeadline) {
		return
	}
	s.wakeAt = nextDeadline
	if s.wakeTimer != nil {
		s.wakeTimer.Reset(time.Until(nextDeadline))
		return
	}
	s.wakeTimer = time.AfterFunc(time.Until(nextDeadline), func() {
		server.lock()
		defer server.unlock()
		s.wakeAt = time.Time{}
	})
}

type timerHeap []*timer

func (h timerHeap) Len() int { return len(h) }

func (h timerHeap) Less(i, j int) bool {
	if order := h[i].deadline.Compare(h[j].deadline); order != 0 {
		return order < 0
	}
	return h[i].serial < h[j].serial
}

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i+1, j+1
}

func (h *timerHeap) Push(element any) {
	*h = append(*h, element.(*timer))
	(*h)[len(*h)-1].heapIndex = len(*h)
}

func (h *timerHeap) Pop() any {
	lastIndex := len(*h) - 1
	t := (*h)[lastIndex]
	(*h)[lastIndex], t.heapIndex = nil, 0
	*h = (*h)[:lastIndex]
	return t
}
