package sqstest

import (
	"cmp"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Server is an emulated SQS. Its methods, and those of its queues, are safe for concurrent use.
type Server struct {
	messageIDCount atomic.Uint64
	settings       atomic.Pointer[serverSettings] // replaced whole, under mu

	// mu guards the fields below and the state of every queue. Nothing blocks while it is held, and bodies are
	// parsed, hashed and copied outside it.
	mu            sync.Mutex
	scheduler     scheduler
	queues        map[string]*Queue    // by path, "account/name"
	deletedAt     map[string]time.Time // by path
	createdCount  uint64
	changedQueues []*Queue // queues whose waiters must be rechecked
	requests      Requests
}

// Requests counts the calls made to a server, including the SDK's retries and calls that a fault failed.
type Requests struct {
	Total         int
	ByAction      map[string]int // by API name, such as "DeleteMessageBatch"
	EmptyReceives int            // receives that returned no message
	Throttled     int            // calls that exceeded [QueueConfig.CallsPerSecond]
}

// New returns a server with no queues.
func New() *Server {
	s := &Server{
		queues:    map[string]*Queue{},
		deletedAt: map[string]time.Time{},
		requests:  Requests{ByAction: map[string]int{}},
	}
	s.settings.Store(&serverSettings{baseURL: defaultBaseURL, minResponseSize: maxBatchSize, maxResponseSize: maxBatchSize})
	return s
}

// Requests returns the counts so far.
func (s *Server) Requests() Requests {
	s.lock()
	defer s.unlock()
	requests := s.requests
	requests.ByAction = maps.Clone(requests.ByAction)
	return requests
}

// Queue returns the queue of that name, or nil. A queue of another account is named "account/name".
func (s *Server) Queue(name string) *Queue {
	s.lock()
	defer s.unlock()
	return cmp.Or(s.queues[defaultAccount+"/"+name], s.queues[name])
}

// findQueueByARN returns the queue that arn names in any region, or nil. It also reports whether arn is an SQS ARN.
// The server must be locked.
func (s *Server) findQueueByARN(arn string) (q *Queue, wellFormed bool) {
	parts := strings.Split(arn, ":")
	if len(parts) != 6 || parts[0] != "arn" || parts[2] != "sqs" {
		return nil, false
	}
	return s.queues[parts[4]+"/"+parts[5]], true
}

// lock acquires the mutex and runs, in order, the timers that have become due since it was last held.
func (s *Server) lock() {
	s.mu.Lock()
	s.advanceTo(time.Now())
}

// unlock delivers newly available messages to waiting polls, and releases the mutex.
func (s *Server) unlock() {
	s.advanceTo(s.scheduler.now)
	s.scheduler.updateWakeTimer(s)
	s.mu.Unlock()
}

// advanceTo rechecks waiters after all timers of an instant have run, not after each timer, so that messages whose
// visibility timeouts expire together can be received together.
func (s *Server) advanceTo(target time.Time) {
	for {
		for i := 0; i < len(s.changedQueues); i++ { // a receive can dead-letter a message, which appends another queue
			s.changedQueues[i].wakeWaiters()
		}
		s.changedQueues = s.changedQueues[:0]
		if !s.scheduler.runNextInstant(target) {
			return
		}
	}
}
