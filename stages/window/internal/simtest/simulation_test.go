package simtest

import (
	"context"
	"encoding/json/v2"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/internal/storage"
	"github.com/sluice/sluice/stages/window/internal/windowtest"
	"github.com/sluice/sluice/stream"
)

var seedCount = flag.Int("seeds", 2, "the number of seeds for each simulation")

// simulation is a queue with three replicas, which are drained or killed and then replaced.
type simulation struct {
	t      *testing.T
	server *sqstest.Server
	queue  *sqstest.Queue
	// build adds a replica's stages. They must have no effect once isKilled is set.
	build    func(messages stream.Stream[sqs.Message], isKilled *atomic.Bool)
	replicas []*simulatedReplica // those that are running
	store    *virtualStore       // nil in memory
	runs     sync.WaitGroup

	random *rand.Rand // for the test's own goroutine

	mu          sync.Mutex
	faultRandom *rand.Rand
	hasFaults   bool
}

type simulatedReplica struct {
	isKilled *atomic.Bool
	cancel   context.CancelFunc
	next     awssqs.HTTPClient
}

// Do cuts a killed replica off from the queue.
func (r *simulatedReplica) Do(request *http.Request) (*http.Response, error) {
	if r.isKilled.Load() {
		return nil, sqstest.ErrRefused
	}
	return r.next.Do(request)
}

func newPipeline() *stream.Pipeline { return stream.New(stream.Logger(slog.New(slog.DiscardHandler))) }

func runOnEachStore(t *testing.T, test func(*simulation, *is.I)) {
	for name, newStore := range map[string]func(*testing.T) storage.Store{"memstore": newMemoryStore, "pgstore": newPostgresStore} {
		t.Run(name, func(t *testing.T) { runSeeds(t, []string{"events", "events.fifo"}, newStore, test) })
	}
}

func runSeeds(t *testing.T, queueNames []string, newStore func(*testing.T) storage.Store, test func(*simulation, *is.I)) {
	for seed := range uint64(flowtest.LimitIfShort(*seedCount, 1)) {
		queueName := queueNames[int(seed)%len(queueNames)]
		t.Run(fmt.Sprintf("seed=%d/%s", seed, queueName), func(t *testing.T) {
			var store *virtualStore
			if newStore != nil {
				store = newVirtualStore(t, newStore)
			}
			synctest.Test(t, func(t *testing.T) {
				s := &simulation{t: t, store: store, server: sqstest.New(), random: rand.New(rand.NewPCG(seed, 0)), faultRandom: rand.New(rand.NewPCG(seed, 1))}
				s.server.SetLatency(20 * time.Millisecond)
				s.server.SetResponseSize(1, 10, seed)
				s.server.SetFault(sqstest.Flaky(seed, 0.02))
				s.queue = s.server.CreateQueue(queueName, sqstest.QueueConfig{Visibility: 10 * time.Second})
				test(s, is.New(t))
			})
		})
	}
}

// drawFault reports true with the given probability, while faults are on.
func (s *simulation) drawFault(probability float64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hasFaults && s.faultRandom.Float64() < probability
}

func (s *simulation) setFaults(hasFaults bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hasFaults = hasFaults
}

// callSink calls write unless the sink fails first. It may be slow, and may also fail after write.
func (s *simulation) callSink(isKilled *atomic.Bool, write func()) error {
	if time.Sleep(5 * time.Millisecond); s.drawFault(0.01) {
		time.Sleep(3 * time.Second)
	}
	if isKilled.Load() || s.drawFault(0.05) {
		return errSink
	}
	if write(); s.drawFault(0.05) {
		return errSink
	}
	return nil
}

func (s *simulation) startReplicas() {
	for len(s.replicas) < replicaCount {
		replica := &simulatedReplica{isKilled: new(atomic.Bool)}
		client := s.server.Client(func(o *awssqs.Options) { replica.next, o.HTTPClient = o.HTTPClient, replica })
		p := newPipeline()
		s.build(sqs.Source(p, client, s.queue.Name(), sqs.MaxInFlight(50), sqs.WaitTime(2*time.Second)), replica.isKilled)
		s.runPipeline(p, replica)
	}
}

func (s *simulation) runPipeline(p *stream.Pipeline, replica *simulatedReplica) {
	ctx, cancel := context.WithCancel(s.t.Context())
	replica.cancel, s.replicas = cancel, append(s.replicas, replica)
	s.runs.Go(func() {
		if err := p.Run(ctx); err != nil && !replica.isKilled.Load() {
			s.t.Error(err)
		}
	})
}

// deliverWave puts events on the queue, and meanwhile drains or kills three replicas.
func (s *simulation) deliverWave(events []event) {
	putEvents(s.t, s.random, s.queue, events)
	for range 3 {
		time.Sleep(time.Duration(s.random.ExpFloat64() * float64(1500*time.Millisecond)))
		index := s.random.IntN(replicaCount)
		s.replicas[index].isKilled.Store(s.random.IntN(3) > 0)
		s.replicas[index].cancel()
		s.replicas = slices.Delete(s.replicas, index, index+1)
		s.startReplicas()
	}
}

func (s *simulation) waitForResults() {
	s.setFaults(false)
	if err := s.queue.WaitEmpty(s.t.Context()); err != nil {
		s.t.Error(err)
	}
	time.Sleep(100 * time.Second) // the longest backoff of a result, a lease, and a usual silence
}

func (s *simulation) stopReplicas() {
	s.waitForResults()
	for _, replica := range s.replicas {
		replica.cancel()
	}
	s.runs.Wait()
}

// runWorkload delivers events in waves. Most waves after the first are late, since an idle queue has closed the windows.
func (s *simulation) runWorkload(events []event) {
	s.setFaults(true)
	s.startReplicas()
	for wave := range slices.Chunk(events, len(events)/4) {
		s.deliverWave(wave)
		time.Sleep(time.Duration(10+s.random.IntN(20)) * time.Second)
	}
	s.stopReplicas()
}

// buildStoreStages has each replica run [addStoreStages], with a store and sinks that fail.
func (s *simulation) buildStoreStages(opts ...stream.Option) tableSet {
	tables := newTables()
	s.build = func(messages stream.Stream[sqs.Message], isKilled *atomic.Bool) {
		store := &windowtest.FaultyStore{Store: s.store, Latency: 10 * time.Millisecond, ShouldFail: func() bool { return isKilled.Load() || s.drawFault(0.03) }}
		addStoreStages(unpackEvents(messages), store, func(_ context.Context, table string, version windowtest.Version) error {
			return s.callSink(isKilled, func() { tables[table].Upsert(version) })
		}, opts...)
	}
	return tables
}

func TestReplicasOnAStoreGiveTheReferenceResults(t *testing.T) {
	runOnEachStore(t, func(s *simulation, is *is.I) {
		tables, events := s.buildStoreStages(), generateWorkload(s.random, 600)
		s.runWorkload(events)
		tables.compareWithReference(is, events)
		is.True(tables["sessions"].GetRetractionCount() > 0 && tables["pairs"].GetRetractionCount() > 0) // some inputs were late
	})
}

func TestInMemoryNoMessageIsDeletedBeforeItsResultsSucceed(t *testing.T) {
	runSeeds(t, []string{"events"}, nil, func(s *simulation, is *is.I) {
		var succeeded sync.Map // by an event's ID and a window's start, or the name of a stage
		type resultKey struct {
			id    string
			start any
		}
		addSink := func(results stream.Stream[[]resultKey], isKilled *atomic.Bool) {
			stages.AckSink(results, func(_ context.Context, keys []resultKey) error {
				return s.callSink(isKilled, func() {
					for _, key := range keys {
						succeeded.Store(key, true)
					}
				})
			}, stream.Workers(16))
		}
		listMembers := func(in stream.Stream[event], spec window.Spec, getStart func(time.Time) any) stream.Stream[[]resultKey] {
			results := window.Collect(in, spec, event.GetKey, event.GetTime, window.InMemory())
			return stages.Map(results, func(_ context.Context, r window.Result[string, []event]) (keys []resultKey, _ error) {
				for _, member := range r.Value {
					keys = append(keys, resultKey{member.ID, getStart(r.Start)})
				}
				return keys, nil
			})
		}
		s.build = func(messages stream.Stream[sqs.Message], isKilled *atomic.Bool) {
			forSessions, others := stages.Tee(unpackEvents(messages))
			forSliding, forJoin := stages.Tee(others)
			sides, left := stages.Route(forJoin, func(e event) bool { return e.IsRight }, []bool{true})
			addSink(listMembers(forSessions, window.Session(sessionGap), func(time.Time) any { return "session" }), isKilled)
			addSink(listMembers(forSliding, window.Sliding(2*countSlide, countSlide), func(start time.Time) any { return start.Unix() }), isKilled)
			pairs := window.Join(window.On(left, event.GetKey, event.GetTime), window.On(sides[true], event.GetKey, event.GetTime), joinBound, window.InMemory())
			addSink(stages.Map(pairs, func(_ context.Context, r window.Result[string, window.Pair[event, event]]) (keys []resultKey, _ error) {
				for _, side := range []*event{r.Value.Left, r.Value.Right} {
					if side != nil {
						keys = append(keys, resultKey{side.ID, "join"})
					}
				}
				return keys, nil
			}), isKilled)
		}
		var deletedCount atomic.Int64
		s.queue.OnDelete(func(record sqstest.Record) {
			var events []event
			if err := json.Unmarshal([]byte(record.Body), &events); err != nil {
				s.t.Error(err)
			}
			deletedCount.Add(int64(len(events)))
			for _, e := range events {
				start := e.Time.Truncate(countSlide)
				for _, part := range []any{"session", "join", start.Unix(), start.Add(-countSlide).Unix()} {
					if _, ok := succeeded.Load(resultKey{e.ID, part}); !ok {
						s.t.Errorf("event %s was deleted before its result %v succeeded", e.ID, part)
					}
				}
			}
		})
		events := generateWorkload(s.random, 400)
		s.runWorkload(events)
		is.True(deletedCount.Load() >= int64(len(events)))
	})
}
