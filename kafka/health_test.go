//go:build synctests

package kafka_test

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/kafka"
	"github.com/sluice/sluice/stream"
)

func TestALostBrokerIsUnhealthyUntilItReturns(t *testing.T) {
	runWithCluster(t, 2, func(c *cluster) {
		var done recordLog
		member := c.startHandler(consumerConfig{}, 1, done.add)
		c.put(0, "a")
		c.waitForCommit(0, 1)
		member.setDisconnected(true)
		time.Sleep(20 * time.Second)
		c.True(member.hasTrouble("checking the brokers"))
		c.Equal(member.getCounter("backlog_visible"), int64(-1)) // unknown
		c.True(member.hasLogged(slog.LevelWarn, "the Kafka client reports: unable to open connection"))

		c.put(0, "a")
		member.setDisconnected(false)
		c.waitForCommit(0, 2)
		c.waitUntil("the source is healthy", func() bool { return member.getSource().Trouble == "" })
		c.NoErr(member.stop())
	})
}

func TestARejectedRequestIsUnhealthy(t *testing.T) {
	for subject, fault := range map[string]kfake.Fault{
		"committing offsets":          {Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.GroupAuthorizationFailed, Count: -1},
		"fetching partition orders/0": {Keys: []kmsg.Key{kmsg.Fetch}, Topic: inputTopic, Err: kerr.TopicAuthorizationFailed, Count: -1},
	} {
		t.Run(subject, func(t *testing.T) {
			runWithCluster(t, 1, func(c *cluster) {
				handle := c.Fault(fault)
				member := c.startHandler(consumerConfig{}, 1, new(recordLog).add)
				c.put(0, "a")
				c.waitUntil("the source is unhealthy", func() bool { return member.hasTrouble(subject) })
				handle.Remove()
				c.waitForCommit(0, 1)
				c.waitUntil("the source is healthy", func() bool { return member.getSource().Trouble == "" })
			})
		})
	}
}

func TestAFailedFetchOfAnIdlePartitionDoesNotStayUnhealthy(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		member := c.startHandler(consumerConfig{}, 1, new(recordLog).add)
		time.Sleep(time.Second)
		c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Topic: inputTopic, Err: kerr.TopicAuthorizationFailed})
		c.waitUntil("the source is unhealthy", func() bool { return member.hasTrouble("fetching") })
		time.Sleep(10 * time.Second)
		c.Equal(member.getSource().Trouble, "")
	})
}

func TestAHungCallbackIsCountedAsStuckButALongQueueIsNot(t *testing.T) {
	runWithCluster(t, 2, func(c *cluster) {
		c.put(0, make([]string, 100)...)
		c.put(1, make([]string, 100)...)
		config := consumerConfig{sourceOptions: []stream.Option{kafka.StuckAfter(10 * time.Second)}}
		member := c.startHandler(config, 2, func(ctx context.Context, r *kgo.Record) error {
			if string(r.Key) == "hung" {
				<-ctx.Done()
			}
			time.Sleep(time.Second)
			return ctx.Err()
		})
		for range 110 {
			time.Sleep(time.Second)
			c.Equal(member.getCounter("stuck_partitions"), int64(0))
		}
		c.put(1, "hung", "other")
		time.Sleep(14 * time.Second)
		c.Equal(member.getCounter("stuck_partitions"), int64(1))
		c.True(member.hasLogged(slog.LevelWarn, "partition=orders/1 offset=100"))
		c.Equal(member.getSource().Trouble, "")
	})
}

func TestRunReportsTheOffsetsThatItCouldNotCommit(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		var done recordLog
		member := c.startHandler(consumerConfig{}, 1, done.add)
		c.put(0, "a")
		c.waitUntil("the record is done", func() bool { return done.count() == 1 })
		member.setDisconnected(true)
		start := time.Now()
		c.True(containsError(member.stop(), "cannot commit orders/0 at 1"))
		c.True(time.Since(start) >= 25*time.Second && time.Since(start) < 30*time.Second) // the drain timeout
	})
}

func TestTheBacklogIncludesWhatIsQueuedBehindAFailingRecord(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		c.put(0, buildKeys(2201, 1)...)
		member := c.startHandler(consumerConfig{}, 4, func(context.Context, *kgo.Record) error { return errFailed })
		time.Sleep(2 * time.Minute)
		c.Equal(member.getCounter("backlog_visible"), int64(2201))
		health := member.Snapshot().Health
		c.True(health.IsReady)
		c.True(slices.ContainsFunc(health.Problems, func(p stream.Problem) bool {
			return p.Stage == member.Snapshot().Stages[1].Name && strings.Contains(p.Cause, errFailed.Error())
		}))
	})
}
