package delivery

import (
	"container/heap"

	"github.com/sluice/sluice/internal/deque"
)

// readyQueue yields messages in the order of their delivery. A message that has waited for its key thus starts before newer
// ones, so a frequent key gets its share of the workers, and a log's commit keeps moving. The zero value is empty.
type readyQueue struct {
	ascending deque.Queue[readyEntry] // the common case, in constant time
	others    messageHeap
}

func (q *readyQueue) Len() int { return q.ascending.Len() + len(q.others) }

func (q *readyQueue) Push(m *Message) {
	if count := q.ascending.Len(); count == 0 || q.ascending.At(count-1).sequence < m.sequence {
		q.ascending.Push(readyEntry{m.sequence, m})
	} else {
		heap.Push(&q.others, m)
	}
}

func (q *readyQueue) Pop() *Message {
	if len(q.others) > 0 && (q.ascending.Len() == 0 || q.others[0].sequence < q.ascending.At(0).sequence) {
		return heap.Pop(&q.others).(*Message)
	}
	return q.ascending.Pop().message
}

// readyEntry copies its message's sequence, because reading it from each compared message would be a cache miss.
type readyEntry struct {
	sequence uint64
	message  *Message
}

type messageHeap []readyEntry

func (h messageHeap) Len() int           { return len(h) }
func (h messageHeap) Less(i, j int) bool { return h[i].sequence < h[j].sequence }
func (h messageHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }

func (h *messageHeap) Push(value any) {
	m := value.(*Message)
	*h = append(*h, readyEntry{m.sequence, m})
}

func (h *messageHeap) Pop() any {
	last := len(*h) - 1
	m := (*h)[last].message
	(*h)[last], *h = readyEntry{}, (*h)[:last]
	return m
}
