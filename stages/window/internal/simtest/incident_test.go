package simtest

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/matryer/is"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/internal/windowtest"
	"github.com/sluice/sluice/stream"
)

func TestAReplayAfterAFailoverToALaggingStandbyGivesTheReferenceResults(t *testing.T) {
	runOnEachStore(t, func(s *simulation, is *is.I) {
		tables := s.buildStoreStages()
		events := generateWorkload(s.random, 300)
		s.startReplicas()
		s.setFaults(true)
		s.deliverWave(events[:100])
		is.NoErr(s.store.copyToStandby())
		s.deliverWave(events[100:250])
		s.waitForResults()

		s.store.failOver()
		putEvents(s.t, s.random, s.queue, events[:250])
		s.waitForResults()
		putEvents(s.t, s.random, s.queue, events[250:])
		s.stopReplicas()
		tables.compareWithReference(is, events)
	})
}

func TestThePartsOfWindowsPastTheirRetentionAddUpToTheReference(t *testing.T) {
	runOnEachStore(t, func(s *simulation, is *is.I) {
		const retention = 40 * time.Second // longer than a message's redelivery takes
		tables := s.buildStoreStages(window.Retention(retention))
		events := generateWorkload(s.random, 300)
		s.startReplicas()
		for i, wave := range slices.Collect(slices.Chunk(events, 75)) {
			s.setFaults(true)
			s.deliverWave(wave)
			if s.setFaults(false); i == 1 { // a killed replica's leases can delay a wave until the next, so one gap is made certain
				s.waitForResults()
			}
			time.Sleep(retention + time.Duration(s.random.IntN(20))*time.Second) // some windows have been purged
		}
		s.stopReplicas()

		sums := tables["counts"].SumParts(func(a, b string) string {
			first, _ := strconv.Atoi(a)
			second, _ := strconv.Atoi(b)
			return strconv.Itoa(first + second)
		})
		is.NoErr(sums.Compare(computeExpectedRows(events)["counts"]))
		is.True(len(tables["counts"].GetRows()) > len(sums)) // some windows have several parts
		var ids []string
		for _, members := range tables["sessions"].GetRows() {
			ids = append(ids, strings.Split(members, ",")...)
		}
		slices.Sort(ids)
		is.Equal(strings.Join(ids, ","), windowtest.FormatMembers(events)) // each event is in exactly one session
	})
}

// Each replica has its own ordered queue. One is fast, one slow, one unreachable at first, and one empty.
func TestSkewedIdleAndUnreachableReplicasCloseNoWindowEarly(t *testing.T) {
	runOnEachStore(t, func(s *simulation, is *is.I) {
		events := generateWorkload(s.random, 240)
		slices.SortFunc(events, func(a, b event) int { return a.Time.Compare(b.Time) })
		tables := newTables()
		var resultCount atomic.Int64
		for index, delay := range []time.Duration{0, time.Duration(200+s.random.IntN(400)) * time.Millisecond, 0, 0} {
			server := sqstest.New()
			queue := server.CreateQueue("events.fifo", sqstest.QueueConfig{})
			for i := index; i < len(events) && index < 3; i += 3 {
				body, err := json.Marshal(events[i])
				is.NoErr(err)
				queue.Put(sqstest.Message{Body: string(body), GroupID: "all"})
			}
			if server.SetLatency(20 * time.Millisecond); index == 2 {
				server.SetFault(func(call sqstest.Call) (fault sqstest.Fault) {
					if call.Action == "ReceiveMessage" {
						fault.Err = sqstest.ErrRefused
					}
					return fault
				})
				time.AfterFunc(time.Duration(20+s.random.IntN(40))*time.Second, func() { server.SetFault(nil) })
			}
			p := newPipeline()
			decoded := stages.Map(sqs.Source(p, server.Client(), queue.Name()), func(ctx context.Context, message sqs.Message) (event, error) {
				time.Sleep(delay)
				return sqs.JSON[event](ctx, message)
			})
			addStoreStages(decoded, s.store, func(_ context.Context, table string, version windowtest.Version) error {
				resultCount.Add(1)
				tables[table].Upsert(version)
				return nil
			})
			s.runPipeline(p, &simulatedReplica{isKilled: new(atomic.Bool)})
		}
		s.stopReplicas()
		tables.compareWithReference(is, events)
		is.Equal(int(resultCount.Load()), len(tables["sessions"].GetRows())+len(tables["counts"].GetRows())+len(tables["pairs"].GetRows()))
	})
}

type (
	generatedScalars struct {
		Signed   int64
		Unsigned uint64
		Float    float64
		Text     string
		Duration time.Duration
		Bytes    [3]byte
	}
	generatedTree struct {
		Label    *string `json:"label,omitempty"`
		Data     []byte
		Counts   map[int8][]uint16
		Children map[string]*generatedScalars
	}
)

func TestGeneratedValuesLeaveAStoreUnchanged(t *testing.T) {
	runOnEachStore(t, func(s *simulation, is *is.I) {
		checkGeneratedValues[generatedScalars](s, is)
		checkGeneratedValues[[]generatedTree](s, is)
	})
}

func checkGeneratedValues[T any](s *simulation, is *is.I) {
	type indexed struct {
		Index int
		Value T
	}
	values, generator := make([]indexed, 20), rapid.Make[T]()
	for i := range values {
		values[i] = indexed{i, generator.Example(s.random.Int())}
	}
	p := newPipeline()
	results := window.Collect(stream.FromSlice(p, values), window.Session(time.Hour), func(indexed) bool { return true },
		func(v indexed) time.Time { return time.Unix(int64(v.Index), 0) },
		window.InStore(s.store), stream.Name(fmt.Sprintf("%T", *new(T))), window.IdentifyBy(func(v indexed) string { return strconv.Itoa(v.Index) }))
	var stored []indexed
	stages.AckSink(results, func(_ context.Context, r window.Result[bool, []indexed]) error {
		stored = r.Value
		return nil
	})
	is.NoErr(p.Run(s.t.Context()))
	is.Equal(stored, values)
}
