package kafka

import (
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// minPartitionFetchBytes is the least that a fetch requests of a partition, however small its share is.
	minPartitionFetchBytes = 16 << 10
	// batchHeaderBytes is the part of a record batch that the client's metrics omit.
	batchHeaderBytes = 61
	// sizeHistoryBytes is the amount of compressed data after which older batches lose half of their weight.
	sizeHistoryBytes = 64 << 20
)

// fetchSizer converts a size in memory, which budgets count, to the compressed size that limits a fetch. Without it, a partition
// would receive several times its share, and lose the rest when it is paused. It is a hook of the client.
type fetchSizer struct {
	maxLimit int // the user's, for a partition

	mu                                          sync.Mutex
	compressedBytes, memoryBytes, maxBatchBytes int
}

// OnFetchBatchRead implements [kgo.HookFetchBatchRead].
func (s *fetchSizer) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, batch kgo.FetchBatchMetrics) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.compressedBytes > sizeHistoryBytes {
		s.compressedBytes, s.memoryBytes, s.maxBatchBytes = s.compressedBytes/2, s.memoryBytes/2, s.maxBatchBytes/2
	}
	batchBytes := batch.CompressedBytes + batchHeaderBytes
	s.compressedBytes += batchBytes
	s.memoryBytes += batch.UncompressedBytes + batch.NumRecords*recordOverhead
	s.maxBatchBytes = max(s.maxBatchBytes, batchBytes)
}

// estimateBatchMemory returns the size in memory of the largest recent batch.
func (s *fetchSizer) estimateBatchMemory() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return int(float64(s.maxBatchBytes) * float64(s.memoryBytes) / float64(max(1, s.compressedBytes)))
}

// computePartitionLimit returns how much to request of a partition, so that its records take about memoryBytes.
//
// The conversion excludes no recent batch, because a broker returns only one batch above the limit in each response.
func (s *fetchSizer) computePartitionLimit(memoryBytes int) int32 {
	s.mu.Lock()
	defer s.mu.Unlock()
	limit := memoryBytes
	if s.memoryBytes > s.compressedBytes {
		limit = int(float64(memoryBytes) * float64(s.compressedBytes) / float64(s.memoryBytes))
	}
	return int32(min(s.maxLimit, max(minPartitionFetchBytes, limit, min(memoryBytes, s.maxBatchBytes))))
}
