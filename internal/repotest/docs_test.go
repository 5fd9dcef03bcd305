package repotest

import (
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/matryer/is"
)

var (
	goBlockPattern = regexp.MustCompile("(?ms)^ *```go *\r?\n(.*?)^ *```")
	// An error message that starts with a tab is a continuation of the previous one.
	ignoredErrorPattern = regexp.MustCompile(`declared and not used|imported (as \w+ )?and not used|^\t`)
)

// Each go block in README.md and docs/*.md must be one of these:
//
//   - a whole file, with its package clause and imports;
//   - top-level declarations;
//   - statements, as in a function that returns an error.
//
// The last two have no imports of their own. They can use the packages and names in testdata/prelude.go, and may
// redeclare those names; add to that file what a block needs. Unused variables are allowed. Each block is checked alone.
func TestDocCodeBlocksCompile(t *testing.T) {
	is := is.New(t)
	checker := newBlockChecker(t)
	pages, err := filepath.Glob(moduleRoot + "/docs/*.md")
	is.NoErr(err)
	readme, err := filepath.Glob(moduleRoot + "/README.md")
	is.NoErr(err)
	blockCount := 0
	for _, page := range append(pages, readme...) {
		if filepath.Base(page) == "tutorial.md" {
			continue // see TestTutorialQuotesItsPrograms
		}
		text, err := os.ReadFile(page)
		is.NoErr(err)
		for _, match := range goBlockPattern.FindAllSubmatchIndex(text, -1) {
			blockCount++
			line := 1 + strings.Count(string(text[:match[2]]), "\n")
			if err := checker.checkBlock(fmt.Sprintf("//line %s:%d:1\n%s", page, line, text[match[2]:match[3]])); err != nil {
				t.Error(err)
			}
		}
	}
	is.True(blockCount > 0)
}

func TestBlockCheckerAcceptsValidAndRejectsInvalidCode(t *testing.T) {
	checker := newBlockChecker(t)
	for block, isValid := range map[string]bool{
		"unused := stages.Map(orders, price)":                         true,
		"type Order int\nfunc save(o Order) int { return int(o) }":    true,
		"package main\nimport \"fmt\"\nfunc main() { fmt.Println() }": true,
		"stages.Map(msgs, price)":                                     false,
		"func f() { stages.Missing() }":                               false,
		"package main\nfunc main() { fmt.Println() }":                 false,
		"stages.Map(orders, ...)":                                     false,
	} {
		if err := checker.checkBlock(block); (err == nil) != isValid {
			t.Errorf("%q: got %v", block, err)
		}
	}
}

type blockChecker struct {
	fileSet  *token.FileSet
	importer types.Importer
	prelude  *ast.File
	header   string // the prelude's package clause and imports
}

func newBlockChecker(t *testing.T) *blockChecker {
	is := is.New(t)
	text, err := os.ReadFile("testdata/prelude.go")
	is.NoErr(err)
	c := &blockChecker{fileSet: token.NewFileSet()}
	c.prelude, err = parser.ParseFile(c.fileSet, "prelude.go", text, 0)
	is.NoErr(err)
	c.header = string(text[:c.fileSet.Position(c.prelude.Decls[0].End()).Offset]) + "\n"

	exports := map[string]string{}
	loadExports := func(paths ...string) {
		args := append([]string{"go", "list", "-export", "-f", "{{.ImportPath}} {{.Export}}"}, paths...)
		for line := range strings.SplitSeq(runCommand(t, moduleRoot, nil, args...), "\n") {
			path, file, _ := strings.Cut(line, " ")
			exports[path] = file
		}
	}
	var paths []string
	for _, spec := range c.prelude.Imports {
		paths = append(paths, strings.Trim(spec.Path.Value, `"`))
	}
	loadExports(paths...)
	c.importer = importer.ForCompiler(c.fileSet, "gc", func(path string) (io.ReadCloser, error) {
		if exports[path] == "" {
			loadExports(path)
		}
		return os.Open(exports[path])
	})
	is.NoErr(c.typeCheck(c.prelude))
	return c
}

func (c *blockChecker) checkBlock(block string) error {
	parseFile := func(source string) (*ast.File, error) { return parser.ParseFile(c.fileSet, "", source, 0) }
	if file, err := parseFile(block); err == nil {
		return c.typeCheck(file)
	}
	file, err := parseFile(c.header + block)
	if err != nil {
		file, err = parseFile(c.header + "func _() (_ error) {\n" + block + "\nreturn }")
	}
	if err != nil {
		return fmt.Errorf("the block is neither a file, declarations nor statements: %w", err)
	}
	return c.typeCheck(file, c.prelude)
}

// typeCheck reports the errors in the first file only, so that its declarations take precedence over the prelude's.
func (c *blockChecker) typeCheck(files ...*ast.File) (errs error) {
	config := types.Config{Importer: c.importer, Error: func(err error) {
		e, _ := errors.AsType[types.Error](err)
		if c.fileSet.File(e.Pos) == c.fileSet.File(files[0].Pos()) && !ignoredErrorPattern.MatchString(e.Msg) {
			errs = errors.Join(errs, err)
		}
	}}
	_, _ = config.Check("docs", c.fileSet, files, nil) // config.Error has recorded each error
	return errs
}
