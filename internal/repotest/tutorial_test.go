package repotest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/matryer/is"
)

// TestTutorialQuotesItsPrograms replaces TestDocCodeBlocksCompile for the tutorial, whose programs are compiled and tested.
func TestTutorialQuotesItsPrograms(t *testing.T) {
	is := is.New(t)
	readWords := func(path string) string {
		text, err := os.ReadFile(path)
		is.NoErr(err)
		return strings.Join(strings.Fields(string(text)), " ")
	}
	paths, err := filepath.Glob(moduleRoot + "/examples/tutorial/*/*.go")
	is.NoErr(err)
	var programs strings.Builder
	for _, path := range paths {
		programs.WriteString(readWords(path))
	}
	blocks := strings.Split(readWords(moduleRoot+"/docs/tutorial.md"), "```go ")[1:]
	is.True(len(blocks) > 0)
	for _, block := range blocks {
		if code, _, _ := strings.Cut(block, " ```"); !strings.Contains(programs.String(), code) {
			t.Errorf("no program in examples/tutorial contains this block: %s", code)
		}
	}
}
