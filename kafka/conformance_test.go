//go:build synctests

package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/kafka"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

const conformanceInputCount, failingInput = 40, 7

// sinkGraph runs the scenarios of package stream's conformance suite on kafka.Sink. The harness checks that each input is settled once.
type sinkGraph struct {
	*cluster
	harness            *flowtest.Harness
	broker             *flowtest.Broker // nil for a local source
	isFIFO             bool
	partCount          int
	hasOversizedRecord bool
	failSend           func() error // if set, it runs in place of the sends of one input
}

func runOnSinkGraphs(t *testing.T, prepare func(*sinkGraph), check func(*sinkGraph)) {
	for _, source := range []string{"slice", "broker", "FIFO"} {
		for _, partCount := range []int{1, 2} {
			for _, workerCount := range []int{1, 16} {
				t.Run(fmt.Sprintf("%s/parts=%d/workers=%d", source, partCount, workerCount), func(t *testing.T) {
					runWithCluster(t, 2, func(c *cluster) {
						graph := &sinkGraph{cluster: c, harness: flowtest.NewHarness(c.t), isFIFO: source == "FIFO", partCount: partCount}
						prepare(graph)
						graph.build(source == "slice", workerCount)
						check(graph)
					})
				})
			}
		}
	}
}

func (g *sinkGraph) build(isLocal bool, workerCount int) {
	var inputs stream.Stream[int]
	if isLocal {
		inputs = g.harness.AddSliceSource(conformanceInputCount)
	} else if g.broker, inputs = g.harness.AddBroker(conformanceInputCount); g.isFIFO {
		g.broker.Group = func(input int) string { return strconv.Itoa(input % 4) }
	}
	records := stages.FlatMap(inputs, func(_ context.Context, input int, emit func(*kgo.Record) error) error {
		for range g.partCount {
			r := kgo.KeyStringRecord(strconv.Itoa(input), "")
			if g.hasOversizedRecord && input == failingInput {
				r.Value = newRandomRecord(20_000).Value
			}
			if err := emit(r); err != nil {
				return err
			}
		}
		return nil
	})
	g.NoErr(g.CreateTopic(smallTopic, 2, map[string]string{"max.message.bytes": "10000"}))
	var sendCount atomic.Int32
	kafka.Sink(records, g.newClient(), smallTopic, stream.Workers(workerCount), stream.Intercept(
		func(ctx context.Context, _ stream.Info, next func(context.Context) error) error {
			isFailing := isLocal && sendCount.Add(1) == failingInput
			for message := range broker.ListMessages[int](ctx) {
				isFailing = message.Value == failingInput
			}
			if isFailing && g.failSend != nil {
				return g.failSend()
			}
			return next(ctx)
		}))
}

// listCompleteInputs returns which inputs have all their parts in the topic, and checks that no other one is done.
func (g *sinkGraph) listCompleteInputs() (inputs []int) {
	partCounts := map[string]int{}
	for _, r := range g.read(smallTopic) {
		partCounts[string(r.Key)]++
	}
	for input := range conformanceInputCount {
		if partCounts[strconv.Itoa(input)] == g.partCount {
			inputs = append(inputs, input)
		} else if g.broker != nil {
			g.True(g.broker.GetOutcomeCodes()[input] != 'd')
		}
	}
	return inputs
}

func TestSinkCompletesEveryInput(t *testing.T) {
	runOnSinkGraphs(t, func(*sinkGraph) {}, func(g *sinkGraph) {
		g.NoErr(g.harness.Run())
		g.Equal(len(g.listCompleteInputs()), conformanceInputCount)
		g.True(g.broker == nil || g.broker.GetOutcomeCodes() == strings.Repeat("d", conformanceInputCount))
	})
}

func TestAFailureInTheSinkAffectsOnlyItsInput(t *testing.T) {
	for reason, prepare := range map[string]func(*sinkGraph){
		"MESSAGE_TOO_LARGE": func(g *sinkGraph) { g.hasOversizedRecord = true },
		"injected panic":    func(g *sinkGraph) { g.failSend = func() error { panic("injected panic") } },
	} {
		t.Run(reason, func(t *testing.T) {
			runOnSinkGraphs(t, prepare, func(g *sinkGraph) {
				err := g.harness.Run()
				completeCount := len(g.listCompleteInputs())
				if g.broker == nil {
					g.True(containsError(err, reason))
					return
				}
				g.NoErr(err)
				g.True(containsError(g.broker.GetLastOutcome(failingInput).Err, reason))
				g.Equal(strings.Count(g.broker.GetOutcomeCodes(), "f"), 1)
				g.True(g.isFIFO || completeCount == conformanceInputCount-1)
			})
		})
	}
}

func TestAFatalErrorInTheSinkEndsRun(t *testing.T) {
	runOnSinkGraphs(t, func(g *sinkGraph) { g.failSend = func() error { return stream.Fatal(errFailed) } }, func(g *sinkGraph) {
		g.True(errors.Is(g.harness.Run(), errFailed))
		g.True(len(g.listCompleteInputs()) < conformanceInputCount)
	})
}

func TestADrainOfTheSinkFailsNoInput(t *testing.T) {
	for name, outage := range map[string]time.Duration{"the brokers recover": 3 * time.Second, "the drain times out": time.Minute} {
		t.Run(name, func(t *testing.T) {
			runOnSinkGraphs(t, func(*sinkGraph) {}, func(g *sinkGraph) {
				fault := g.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.NotEnoughReplicas, Count: -1})
				defer time.AfterFunc(outage, fault.Remove).Stop()
				g.harness.Start()
				time.Sleep(time.Second)
				err := g.harness.Stop()
				g.True(g.harness.Elapsed() < 30*time.Second)
				if completeCount := len(g.listCompleteInputs()); g.partCount == 1 { // a drain releases a part that waits for its key
					g.Equal(completeCount > 0, outage < time.Minute)
				}
				if g.broker != nil {
					g.Equal(err == nil, outage < time.Minute)
					g.True(!strings.Contains(g.broker.GetOutcomeCodes(), "f"))
				}
			})
		})
	}
}
