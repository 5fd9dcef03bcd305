package inspect_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/inspect"
	"github.com/sluice/sluice/stream/operator"
)

// readSnapshot returns snapshot.json, and asserts that stages.txt and the probes show the same verdict.
func (s testService) readSnapshot(is *is.I) stream.Snapshot {
	is.Helper()
	synctest.Wait()
	var snapshots []stream.Snapshot
	is.NoErr(json.Unmarshal(requestPath(s.handler, "/snapshot.json").Body.Bytes(), &snapshots))
	health := snapshots[0].Health
	for _, path := range []string{"/stages.txt", "/livez", "/readyz"} {
		is.True(strings.Contains(requestPath(s.handler, path).Body.String(), "\n  health: "+string(health.Status)+". "))
	}
	is.Equal(requestPath(s.handler, "/readyz").Code == 200, health.IsReady)
	return snapshots[0]
}

// watchStatuses polls as the page does, and returns each status that differs from the one before.
func (s testService) watchStatuses(is *is.I, seconds, messagesPerSecond int) (statuses []stream.HealthStatus) {
	for range seconds {
		statuses = append(statuses, s.readSnapshot(is).Health.Status)
		s.sendFor(1, messagesPerSecond)
	}
	return slices.Compact(statuses)
}

func (s testService) sendFor(seconds, messagesPerSecond int) {
	for range seconds {
		s.sendMessages(messagesPerSecond)
		time.Sleep(time.Second)
	}
}

func (s testService) sendMessages(count int) {
	for i := range count {
		s.queue.Send(fmt.Sprint(i))
	}
}

// hangAfter returns a callback that takes 10 ms for each of count items, and then blocks until the pipeline drains.
func hangAfter[T any](count int) func(context.Context, T) error {
	return func(ctx context.Context, _ T) error {
		time.Sleep(10 * time.Millisecond)
		for count--; count < 0 && !stream.IsDraining(ctx); {
			time.Sleep(time.Second)
		}
		return nil
	}
}

func TestHungStageIsStalledOnTheFirstSnapshot(t *testing.T) {
	for name, build := range map[string]func(messageStream){
		"from the start": func(in messageStream) { stages.AckSink(in, hangAfter[sqs.Message](0), stream.Name("save")) },
		"after a map": func(in messageStream) {
			stages.AckSink(addMap(in, "decode"), hangAfter[sqs.Message](100), stream.Name("save"))
		},
		"after a batch": func(in messageStream) {
			stages.AckSink(stages.Batch(in, 10, time.Second), hangAfter[[]sqs.Message](10), stream.Name("save"))
		},
		"channel": func(in messageStream) {
			stream.ToChan(in, stream.Name("save"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			runService(t, "billing", build, func(is *is.I, service testService) {
				service.sendMessages(4000)
				time.Sleep(70 * time.Second)
				health := service.readSnapshot(is).Health
				is.Equal(health.Summary, "No call returns at save.")
				is.Equal(health.IsReady, !strings.HasPrefix(name, "after")) // a first call may be a long job
				is.Equal(service.watchStatuses(is, 30, 0), []stream.HealthStatus{"stalled"})
				time.Sleep(15 * time.Minute)
				is.Equal(getProbeStatuses(service.handler), [2]int{200, 503})
			})
		})
	}
}

func TestLongCallsAreNotAStall(t *testing.T) {
	build := func(in messageStream) {
		stages.AckSink(in, func(ctx context.Context, _ sqs.Message) error {
			for i := 0; i < 300 && !stream.IsDraining(ctx); i++ {
				time.Sleep(time.Second)
			}
			return nil
		})
	}
	runService(t, "billing", build, func(is *is.I, service testService) {
		service.sendMessages(100)
		time.Sleep(4 * time.Minute)
		is.True(service.readSnapshot(is).Health.IsReady) // during the first call
		time.Sleep(2 * time.Minute)
		for range 10 {
			time.Sleep(4 * time.Minute)
			is.Equal(service.readSnapshot(is).Stages[1].StalledFor, time.Duration(0))
		}
	})
}

func TestOverloadIsNeverHealthy(t *testing.T) {
	runService(t, "billing", newLinearGraph(500*time.Millisecond, returnNoError), func(is *is.I, service testService) {
		service.sendFor(5, 20)
		is.Equal(service.watchStatuses(is, 30, 20), []stream.HealthStatus{"trend_unknown", "falling_behind"})
		is.True(strings.HasSuffix(service.readSnapshot(is).Health.Summary, "The bottleneck is save."))
		for range 3 { // as a metrics reader does
			service.sendFor(60, 20)
			is.Equal(service.watchStatuses(is, 1, 20), []stream.HealthStatus{"falling_behind"})
		}
		is.Equal(getProbeStatuses(service.handler), [2]int{200, 200})
	})
}

func TestPipelineThatKeepsUpIsHealthyFromTheFirstSnapshot(t *testing.T) {
	runService(t, "billing", newLinearGraph(60*time.Millisecond, returnNoError), func(is *is.I, service testService) {
		time.Sleep(time.Hour)
		is.Equal(service.watchStatuses(is, 30, 20), []stream.HealthStatus{"healthy"})
	})
}

func TestDrainedBurstIsHealthy(t *testing.T) {
	runService(t, "billing", newLinearGraph(time.Millisecond, returnNoError), func(is *is.I, service testService) {
		service.watchStatuses(is, 45, 0)
		service.sendMessages(2000)
		for service.queue.Stats().Deleted < 2000 {
			service.watchStatuses(is, 1, 0)
		}
		is.Equal(service.watchStatuses(is, 12, 0), []stream.HealthStatus{"healthy"})
		is.True(strings.Contains(requestPath(service.handler, "/stages.txt").Body.String(), "backlog of orders: 0, steady, as of "))
	})
}

func TestUnreadableBacklogIsUnknown(t *testing.T) {
	runService(t, "billing", newLinearGraph(500*time.Millisecond, returnNoError), func(is *is.I, service testService) {
		service.watchStatuses(is, 25, 20)
		service.server.SetFault(sqstest.Deny("GetQueueAttributes"))
		is.Equal(service.watchStatuses(is, 12, 20), []stream.HealthStatus{"falling_behind", "trend_unknown"})
		is.True(strings.Contains(requestPath(service.handler, "/stages.txt").Body.String(), "backlog of orders: unknown\n"))
	})
}

var errLong = errors.New("POST /invoices: " + strings.Repeat("<td>response</td> ", 200) + "\n\tcaused by: quota exceeded")

// buildGraphWithProblems discards the messages "0" at decode, and fails "1" at price and "2" at save.
func buildGraphWithProblems(in messageStream) {
	addFailingMap := func(in messageStream, name, body string, err error) messageStream {
		return stages.Map(in, func(_ context.Context, m sqs.Message) (sqs.Message, error) {
			if m.Body == body {
				return m, err
			}
			return m, nil
		}, stream.Name(name))
	}
	in = addFailingMap(in, "decode", "0", stream.Discard(errors.New("unknown event type")))
	in = addFailingMap(in, "price", "1", stream.Permanent(errors.New("no price for SKU 17")))
	addSink(addFailingMap(in, "save", "2", stream.Permanent(errLong)), "notify", time.Millisecond, returnNoError)
}

func TestEveryProblemIsListedWithItsStageAndCause(t *testing.T) {
	runService(t, "billing", buildGraphWithProblems, func(is *is.I, service testService) {
		service.sendFor(5, 20)
		health := service.readSnapshot(is).Health
		is.Equal(health.Summary, "Some items fail at price and save. Items are discarded at decode.")
		is.True(health.IsReady)
		text := requestPath(service.handler, "/stages.txt").Body.String()
		for _, expected := range []string{
			"\n  errors in price (", "): no price for SKU 17\n", "\n  discards in decode (5 in total, the last 1s ago): ", "unknown event type\n",
			"characters omitted) … ", "\n    |     caused by: quota exceeded\n",
		} {
			is.True(strings.Contains(text, expected))
		}
	})
}

func TestSuspendedMessagesOfOneTenantLeaveThePipelineReady(t *testing.T) {
	build := func(in messageStream) {
		in = stages.FairBy(in, func(m sqs.Message) string { return "tenant-" + m.Body }, stream.Name("fair"))
		addSink(in, "save", time.Millisecond, func(m sqs.Message) error {
			if m.Body == "0" {
				return errDatabaseDown
			}
			return nil
		})
	}
	runService(t, "billing", build, func(is *is.I, service testService) {
		service.sendFor(25, 3)
		health := service.readSnapshot(is).Health
		is.True(health.IsReady)
		is.Equal(health.Status, stream.HealthStatus("some_errors"))
		text := requestPath(service.handler, "/stages.txt").Body.String()
		for _, expected := range []string{"\n  tenant down in fair (", "): tenant-0\n", "\n  suspended in save (", errDatabaseDown.Error()} {
			is.True(strings.Contains(text, expected))
		}
	})
}

func TestFailingDeadLetterSendIsListed(t *testing.T) {
	build := func(in messageStream) {
		deny := func(context.Context, sqs.Message, string, error) error { return errors.New("access denied") }
		stages.AckSink(in, func(context.Context, sqs.Message) error { return stream.Permanent(errors.New("invalid order")) },
			stream.Name("save"), stream.Intercept(stages.DeadLetter(2, deny)))
	}
	runService(t, "billing", build, func(is *is.I, service testService) {
		service.sendFor(2, 1)
		is.True(slices.ContainsFunc(service.readSnapshot(is).Health.Problems, func(p stream.Problem) bool {
			return p.Kind == "dead-letter failure" && p.Stage == "save" && strings.Contains(p.Cause, "access denied")
		}))
	})
}

func TestStuckCommitAndLostRecordsAreListed(t *testing.T) {
	build := func(in messageStream) {
		stage, input := operator.NewStage(in, operator.Spec{Kind: "partitions"})
		stage.OnSnapshot(func(s *stream.StageSnapshot) { s.Counters = map[string]int64{"stuck_partitions": 1, "lost_records": 7} })
		stage.Run(func() { input.Next() })
	}
	runService(t, "billing", build, func(is *is.I, service testService) {
		health := service.readSnapshot(is).Health
		is.True(health.IsReady && health.Status == "falling_behind")
		is.Equal([]string{health.Problems[0].Kind, health.Problems[1].Kind}, []string{"stuck commit", "lost records"})
	})
}

func TestLongNamesAreShortenedAndStayDifferent(t *testing.T) {
	is, padding := is.New(t), strings.Repeat("x", 5000)
	p := stream.New(stream.Name(padding))
	stages.AckSink(stream.FromSlice(p, []int{1}, stream.Name(padding+"a"+padding)), runSlowJob, stream.Name(padding+"b"+padding))
	stages := p.Snapshot().Stages
	is.True(stages[0].Name != stages[1].Name)
	is.Equal(stages[1].Inputs, []string{stages[0].Name})
	is.True(len(inspect.Text(p)) < 1200)
}
