//go:build synctests

package kafka_test

import (
	"context"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestWriterSinkPutsManyRecordsOfOneKeyInOneFile(t *testing.T) {
	directory := t.TempDir()
	runWithCluster(t, 1, func(c *cluster) {
		c.put(0, buildKeys(100, 1)...)
		member := c.start(consumerConfig{}, func(records stream.Stream[*kgo.Record]) {
			values := stages.Map(records, func(_ context.Context, r *kgo.Record) ([]byte, error) { return r.Value, nil })
			stages.WriterSink(values, func(context.Context) (io.WriteCloser, error) { return os.CreateTemp(directory, "") }, 1<<20, time.Minute)
		})
		c.waitForCommit(0, 100)
		c.NoErr(member.stop())

		files, err := os.ReadDir(directory)
		c.NoErr(err)
		c.Equal(len(files), 1)
		content, err := os.ReadFile(directory + "/" + files[0].Name())
		c.NoErr(err)
		c.Equal(string(content), strings.Repeat("key-0", 100))
	})
}
