package sqs_test

import (
	"context"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

type httpClientFunc func(*http.Request) (*http.Response, error)

func (f httpClientFunc) Do(request *http.Request) (*http.Response, error) { return f(request) }

// interceptReceives replaces env.client by one whose receives go through intercept.
func (env *testEnv) interceptReceives(intercept func(*http.Request, awssqs.HTTPClient) (*http.Response, error)) {
	env.client = env.server.Client(func(o *awssqs.Options) {
		next := o.HTTPClient
		o.HTTPClient = httpClientFunc(func(request *http.Request) (*http.Response, error) {
			if strings.HasSuffix(request.Header.Get("X-Amz-Target"), receiveCall) {
				return intercept(request, next)
			}
			return next.Do(request)
		})
	})
}

func TestARejectedAttemptIDIsReplaced(t *testing.T) {
	runInEnv(t, "q.fifo", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendGroups(1, 10)
		recoveryTime := time.Now().Add(40 * time.Second)
		env.server.SetFault(func(c sqstest.Call) (fault sqstest.Fault) {
			if c.Action == receiveCall && c.Nth > 1 && time.Now().Before(recoveryTime) {
				fault.Err = sqstest.ErrRefused
			}
			fault.DropResponse = c.Action == receiveCall && c.Nth == 1
			return fault
		})
		env.addConsumer(0, 1)
		env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 46)
		env.assertGroupOrder(env.handled.listEntries(), 1, 10)
	})
}

func TestTheWaitTimeShortensToFitAnUndeclaredTimeout(t *testing.T) {
	cancelAfter := func(timeout time.Duration, err error) func(*testEnv) {
		return func(env *testEnv) {
			env.interceptReceives(func(request *http.Request, next awssqs.HTTPClient) (*http.Response, error) {
				ctx, cancel := context.WithCancel(request.Context())
				defer time.AfterFunc(timeout, cancel).Stop()
				response, callErr := next.Do(request.WithContext(ctx))
				if callErr != nil {
					return nil, err
				}
				return response, nil
			})
		}
	}
	for name, install := range map[string]func(*testEnv){
		"gateway timeout": func(env *testEnv) { env.injectFaultFor(time.Hour, sqstest.Fault{GatewayTimeout: 15 * time.Second}) },
		"client timeout":  cancelAfter(4*time.Second, context.DeadlineExceeded),
		"closed by proxy": cancelAfter(10*time.Second, io.EOF),
	} {
		t.Run(name, func(t *testing.T) {
			runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
				install(env)
				env.addConsumer(0, 1)
				env.startPipeline()
				time.Sleep(time.Minute)
				for i := range 30 {
					time.Sleep(time.Duration(i) * 1100 * time.Millisecond)
					env.Equal(env.getSourceSnapshot().Trouble, "")
					env.queue.Send("m")
					env.True(env.waitUntilEmpty() < time.Second)
				}
				env.Equal(env.countLogged("the wait time is shortened"), 1)
			})
		})
	}
}

func TestAnotherReceiveStartsSoonAfterOneHangs(t *testing.T) {
	for _, fault := range []sqstest.Fault{{Hang: true}, {Delay: 25 * time.Second}} {
		for _, nth := range []int{1, 3} {
			runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
				env.sendNumbered(50)
				env.injectFaultOnNthCall(receiveCall, nth, fault)
				env.addConsumer(100*time.Millisecond, 1)
				env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 5+4)
			})
		}
	}
}

func TestMessagesThatExpiredWhileTheProcessWasSuspendedAreNotStarted(t *testing.T) {
	for _, c := range []struct{ visibility, suspension time.Duration }{{30 * time.Second, 35 * time.Second}, {5 * time.Second, 10 * time.Second}, {5 * time.Second, time.Minute}} {
		for _, queue := range []string{"q", "q.fifo"} {
			runInEnv(t, queue, sqstest.QueueConfig{Visibility: c.visibility}, func(env *testEnv) {
				env.sendGroups(1, 10)
				otherClient := env.client
				var isSuspended atomic.Bool
				env.interceptReceives(func(request *http.Request, next awssqs.HTTPClient) (*http.Response, error) {
					response, err := next.Do(request.WithContext(context.WithoutCancel(request.Context())))
					if !isSuspended.Swap(true) {
						time.Sleep(c.suspension)
					}
					return response, err
				})
				env.addConsumer(0, 10, sqs.MaxInFlight(10)) // so that no other receive starts meanwhile
				env.startPipeline()

				time.Sleep(time.Second)
				other := stream.New()
				stages.AckSink(stages.Take(sqs.Source(other, otherClient, queue, sqs.AbandonPolls()), 10), acceptItem)
				go func() { _ = other.Run(env.t.Context()) }()
				time.Sleep(2 * time.Minute)
				env.Equal(env.queue.Stats().Deleted, 10)
				env.Equal(env.handled.countAll(), 0)
			})
		}
	}
}

func TestALongPollLongerThanTheVisibilityTimeoutStillDelivers(t *testing.T) {
	for _, fault := range []sqstest.Fault{{}, {Code: "AccessDenied"}, {Code: "InternalError"}} {
		runInEnv(t, "q.fifo", sqstest.QueueConfig{Visibility: 5 * time.Second}, func(env *testEnv) {
			env.injectFaultFor(time.Hour, fault, visibilityCall)
			env.addConsumer(0, 1)
			env.startPipeline()
			time.Sleep(15 * time.Second)
			env.sendGroups(1, 1)
			env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 2)
			env.Equal(env.queue.Stats().Received, 1)
		})
	}
}

func TestAServerThatIgnoresSystemAttributeNamesKeepsFIFOOrder(t *testing.T) {
	runInEnv(t, "q.fifo", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendGroups(1, 10)
		env.injectFaultFor(time.Hour, sqstest.Fault{IgnoreSystemAttributeNames: true})
		stages.AckSink(env.addSource(), env.newFailOnceHandler("g0-3"), stream.Workers(10))
		env.runUntilEmpty()
		env.assertGroupOrder(env.handled.listEntries(), 1, 10)
	})
}

func TestAServerThatReturnsNoSystemAttributesEndsRun(t *testing.T) {
	runInEnv(t, "q.fifo", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendGroups(1, 10)
		env.interceptReceives(func(request *http.Request, next awssqs.HTTPClient) (*http.Response, error) {
			response, err := next.Do(request)
			if err != nil {
				return nil, err
			}
			body, err := io.ReadAll(response.Body)
			stripped := regexp.MustCompile(`,"Attributes":\{.*?\}`).ReplaceAllString(string(body), "")
			response.Body, response.ContentLength = io.NopCloser(strings.NewReader(stripped)), -1
			return response, err
		})
		env.addConsumer(0, 10)
		err := env.pipeline.Run(env.t.Context())
		env.True(err != nil && strings.Contains(err.Error(), "system attributes"))
		env.Equal(env.handled.countAll(), 0)
	})
}

func TestARejectedRedeliveryDelayBecomesTheLongestAcceptedOne(t *testing.T) {
	for _, firstDelay := range []time.Duration{2 * time.Minute, 7 * time.Hour} {
		runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
			env.sendNumbered(1)
			stages.AckSink(env.addSource(), func(_ context.Context, m sqs.Message) error {
				return []error{stream.RetryAfter(errHandler, firstDelay), stream.RetryAfter(errHandler, 12*time.Hour), nil}[m.ReceiveCount-1]
			})
			env.startPipeline()
			time.Sleep(12*time.Hour - time.Minute - time.Second) // the emulator counts its limit from the first receive
			env.Equal(env.queue.Stats().Received, 2)
			env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 62)
			env.Equal(env.getSourceSnapshot().Counters["returned"], int64(2))
			env.Equal(env.countLogged("delay was shortened"), 1)
		})
	}
}

func TestEachShortenedOrRejectedRedeliveryDelayIsLogged(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(1)
		stages.AckSink(env.addSource(), func(context.Context, sqs.Message) error { return stream.RetryAfter(errHandler, 72*time.Hour) })
		env.runFor(12*time.Hour + 5*time.Minute)
		env.True(env.queue.Stats().Received > 2)
		env.Equal(env.countLogged("requested_delay=72h"), env.queue.Stats().Received)
	})
}

func TestDeniedDeletesStopIntakeAndEndRun(t *testing.T) {
	for _, queue := range []string{"q", "q.fifo"} {
		runInEnv(t, queue, sqstest.QueueConfig{MaxReceives: 5, Visibility: 2 * time.Second}, func(env *testEnv) {
			env.sendGroups(100, 10)
			env.server.SetFault(sqstest.Deny("DeleteMessage"))
			env.addConsumer(10*time.Millisecond, 8)
			env.startPipeline()
			time.Sleep(time.Second)
			env.True(strings.Contains(env.getSourceSnapshot().Trouble, "sqs:DeleteMessage"))
			time.Sleep(time.Minute)
			env.Equal(env.pipeline.Snapshot().State, stream.Stopped)
			err := env.stopPipeline()
			env.True(err != nil && strings.Contains(err.Error(), "allow sqs:DeleteMessage"))
			env.assertAtMost("handled", float64(env.handled.countAll()), 300)
			env.Equal(env.handled.countAll(), env.handled.countDistinct())
			env.Equal(env.getDeadLetterQueue().Stats().Sent, 0)
		})
	}
}

func TestARunThatCouldDeleteNothingReturnsAnError(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(5)
		env.server.SetFault(sqstest.Deny("DeleteMessage"))
		stages.AckSink(stages.Take(env.addSource(), 5), acceptItem)
		err := env.pipeline.Run(env.t.Context())
		env.True(err != nil && strings.Contains(err.Error(), "allow sqs:DeleteMessage"))
	})
}

func TestIntakeResumesWhenDeletesAreAllowedAgain(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{MaxReceives: 2}, func(env *testEnv) {
		env.sendNumbered(1000)
		env.addConsumer(10*time.Millisecond, 8)
		env.startPipeline()
		time.Sleep(300 * time.Millisecond)
		env.injectFaultFor(10*time.Minute, sqstest.Fault{Code: "AccessDenied"}, deleteCall)
		time.Sleep(9 * time.Minute)
		env.assertAtMost("handled", float64(env.handled.countAll()), 300)
		env.runUntilEmpty()
		env.Equal(env.queue.Stats().Received, 1000)
	})
}
