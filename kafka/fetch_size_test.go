package kafka

import (
	"testing"

	"github.com/matryer/is"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestTheFetchLimitFollowsTheCompressionButAdmitsRecentBatches(t *testing.T) {
	is := is.New(t)
	sizer := fetchSizer{maxLimit: 2 << 20}
	readBatches := func(count, compressedBytes, memoryBytes int) {
		for range count {
			sizer.OnFetchBatchRead(kgo.BrokerMetadata{}, "orders", 0, kgo.FetchBatchMetrics{
				NumRecords: 1, CompressedBytes: compressedBytes - batchHeaderBytes, UncompressedBytes: memoryBytes - recordOverhead,
			})
		}
	}
	is.Equal(sizer.computePartitionLimit(1<<20), int32(1<<20))
	is.Equal(sizer.computePartitionLimit(4<<20), int32(2<<20))

	readBatches(1, 1<<10, 8<<10)
	is.Equal(sizer.computePartitionLimit(1<<20), int32(128<<10))
	is.Equal(sizer.computePartitionLimit(1), int32(minPartitionFetchBytes))

	readBatches(1, 512<<10, 4<<20)
	is.Equal(sizer.estimateBatchMemory(), 4<<20)
	is.Equal(sizer.computePartitionLimit(1<<20), int32(512<<10))
	is.Equal(sizer.computePartitionLimit(256<<10), int32(256<<10))

	readBatches(4*sizeHistoryBytes/(64<<10), 64<<10, 512<<10)
	is.Equal(sizer.computePartitionLimit(1<<20), int32(128<<10))
}
