package repotest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/matryer/is"
)

const extensionDirectory = "testdata/extension"

// The module has a path of its own, so the compiler rejects any import of an internal package.
func TestExtensionsWorkInASeparateModule(t *testing.T) {
	is := is.New(t)
	root, err := filepath.Abs(moduleRoot)
	is.NoErr(err)
	dir := t.TempDir()
	is.NoErr(os.CopyFS(dir, os.DirFS(extensionDirectory)))
	// With the library's own requirements, it needs no module that the library's tests have not downloaded.
	for _, name := range []string{"go.mod", "go.sum"} {
		content, err := os.ReadFile(filepath.Join(root, name))
		is.NoErr(err)
		is.NoErr(os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	env := []string{"GOWORK=off", "GOPROXY=off"}
	runCommand(t, dir, env, "go", "mod", "edit", "-module=example.invalid/extension", "-require="+modulePath+"@v0.0.0", "-replace="+modulePath+"="+root)
	runCommand(t, dir, env, "go", "test", "-timeout=1m", "-bench=.", "-benchtime=1x", ".")
}

func TestTheManualShowsTheTestedExtensions(t *testing.T) {
	const maxLineCount = 99
	is := is.New(t)
	page, err := os.ReadFile(moduleRoot + "/docs/extending.md")
	is.NoErr(err)
	for _, name := range []string{"map.go", "memory_broker.go", "leased_broker.go", "interceptor.go", "memory_broker_test.go"} {
		text, err := os.ReadFile(filepath.Join(extensionDirectory, name))
		is.NoErr(err)
		if lineCount := strings.Count(string(text), "\n"); lineCount > maxLineCount {
			t.Errorf("%s has %d lines, and the limit is %d", name, lineCount, maxLineCount)
		}
		if _, declarations, _ := strings.Cut(string(text), "\n)\n\n"); !strings.Contains(string(page), fmt.Sprintf("```go\n%s```", declarations)) {
			t.Errorf("docs/extending.md has no block that equals %s after its imports: copy the file to the page", name)
		}
	}
}
