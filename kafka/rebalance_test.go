//go:build synctests

package kafka_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/kafka"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestARebalanceFinishesStartedRecordsAndRepeatsNone(t *testing.T) {
	runWithCluster(t, 2, func(c *cluster) {
		c.put(0, buildKeys(100, 1)...)
		c.put(1, buildKeys(100, 1)...)
		var first, second recordLog
		startSlowConsumer := func(log *recordLog) *consumer {
			return c.startHandler(consumerConfig{}, 4, func(ctx context.Context, r *kgo.Record) error {
				time.Sleep(700 * time.Millisecond)
				return log.add(ctx, r)
			})
		}
		member := startSlowConsumer(&first)
		time.Sleep(10 * time.Second)
		startSlowConsumer(&second)
		time.Sleep(20 * time.Second)
		c.True(second.count() > 10) // a partition has moved
		c.NoErr(member.stop())
		c.waitForCommit(0, 100)
		c.waitForCommit(1, 100)
		c.Equal(first.count()+second.count(), 200)
	})
}

func TestARebalanceFlushesAnOpenBatch(t *testing.T) {
	runWithCluster(t, 2, func(c *cluster) {
		c.put(0, "a")
		c.put(1, "b")
		var doneCount atomic.Int32
		c.start(consumerConfig{}, func(records stream.Stream[*kgo.Record]) {
			passed := stages.Map(records, func(_ context.Context, r *kgo.Record) (*kgo.Record, error) { return r, nil })
			stages.AckSink(stages.Batch(passed, 100, time.Hour), func(_ context.Context, batch []*kgo.Record) error {
				doneCount.Add(int32(len(batch)))
				return nil
			})
		})
		time.Sleep(10 * time.Second)
		c.Equal(doneCount.Load(), int32(0))
		var second recordLog
		c.startHandler(consumerConfig{}, 1, second.add)
		time.Sleep(10 * time.Second)
		c.Equal(doneCount.Load(), int32(2))
		c.Equal(c.getCommit(0)+c.getCommit(1), int64(2))
		c.Equal(second.count(), 0)
	})
}

func TestARebalanceCancelsLongJobsAndIgnoresTheirCompletion(t *testing.T) {
	runWithCluster(t, 2, func(c *cluster) {
		c.put(0, "a", "a")
		c.put(1, "a", "a")
		var started recordLog
		revoked := make(chan int32, 1)
		c.startHandler(consumerConfig{}, 4, func(ctx context.Context, r *kgo.Record) error {
			_ = started.add(ctx, r)
			if <-ctx.Done(); errors.Is(context.Cause(ctx), kafka.ErrRevoked) {
				revoked <- r.Partition
				return nil
			}
			return ctx.Err()
		})
		time.Sleep(10 * time.Second)
		var second recordLog
		c.startHandler(consumerConfig{}, 1, func(ctx context.Context, r *kgo.Record) error {
			_ = second.add(ctx, r)
			return errFailed
		})
		partition := <-revoked
		time.Sleep(time.Minute)
		c.Equal(c.getCommit(partition), int64(0))
		c.Equal(started.listOffsets("a"), []int64{0, 0}) // no successor has started
		c.Equal(second.list()[0].Offset, int64(0))
	})
}

func TestAPausedPartitionIsFetchedWhenItIsAssignedAgain(t *testing.T) {
	runWithCluster(t, 2, func(c *cluster) {
		c.put(0, buildKeys(1000, 1)...)
		c.put(1, buildKeys(1000, 1)...)
		var isFixed atomic.Bool
		handle := func(context.Context, *kgo.Record) error {
			if !isFixed.Load() {
				return errFailed
			}
			return nil
		}
		c.startHandler(consumerConfig{sourceOptions: []stream.Option{kafka.MaxInFlight(100)}}, 2, handle)
		time.Sleep(10 * time.Second)
		second := c.startHandler(consumerConfig{}, 2, handle)
		time.Sleep(20 * time.Second)
		c.NoErr(second.stop())
		isFixed.Store(true)
		c.waitForCommit(0, 1000)
		c.waitForCommit(1, 1000)
	})
}

func TestADrainCommitsWhileTheGroupWaitsForACrashedMember(t *testing.T) {
	runWithCluster(t, 2, func(c *cluster) {
		config := consumerConfig{clientOptions: []kgo.Opt{kgo.SessionTimeout(45 * time.Second)}}
		var done recordLog
		member, crashed := c.startHandler(config, 1, done.add), c.startHandler(config, 1, done.add)
		time.Sleep(20 * time.Second)
		crashed.setDisconnected(true)
		c.startHandler(config, 1, done.add) // starts a rebalance
		time.Sleep(5 * time.Second)
		c.put(0, buildKeys(2000, 10)...)
		c.put(1, buildKeys(2000, 10)...)
		c.waitUntil("one partition is done", func() bool { return done.count() == 2000 })
		c.NoErr(member.stop())
		c.Equal(c.GroupInfo(group).State, "PreparingRebalance")
		c.Equal(c.getCommit(0)+c.getCommit(1), int64(2000))
	})
}

func TestADrainRetriesACommitThatARebalanceRejects(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		fault := c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.RebalanceInProgress, Count: -1})
		var done recordLog
		member := c.startHandler(consumerConfig{}, 1, done.add)
		c.put(0, "a")
		c.waitUntil("the record is done", func() bool { return done.count() == 1 })
		time.AfterFunc(15*time.Second, fault.Remove)
		c.NoErr(member.stop())
		c.Equal(c.getCommit(0), int64(1))
	})
}

func TestOtherPartitionsContinueWhileARevocationWaits(t *testing.T) {
	runWithCluster(t, 2, func(c *cluster) {
		var done recordLog
		for partition := range int32(2) {
			c.put(partition, append([]string{"hung"}, buildKeys(300, 1)...)...)
		}
		c.startHandler(consumerConfig{sourceOptions: []stream.Option{kafka.MaxInFlight(10)}}, 4, func(ctx context.Context, r *kgo.Record) error {
			if time.Sleep(100 * time.Millisecond); r.Offset == 0 {
				<-ctx.Done()
				return ctx.Err()
			}
			return done.add(ctx, r)
		})
		time.Sleep(time.Second)
		c.startHandler(consumerConfig{}, 1, new(recordLog).add)
		time.Sleep(10 * time.Second)
		countBefore := done.count()
		time.Sleep(10 * time.Second)
		c.True(done.count()-countBefore >= 95) // of the partition that stays
	})
}
