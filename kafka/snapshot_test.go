package kafka

import (
	"testing"

	"github.com/matryer/is"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/stream/broker"
)

// idleSource is a demandSource in which no message waits.
type idleSource struct{}

func (idleSource) GetDemand() broker.Demand { return broker.Demand{} }

func (idleSource) Notify() {}

func TestAPartitionHasABacklogUntilItsRecordsAreSettled(t *testing.T) {
	is := is.New(t)
	s, id := &source{tracker: newTracker(usage{1000, 1 << 20}, idleSource{})}, partitionID{"orders", 3}
	is.Equal(s.listBacklog(), map[string]int64{"": 0})
	s.wasAssigned.Store(true)
	s.tracker.startPartition(id, topicIdentity{}, newStartCommit(topicIdentity{}, 5))
	is.Equal(s.listBacklog(), map[string]int64{"orders/3": 5}) // its end is unknown

	s.tracker.stageRecords(id, []*kgo.Record{{Offset: 5}, {Offset: 6}}, 0, 7)
	messages := s.tracker.admitRecords(nil, 0)
	s.tracker.settle(messages[0].Acknowledger.(*record), true)
	is.Equal(s.listBacklog(), map[string]int64{"orders/3": 6})
	s.tracker.settle(messages[1].Acknowledger.(*record), true)
	is.Equal(s.listBacklog(), map[string]int64{})
}
