package broker_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
	"github.com/sluice/sluice/stream/broker/brokertest"
)

var errUnavailable = errors.New("the broker is unavailable")

func acceptMessage(context.Context, string) error { return nil }

func TestServeConforms(t *testing.T) {
	for _, hasKeys := range []bool{false, true} {
		t.Run(fmt.Sprint("hasKeys=", hasKeys), func(t *testing.T) {
			brokertest.Run(t, brokertest.Config{RedeliveryTime: 61 * time.Second, HasKeys: hasKeys}, func(*testing.T) brokertest.Fixture[string] {
				driver := newTableDriver(0)
				return brokertest.Fixture[string]{
					Send: driver.addMessages, GetBody: func(body string) string { return body },
					Consume: func(ctx context.Context, build func(stream.Stream[string]), opts ...stream.Option) error {
						p := stream.New(opts...)
						build(driver.addSource(p, hasKeys, broker.DriverConfig{}))
						return p.Run(ctx)
					},
				}
			})
		})
	}
}

func TestServeBatchesABacklogAndPollsAnEmptyQueueSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is, driver, p := is.New(t), newTableDriver(2000), newSilentPipeline()
		stages.AckSink(driver.addSource(p, false, broker.DriverConfig{}), acceptMessage)
		stop := startPipeline(t.Context(), p)
		time.Sleep(100 * time.Millisecond)
		is.Equal(driver.countRows(), 0)
		is.True(driver.countCalls("receive")+driver.countCalls("acknowledge") <= 50)
		is.Equal(p.Snapshot().Stages[0].Counters["acknowledged"], int64(2000))
		receiveCount := driver.countCalls("receive")
		time.Sleep(time.Minute)
		is.True(driver.countCalls("receive")-receiveCount <= 65)
		is.NoErr(stop())
	})
}

func TestServeLeavesLongJobsToOtherConsumers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is, driver, p := is.New(t), newTableDriver(100), newSilentPipeline()
		stages.AckSink(driver.addSource(p, false, broker.DriverConfig{}), func(context.Context, string) error {
			time.Sleep(10 * time.Second)
			return nil
		}, stream.Workers(4))
		stop := startPipeline(t.Context(), p)
		time.Sleep(55 * time.Second)
		is.Equal(driver.countRows(), 80)
		is.Equal(p.Snapshot().Stages[0].Holding, 4)
		is.NoErr(stop())
	})
}

func TestServeStopsReceivingAtItsLimits(t *testing.T) {
	for name, config := range map[string]broker.DriverConfig{"MaxInFlight": {MaxInFlight: 10}, "MaxBytes": {MaxBytes: 10, BatchSize: 5}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				is, driver, p := is.New(t), newTableDriver(100), newSilentPipeline()
				driver.setFault("acknowledge", errUnavailable)
				stages.AckSink(driver.addSource(p, false, config), acceptMessage)
				stop := startPipeline(t.Context(), p)
				time.Sleep(10 * time.Second)
				holdingCount := p.Snapshot().Stages[0].Holding
				is.True(holdingCount >= 10 && holdingCount <= 10+max(config.BatchSize-1, 0))
				driver.setFault("acknowledge", nil)
				time.Sleep(10 * time.Second)
				is.Equal(driver.countRows(), 0)
				is.NoErr(stop())
			})
		})
	}
}

func TestServeRetriesFailedCallsAndReportsThem(t *testing.T) {
	for _, operation := range []string{"receive", "extend", "acknowledge"} {
		t.Run(operation, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				is, driver, p := is.New(t), newTableDriver(1), newSilentPipeline()
				driver.setFault(operation, errUnavailable)
				var callCount atomic.Int64
				stages.AckSink(driver.addSource(p, false, broker.DriverConfig{}), func(context.Context, string) error {
					callCount.Add(1)
					time.Sleep(22 * time.Second)
					return nil
				})
				stop := startPipeline(t.Context(), p)
				time.Sleep(21 * time.Second)
				if operation == "acknowledge" {
					time.Sleep(time.Minute)
				}
				is.True(strings.Contains(p.Snapshot().Stages[0].Trouble, errUnavailable.Error()))
				driver.setFault(operation, nil)
				time.Sleep(70 * time.Second)
				is.Equal(p.Snapshot().Stages[0].Trouble, "")
				is.Equal(driver.countRows(), 0)
				is.Equal(callCount.Load(), int64(1))
				is.NoErr(stop())
			})
		})
	}
}

func TestAPermanentReceiveErrorEndsRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		driver, p := newTableDriver(0), newSilentPipeline()
		driver.setFault("receive", stream.Permanent(errUnavailable))
		stages.AckSink(driver.addSource(p, false, broker.DriverConfig{}), acceptMessage)
		is.New(t).True(errors.Is(p.Run(t.Context()), errUnavailable))
	})
}

func TestANegativeDriverSettingIsABuildError(t *testing.T) {
	p := newSilentPipeline()
	stages.AckSink(newTableDriver(0).addSource(p, false, broker.DriverConfig{BatchSize: -1}), acceptMessage)
	is.New(t).True(strings.Contains(fmt.Sprint(p.Run(t.Context())), "BatchSize:-1"))
}

func TestADeferralEndsTheLeaseAndSpendsNoAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is, driver, p := is.New(t), newTableDriver(1), newSilentPipeline()
		start := time.Now()
		var attempts []int
		var elapsed time.Duration
		stages.AckSink(driver.addSource(p, false, broker.DriverConfig{}), func(ctx context.Context, _ string) error {
			for message := range broker.ListMessages[string](ctx) {
				if attempts, elapsed = append(attempts, message.Attempt), time.Since(start); len(attempts) == 1 {
					result := make(chan error)
					message.Acknowledger.(broker.Deferrer).Defer(start.Add(time.Hour), func(err error) { result <- err })
					return <-result
				}
			}
			return nil
		})
		stop := startPipeline(t.Context(), p)
		time.Sleep(2 * time.Hour)
		is.NoErr(stop())
		is.Equal(attempts, []int{1, 1})
		is.Equal(elapsed.Truncate(2*time.Second), time.Hour)
		is.Equal(driver.countCalls("extend")+driver.countCalls("release"), 0)
	})
}
