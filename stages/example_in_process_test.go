package stages_test

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"path"
	"strings"
	"testing/fstest"
	"time"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func ExampleFilterMap() {
	lines := stream.FromSlice(stream.New(), []string{"error: disk", "ok", "error: network"})
	causes := stages.FilterMap(lines, func(_ context.Context, line string) (string, bool, error) {
		cause, isError := strings.CutPrefix(line, "error: ")
		return cause, isError, nil
	})
	fmt.Println(stream.Collect(context.Background(), causes))
	// Output: [disk network] <nil>
}

func ExampleExpand() {
	tree := fstest.MapFS{"a.txt": {}, "docs/b.txt": {}, "docs/old/c.txt": {}}
	roots := stream.FromSlice(stream.New(), []string{"."})
	fileCounts := stages.Expand(roots, func(_ context.Context, directory string) (fileCount int, subdirectories []string, err error) {
		entries, err := fs.ReadDir(tree, directory)
		for _, entry := range entries {
			if entry.IsDir() {
				subdirectories = append(subdirectories, path.Join(directory, entry.Name()))
			}
		}
		return len(entries) - len(subdirectories), subdirectories, err
	}, stream.Workers(8))
	fmt.Println(stream.Reduce(context.Background(), fileCounts, 0, func(sum, count int) int { return sum + count }))
	// Output: 3 <nil>
}

func ExampleWriterSink() {
	directory, err := os.MkdirTemp("", "archive")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(directory)

	p := stream.New()
	lines := stream.FromSlice(p, []string{"one\n", "two\n", "three\n"})
	stages.WriterSink(lines, func(context.Context) (io.WriteCloser, error) {
		return os.CreateTemp(directory, "*.log")
	}, 10, time.Minute)
	err = p.Run(context.Background())

	files, _ := os.ReadDir(directory)
	fmt.Println(len(files), "files", err)
	// Output: 2 files <nil>
}
