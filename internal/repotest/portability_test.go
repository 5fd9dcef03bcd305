package repotest

import (
	"cmp"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"strings"
	"testing"

	"github.com/matryer/is"
)

// One target covers both another operating system and a 32-bit int.
const targetOS, targetArchitecture = "windows", "386"

func TestModuleTypeChecksFor32BitWindows(t *testing.T) {
	getEnvOrSkip(t, "SLUICE_PORTABILITY")
	for _, err := range typeCheckForTarget(t, "./...") {
		t.Error(err)
	}
}

func TestTypeCheckReportsUnportableCode(t *testing.T) {
	getEnvOrSkip(t, "SLUICE_PORTABILITY")
	is := is.New(t)
	errs := typeCheckForTarget(t, "./internal/repotest/testdata/unportable")
	is.Equal(len(errs), 2)
	is.True(strings.Contains(errs[0].Error(), "undefined: syscall.Kill"))
	is.True(strings.Contains(errs[1].Error(), "overflows"))
}

// listedPackage has the fields of go list -json that the type check reads.
type listedPackage struct {
	ImportPath, Dir string
	GoFiles         []string
	ImportMap       map[string]string
	DepOnly         bool
}

type importerFunc func(path string) (*types.Package, error)

func (f importerFunc) Import(path string) (*types.Package, error) { return f(path) }

// typeCheckForTarget returns the type errors of the packages that match pattern, and of their tests. It reads only the
// declarations of their dependencies, whereas go vet would compile those for the target, which takes minutes.
func typeCheckForTarget(t *testing.T, pattern string) (errs []error) {
	is := is.New(t)
	listing := json.NewDecoder(strings.NewReader(runCommand(t, moduleRoot, []string{"GOOS=" + targetOS, "GOARCH=" + targetArchitecture, "CGO_ENABLED=0"},
		"go", "list", "-deps", "-test", "-tags=synctests", "-json=ImportPath,Dir,GoFiles,ImportMap,DepOnly", pattern)))
	fileSet, checked := token.NewFileSet(), map[string]*types.Package{"unsafe": types.Unsafe}
	for listing.More() { // each package follows its dependencies
		var listed listedPackage
		is.NoErr(listing.Decode(&listed))
		if listed.ImportPath == "unsafe" || strings.HasSuffix(listed.ImportPath, ".test") { // a generated main package
			continue
		}
		var files []*ast.File
		for _, name := range listed.GoFiles {
			file, err := parser.ParseFile(fileSet, filepath.Join(listed.Dir, name), nil, parser.SkipObjectResolution)
			is.NoErr(err)
			files = append(files, file)
		}
		config := types.Config{
			Sizes:            types.SizesFor("gc", targetArchitecture),
			IgnoreFuncBodies: listed.DepOnly,
			Error:            func(err error) { errs = append(errs, err) },
			Importer: importerFunc(func(path string) (*types.Package, error) {
				return checked[cmp.Or(listed.ImportMap[path], path)], nil
			}),
		}
		path, _, _ := strings.Cut(listed.ImportPath, " ")                       // a variant for a test is named "PATH [TEST]"
		checked[listed.ImportPath], _ = config.Check(path, fileSet, files, nil) // config.Error has recorded each error
	}
	return errs
}
