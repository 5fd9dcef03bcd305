package simtest

import (
	"context"
	"encoding/json/v2"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/internal/windowtest"
	"github.com/sluice/sluice/stream"
)

const (
	replicaCount  = 3
	backlogPeriod = 6 * time.Hour
	sessionGap    = 5 * time.Minute
	countSize     = 80 * time.Minute
	countSlide    = 10 * time.Minute
	joinBound     = 3 * time.Minute
)

var errSink = errors.New("injected sink failure")

type event = windowtest.Event

// generateWorkload returns a shuffled backlog in which a key has an event every four minutes on average, so that a
// late event often merges two sessions or finds a partner.
func generateWorkload(random *rand.Rand, eventCount int) []event {
	keyCount := max(eventCount/int(backlogPeriod/(4*time.Minute)), 1)
	return windowtest.GenerateEvents(random, eventCount, keyCount, time.Now().Add(-countSize), backlogPeriod)
}

func computeExpectedRows(events []event) map[string]windowtest.Rows {
	formatCount := func(members []event) string { return strconv.Itoa(len(members)) }
	return map[string]windowtest.Rows{
		"sessions": windowtest.FormatWindows(windowtest.GroupSessions(events, sessionGap), windowtest.FormatMembers),
		"counts":   windowtest.FormatWindows(windowtest.GroupFixed(events, countSize, countSlide), formatCount),
		"pairs":    windowtest.ComputeJoin(events, joinBound),
	}
}

// tableSet has the sink of each stage.
type tableSet map[string]*windowtest.Table

func newTables() tableSet { return tableSet{"sessions": {}, "counts": {}, "pairs": {}} }

func (tables tableSet) compareWithReference(is *is.I, events []event) {
	is.Helper()
	for name, expected := range computeExpectedRows(events) {
		is.NoErr(tables[name].GetRows().Compare(expected))
	}
}

// putEvents puts events on queue, up to three in a message. A producer sends some messages twice and a
// standard queue delivers some twice.
func putEvents(t *testing.T, random *rand.Rand, queue *sqstest.Queue, events []event) {
	for len(events) > 0 {
		size := min(1+random.IntN(3), len(events))
		body, err := json.Marshal(events[:size])
		if err != nil {
			t.Fatal(err)
		}
		message := sqstest.Message{Body: string(body)}
		if isFIFO(queue) {
			message.GroupID = events[0].Key
		}
		id := queue.Put(message)
		if random.IntN(10) == 0 {
			queue.Put(message)
		}
		if !isFIFO(queue) && random.IntN(10) == 0 {
			queue.Duplicate(id)
		}
		events = events[size:]
	}
}

func isFIFO(queue *sqstest.Queue) bool { return strings.HasSuffix(queue.Name(), ".fifo") }

func unpackEvents(messages stream.Stream[sqs.Message]) stream.Stream[event] {
	return stages.FlatMap(stages.Map(messages, sqs.JSON[[]event]), func(_ context.Context, events []event, emit func(event) error) error {
		for _, e := range events {
			if err := emit(e); err != nil {
				return err
			}
		}
		return nil
	})
}

type upsertFunc func(ctx context.Context, table string, version windowtest.Version) error

// addStoreStages computes sessions, sliding counts and a join from one stream, and gives each result to upsert.
func addStoreStages(events stream.Stream[event], store window.Store, upsert upsertFunc, opts ...stream.Option) {
	forSessions, others := stages.Tee(events)
	forCounts, forJoin := stages.Tee(others)
	sides, left := stages.Route(forJoin, func(e event) bool { return e.IsRight }, []bool{true})
	addStagesOnInputs(forSessions, forCounts, left, sides[true], upsert, append(opts, window.InStore(store), window.IdentifyBy(event.GetID))...)
}

func addStagesOnInputs(forSessions, forCounts, left, right stream.Stream[event], upsert upsertFunc, opts ...stream.Option) {
	buildOptions := func(name string) []stream.Option { return append([]stream.Option{stream.Name(name)}, opts...) }
	addUpsertSink(window.Collect(forSessions, window.Session(sessionGap), event.GetKey, event.GetTime, buildOptions("sessions")...),
		"sessions", upsert, formatWindow(windowtest.FormatMembers))
	addUpsertSink(window.Aggregate(forCounts, window.Sliding(countSize, countSlide), event.GetKey, event.GetTime,
		func(count int, _ event) int { return count + 1 }, func(a, b int) int { return a + b }, buildOptions("counts")...),
		"counts", upsert, formatWindow(strconv.Itoa))
	addUpsertSink(window.Join(window.On(left, event.GetKey, event.GetTime), window.On(right, event.GetKey, event.GetTime), joinBound, buildOptions("pairs")...),
		"pairs", upsert, func(r window.Result[string, window.Pair[event, event]]) (id, value string) {
			return windowtest.FormatPair(r.Value.Left, r.Value.Right), r.Key
		})
}

func formatWindow[V any](formatValue func(V) string) func(window.Result[string, V]) (id, value string) {
	return func(r window.Result[string, V]) (id, value string) {
		return windowtest.FormatWindow(r.Key, r.Start, r.End), formatValue(r.Value)
	}
}

func addUpsertSink[V any](results stream.Stream[window.Result[string, V]], table string, upsert upsertFunc, format func(window.Result[string, V]) (id, value string)) {
	stages.AckSink(results, func(ctx context.Context, r window.Result[string, V]) error {
		id, value := format(r)
		return upsert(ctx, table, windowtest.Version{ID: id, Part: r.Part, Revision: r.Revision, IsRetraction: r.Retraction, Value: value})
	}, stream.Workers(4))
}
