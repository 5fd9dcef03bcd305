package sqs_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestAHungReceiveTimesOut(t *testing.T) {
	for _, fault := range []sqstest.Fault{{Hang: true}, {HalfBody: true}} {
		runInEnv(t, "q", sqstest.QueueConfig{Visibility: 5 * time.Second}, func(env *testEnv) {
			env.sendNumbered(5)
			env.injectFaultOnNthCall(receiveCall, 1, fault)
			env.addConsumer(0, 1, sqs.WaitTime(2*time.Second))
			env.runFor(13 * time.Second)
			env.Equal(env.queue.Stats().Deleted, 5)
			env.Equal(env.handled.countAll(), 5)
			env.Equal(env.countLogged("deadline exceeded"), 1)
		})
	}
}

func TestAHungDeleteOrExtensionIsRetriedAndBlocksNoOtherCall(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.queue.Send("slow")
		env.sendNumbered(99)
		env.server.SetFault(func(c sqstest.Call) sqstest.Fault {
			return sqstest.Fault{Hang: c.Nth == 1 && (c.Action == deleteCall || c.Action == visibilityCall)}
		})
		stages.AckSink(env.addSource(), func(ctx context.Context, m sqs.Message) error {
			if m.Body == "slow" {
				time.Sleep(time.Minute)
			}
			return env.newHandler(0)(ctx, m)
		}, stream.Workers(4))
		env.startPipeline()
		time.Sleep(time.Second)
		env.Equal(env.queue.Stats().Deleted, 89)
		env.runUntilEmpty()
		env.Equal(env.queue.Stats().Received, 100)
		env.Equal(env.countLogged("a receive failed"), 0) // no idle poll timed out
	})
}

func TestPollsFitTheTimeoutOfAUsersHTTPClient(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.client = env.server.Client(func(o *awssqs.Options) {
			o.HTTPClient = &http.Client{Timeout: 5 * time.Second, Transport: roundTripperAdapter{o.HTTPClient}}
		})
		env.addConsumer(0, 1)
		env.runFor(time.Minute)
		env.Equal(env.countLogged("a receive failed"), 0)
		env.Equal(env.getSourceSnapshot().Settings["wait time"], "3s")
	})
}

type roundTripperAdapter struct{ awssqs.HTTPClient }

func (d roundTripperAdapter) RoundTrip(r *http.Request) (*http.Response, error) { return d.Do(r) }

func TestTheSourceToleratesFailuresOfATenthOfCallsAndEntries(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(5000)
		env.server.SetFault(sqstest.Flaky(1, 0.1))
		env.addConsumer(5*time.Millisecond, 64)
		env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 10)
		env.Equal(env.handled.countDistinct(), 5000)
		env.assertAtMost("handled", float64(env.handled.countAll()), 5005)
	})
}

func TestAnSQSOutageLosesAndDuplicatesNothing(t *testing.T) {
	for name, fault := range map[string]sqstest.Fault{
		"errors": {Code: "InternalError"}, "connection refused": {Err: sqstest.ErrRefused}, "DNS": {Err: sqstest.ErrDNS},
		"throttled": {Code: "RequestThrottled"}, "expired credentials": {Code: "ExpiredToken"},
	} {
		t.Run(name, func(t *testing.T) {
			runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
				env.sendNumbered(2000)
				env.addConsumer(50*time.Millisecond, 64)
				env.startPipeline()
				time.Sleep(500 * time.Millisecond)
				env.injectFaultFor(10*time.Second, fault)
				time.Sleep(8 * time.Second)
				env.True(env.getSourceSnapshot().Trouble != "")
				env.assertAtMost("log lines", float64(env.countLogged("\n")), 4)
				env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 10)
				env.Equal(env.handled.countAll(), 2000)
				env.Equal(env.handled.countDistinct(), 2000)
				env.Equal(env.getSourceSnapshot().Trouble, "")
			})
		})
	}
}

func TestRotatedCredentialsAreUsedForPendingDeletes(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		start := time.Now()
		env.client = env.server.Client(func(o *awssqs.Options) {
			o.Credentials = aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
				return aws.Credentials{AccessKeyID: "a", SecretAccessKey: "s", SessionToken: fmt.Sprint(time.Since(start) > 11*time.Second)}, nil
			})
		})
		env.server.SetFault(func(c sqstest.Call) (f sqstest.Fault) {
			if c.Token == "false" && time.Since(start) > time.Second {
				f.Code = "ExpiredToken"
			}
			return f
		})
		env.sendNumbered(20)
		env.addConsumer(2*time.Second, 20)
		env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 14)
		env.Equal(env.queue.Stats().Received, 20)
	})
}

func TestNoTransientErrorIsCached(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(1)
		env.injectFaultOnNthCall("GetQueueUrl", 1, sqstest.Fault{Code: "InternalError"})
		env.addConsumer(2*time.Minute, 1)
		env.startPipeline()
		time.Sleep(15 * time.Second)
		env.injectFaultFor(10*time.Second, sqstest.Fault{Code: "InternalError"}, visibilityCall)
		time.Sleep(25 * time.Second)
		env.injectFaultFor(5*time.Second, sqstest.Fault{Code: "AccessDenied"}, visibilityCall)
		env.runUntilEmpty()
		env.Equal(env.queue.Stats().Received, 1)
		env.Equal(env.countLogged("could not be reached"), 1)
		env.Equal(env.countLogged("release of a lease failed"), 1)
	})
}

func TestFailingReceivesBackOffAndStopPromptly(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(20_000)
		env.addConsumer(0, 64)
		env.startPipeline()
		time.Sleep(130 * time.Millisecond) // many receives are in flight
		env.injectFaultFor(time.Hour, sqstest.Fault{Err: sqstest.ErrRefused}, receiveCall)
		time.Sleep(20 * time.Millisecond)
		before := env.countCalls(receiveCall)
		time.Sleep(time.Minute)
		env.assertAtMost("attempts", float64(env.countCalls(receiveCall)-before), 100)
		start := time.Now()
		env.NoErr(env.stopPipeline())
		env.assertAtMost("seconds to stop", time.Since(start).Seconds(), 0.1)
	})
}

func TestAnInvalidQueueOrOptionEndsRunWithTheCause(t *testing.T) {
	for expected, build := range map[string]func(*testEnv) stream.Stream[sqs.Message]{
		`"ordrs"`: func(env *testEnv) stream.Stream[sqs.Message] { return sqs.Source(env.pipeline, env.client, "ordrs") },
		"gone": func(env *testEnv) stream.Stream[sqs.Message] {
			return sqs.Source(env.pipeline, env.client, env.queue.URL()+"gone")
		},
		"client":   func(env *testEnv) stream.Stream[sqs.Message] { return sqs.Source(env.pipeline, nil, "q") },
		"WaitTime": func(env *testEnv) stream.Stream[sqs.Message] { return env.addSource(sqs.WaitTime(21 * time.Second)) },
		"Visibility": func(env *testEnv) stream.Stream[sqs.Message] {
			return env.addSource(sqs.Visibility(1500 * time.Millisecond))
		},
		"1 to 10": func(env *testEnv) stream.Stream[sqs.Message] { return env.addSource(sqs.ReceiveSize(11)) },
		"Workers": func(env *testEnv) stream.Stream[sqs.Message] { return env.addSource(sqs.Stage(stream.Workers(2))) },
		"AccessDenied": func(env *testEnv) stream.Stream[sqs.Message] {
			env.injectFaultFor(time.Hour, sqstest.Fault{Code: "AccessDenied"}, receiveCall)
			return env.addSource()
		},
	} {
		runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
			env.sendNumbered(1)
			stages.AckSink(build(env), env.newHandler(0))
			start := time.Now()
			err := env.pipeline.Run(env.t.Context())
			if env.t.Log(err); err == nil || !strings.Contains(err.Error(), expected) {
				env.t.Fatalf("expected the error to contain %s", expected)
			}
			env.assertAtMost("seconds", time.Since(start).Seconds(), 0.1)
			env.Equal(env.queue.Stats().Received+env.countCalls("CreateQueue"), 0)
		})
	}
}

func TestAQueueIsFoundByNameURLOrARN(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		for i, queue := range []string{" q\n", env.queue.URL() + "/", env.queue.ARN()} {
			env.resetPipeline()
			env.sendNumbered(1)
			stages.AckSink(sqs.Source(env.pipeline, env.client, queue), env.newHandler(0))
			env.runUntilEmpty()
			env.Equal(env.handled.countAll(), i+1)
		}
	})
}

func TestMessagesHeldThroughAnOutageDoNotCountTowardTheLimits(t *testing.T) {
	for _, limit := range []sqs.SourceOption{sqs.MaxInFlight(20), sqs.MaxBytes(20_000)} {
		runInEnv(t, "q", sqstest.QueueConfig{MaxReceives: 2}, func(env *testEnv) {
			env.sendSized(40, 1000) // these always fail, and are taken for an outage
			env.sendNumbered(10)
			stages.AckSink(env.addSource(limit), func(ctx context.Context, m sqs.Message) error {
				if len(m.Body) > 1 {
					return errHandler
				}
				return env.newHandler(0)(ctx, m)
			})
			env.assertAtMost("minutes", env.runUntilEmpty().Minutes(), 10)
			env.Equal(env.handled.countAll(), 10)
			env.Equal(env.getDeadLetterQueue().Stats().Sent, 40)
		})
	}
}

func TestAnOutageHoldsNoMessagePastHalfOfItsRetention(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{MaxReceives: 2, Retention: time.Hour}, func(env *testEnv) {
		env.sendNumbered(20)
		stages.AckSink(env.addSource(), func(context.Context, sqs.Message) error { return errHandler })
		env.startPipeline()
		time.Sleep(29 * time.Minute)
		env.Equal(env.getDeadLetterQueue().Stats().Sent, 0)
		env.runUntilEmpty()
		env.Equal(env.getDeadLetterQueue().Stats().Sent, 20) // none expired in flight
	})
}

func TestOutageProtectionFollowsARedrivePolicyThatIsAttachedLater(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.server.CreateQueue("dead-q", sqstest.QueueConfig{})
		stages.AckSink(env.addSource(), func(context.Context, sqs.Message) error { return errHandler })
		env.startPipeline()
		time.Sleep(time.Hour)
		env.setRedrivePolicy(3)
		env.sendNumbered(50)
		time.Sleep(10 * time.Minute)
		env.Equal(env.getDeadLetterQueue().Stats().Sent, 0)
	})
}

func TestABreakerKeepsAnOutageFromDeadLetteringTheBacklog(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{MaxReceives: 3}, func(env *testEnv) {
		env.sendNumbered(500)
		recoveryTime := time.Now().Add(10 * time.Minute)
		stages.AckSink(env.addSource(), func(ctx context.Context, m sqs.Message) error {
			if time.Sleep(10 * time.Millisecond); time.Now().Before(recoveryTime) {
				return errHandler
			}
			return env.newHandler(0)(ctx, m)
		}, stream.Workers(8), stream.Intercept(stages.Breaker(5, 30*time.Second)))
		env.startPipeline()
		time.Sleep(9 * time.Minute)
		env.assertAtMost("deliveries", float64(env.queue.Stats().Received), 80)
		env.runUntilEmpty()
		// At most twelve fail before it opens, then twenty probes, which may pick the same few three times each.
		dead := env.getDeadLetterQueue().Stats().Sent
		env.assertAtMost("dead letters", float64(dead), (12+20)/3)
		env.Equal(env.handled.countAll()+dead, 500)
	})
}
