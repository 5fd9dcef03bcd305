package inspect_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

const recordedSeconds = 20

var errDatabaseDown = errors.New("insert invoice: dial tcp db.invalid:5432: connect: connection refused")

// A recordedResponse is a body of snapshot.json and the server's time.
type recordedResponse struct {
	body string
	time time.Time
}

type messageStream = stream.Stream[sqs.Message]

// recordSnapshots runs the graph that build adds to an SQS source, in virtual time and at 20 messages a second.
// After 30 seconds it reads snapshot.json once a second.
func recordSnapshots(t *testing.T, pipelineName string, build func(messageStream)) (responses []recordedResponse) {
	runService(t, pipelineName, build, func(_ *is.I, service testService) {
		for second := -30; second < recordedSeconds; second++ {
			for i := range 20 {
				service.queue.Send(fmt.Sprint(i))
				time.Sleep(50 * time.Millisecond)
			}
			if second >= 0 {
				responses = append(responses, recordedResponse{requestPath(service.handler, "/snapshot.json").Body.String(), time.Now()})
			}
		}
	})
	return responses
}

func addMap(in messageStream, name string) messageStream {
	return stages.Map(in, func(_ context.Context, m sqs.Message) (sqs.Message, error) {
		time.Sleep(8 * time.Millisecond)
		return m, nil
	}, stream.Name(name))
}

// addSink adds a sink with four workers, each call of which takes duration and returns getError's result.
func addSink(in messageStream, name string, duration time.Duration, getError func(sqs.Message) error) {
	stages.AckSink(in, func(_ context.Context, m sqs.Message) error {
		time.Sleep(duration)
		return getError(m)
	}, stream.Name(name), stream.Workers(4))
}

func returnNoError(sqs.Message) error { return nil }

func newLinearGraph(sinkDuration time.Duration, getError func(sqs.Message) error) func(messageStream) {
	return func(in messageStream) { addSink(addMap(addMap(in, "decode"), "price"), "save", sinkDuration, getError) }
}

func buildPausedGraph(in messageStream) {
	addSink(in, "save", time.Millisecond, returnNoError)
	in.Pause()
}

// buildWideGraph has six branches, of which three are merged again. It has 12 stages and 13 edges.
func buildWideGraph(in messageStream) {
	var branches [6]messageStream
	branches[0], branches[3] = stages.Tee(in)
	for _, first := range []int{0, 3} {
		branches[first], branches[first+1] = stages.Tee(branches[first])
		branches[first+1], branches[first+2] = stages.Tee(branches[first+1])
	}
	merged := stages.Merge(addMap(branches[0], "price"), branches[1], branches[2])
	addSink(merged, "save", 20*time.Millisecond, returnNoError)
	for i, name := range []string{"audit", "notify the warehouse by webhook", "search index"} {
		addSink(branches[3+i], name, 40*time.Millisecond, returnNoError)
	}
}

var longNames = []string{
	"enrich-order-with-customer-profile-from-crm-eu-west-1", "enrich-order-with-customer-profile-from-crm-eu-west-2",
	"enrich-order-with-customer-profile-from-crm-eu-west-3",
}

// joinRecordings returns the responses of one handler for the pipelines of all recordings.
func joinRecordings(recordings ...[]recordedResponse) []recordedResponse {
	joined := slices.Clone(recordings[0])
	for i := range joined {
		var snapshots []string
		for _, recording := range recordings {
			snapshots = append(snapshots, strings.Trim(recording[i].body, "[]\n"))
		}
		joined[i].body = "[" + strings.Join(snapshots, ",") + "]"
	}
	return joined
}

// recordScenarios returns the recordings by name.
func recordScenarios(t *testing.T) map[string][]recordedResponse {
	const sinkDuration = 60 * time.Millisecond
	healthy := recordSnapshots(t, "billing", newLinearGraph(sinkDuration, returnNoError))
	paused := recordSnapshots(t, "refunds", buildPausedGraph)
	return map[string][]recordedResponse{
		"healthy":               healthy,
		"unreachable":           healthy[:5],
		"unreachable-selected":  healthy[:5],
		"unreachable-hidden":    healthy[:5],
		"paused-third-selected": append(joinRecordings(healthy, healthy, healthy)[:5], joinRecordings(healthy, healthy, paused)[5:]...),
		"problems":              recordSnapshots(t, "billing", buildGraphWithProblems),
		"stalled": recordSnapshots(t, "billing", func(in messageStream) {
			stages.AckSink(addMap(in, "decode"), hangAfter[sqs.Message](20), stream.Name("save"))
		}),
		"names": recordSnapshots(t, strings.Repeat("billing", 1500), func(in messageStream) {
			for _, name := range longNames {
				in = stages.Filter(in, func(sqs.Message) bool { return true }, stream.Name(name))
			}
			addSink(in, strings.Repeat("x", 10_000), time.Millisecond, returnNoError)
		}),
		"outage": recordSnapshots(t, "billing", newLinearGraph(sinkDuration, func(sqs.Message) error { return errDatabaseDown })),
		"slow":   recordSnapshots(t, "billing", newLinearGraph(500*time.Millisecond, returnNoError)),
		"paused": paused,
		"wide":   recordSnapshots(t, "billing", buildWideGraph),
		"markup": recordSnapshots(t, specialNames[0], func(in messageStream) {
			for _, name := range specialNames {
				in = stages.Filter(in, func(sqs.Message) bool { return true }, stream.Name(name))
			}
			addSink(in, "save", time.Millisecond, func(m sqs.Message) error {
				if m.Body == "0" {
					return errors.New(specialNames[0])
				}
				return nil
			})
		}),
	}
}
