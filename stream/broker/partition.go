package broker

// SetPartitioned says that the messages are the records of a partitioned log, as in Kafka. Call it while the graph is built.
//
// Each [Message.ID] must then be PARTITION/OFFSET@TIMESTAMP, and identify its record in every consumer group.
//
// listBacklog returns the assigned partitions that have records which are not settled, whether fetched or not, each with its
// first such offset. It includes a partition whose end is unknown and, until the first assignment, one with an empty name. It
// omits a partition that only failing records hold back. A window waits for these partitions, and calls listBacklog a few
// times a second, from any goroutine.
func (s *Source[T]) SetPartitioned(listBacklog func() map[string]int64) {
	s.kernel.State.ListBacklog = listBacklog
}
