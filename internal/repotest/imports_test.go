package repotest

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/matryer/is"
)

var (
	// leafPackages know nothing of pipelines, so any package may import them.
	leafPackages = []string{
		"internal/argument", "internal/backoff", "internal/deque", "internal/failure", "internal/jsonbody", "internal/keysem",
		"internal/suspension", "internal/pgsql", "internal/ring", "internal/timer", "internal/wakeup", "internal/weakmap",
		"internal/apierror", "internal/batch", "internal/congestion", "internal/fetch", "internal/health",
	}
	kernelPackages = []string{"internal/ack", "internal/engine", "internal/delivery", "internal/call", "internal/tracker"}
	// kernelImporters are the only packages outside the kernel that may import it.
	kernelImporters = []string{"stream", "stream/operator", "internal/builtin", "stream/broker", "stream/streamtest", "internal/fair"}

	// layers lists the library's directories from the bottom up. A package may depend on its own layer and on those before
	// it. The most specific entry applies, and what is not listed, such as an example, comes after them all.
	layers = [][]string{
		leafPackages,
		{"internal/ack"},
		{"internal/engine"},
		{"internal/delivery"},
		{"internal/call"},
		{"internal/tracker"},
		{"stream"},
		{"stream/operator"},
		{"internal/builtin"},
		{"internal/lease", "internal/fair"},
		{"stream/broker"},
		{"stages", "ordering"},
		{"stream/streamtest", "stream/streamotel", "stream/streamprom", "stream/inspect", "stream/broker/brokertest"},
		{"sqs", "kafka", "service", "postgres"},
	}
)

// allowedUsers lists, for a dependency, the only directories that may compile it, directly or not.
var allowedUsers = map[string][]string{
	"github.com/aws": {"sqs", "cmd", "examples"},
	"github.com/aws/aws-sdk-go-v2/service/s3": {"sqs/s3body"},
	"github.com/aws/aws-sdk-go-v2/config":     {"cmd", "examples"},
	"github.com/aws/aws-lambda-go":            {"sqs/sqsevents", "sqs/sqslambda", "examples"},
	"github.com/jackc":                        {"postgres", "stages/window/pgstore", "internal/pgsql", "internal/pgtest", "examples"},
	"github.com/twmb":                         {"kafka", "examples/kafka"},
	"go.opentelemetry.io":                     {"stream/streamotel", "stream/streamprom", "sqs/sqsotel", "examples"},
	"github.com/prometheus":                   {"stream/streamprom", "examples"},
	"github.com/matryer/is":                   nil, // it registers a flag, which would clash with a user's own
	"pgregory.net/rapid":                      nil,
}

var benchmarkPeers = []string{"github.com/destel/rill", "github.com/riverqueue", "github.com/samber/ro", "gocloud.dev"}

func isWithin(path string, directories ...string) bool {
	return slices.ContainsFunc(directories, func(directory string) bool { return strings.HasPrefix(path+"/", directory+"/") })
}

// listPackages returns the given field of go list, Imports or Deps, for each package of the module.
func listPackages(t *testing.T, field string) map[string][]string {
	packages := map[string][]string{}
	for line := range strings.Lines(runCommand(t, moduleRoot, nil, "go", "list", "-f", `{{.ImportPath}} {{join .`+field+` " "}}`, "./...")) {
		paths := strings.Fields(strings.ReplaceAll(line, modulePath+"/", ""))
		packages[paths[0]] = paths[1:]
	}
	is.New(t).True(slices.Contains(packages["stream"], "internal/engine")) // the listing was parsed
	return packages
}

func findLayer(path string) int {
	layer, matchLength := len(layers), 0
	for i, directories := range layers {
		for _, directory := range directories {
			if isWithin(path, directory) && len(directory) > matchLength {
				layer, matchLength = i, len(directory)
			}
		}
	}
	return layer
}

func TestNoPackageDependsOnALaterLayer(t *testing.T) {
	packages := listPackages(t, "Deps")
	for path, dependencies := range packages {
		for _, dependency := range dependencies {
			if _, isOurs := packages[dependency]; isOurs && findLayer(dependency) > findLayer(path) {
				t.Errorf("%s depends on %s, which is in a later layer", path, dependency)
			}
		}
	}
}

func TestOperatorsAndBrokersDoNotImportTheKernel(t *testing.T) {
	for path, imports := range listPackages(t, "Imports") {
		for _, imported := range imports {
			switch {
			case isWithin(path, "cmd") && strings.Contains("/"+imported, "/internal/") && !isWithin(imported, "cmd"):
				t.Errorf("%s imports %s: the command uses public packages only", path, imported)
			case slices.Contains(kernelPackages, imported) && !slices.Contains(kernelPackages, path) && !slices.Contains(kernelImporters, path):
				t.Errorf("%s imports %s: use stream/operator or stream/broker", path, imported)
			}
		}
	}
}

func TestOnlyItsUsersCompileADependency(t *testing.T) {
	for path, dependencies := range listPackages(t, "Deps") {
		for restricted, users := range allowedUsers {
			if !isWithin(path, users...) && slices.ContainsFunc(dependencies, func(dependency string) bool { return isWithin(dependency, restricted) }) {
				t.Errorf("%s compiles %s, which is only for tests and %v", path, restricted, users)
			}
		}
	}
}

func TestModuleHasNoReplaceAndNoBenchmarkPeer(t *testing.T) {
	is := is.New(t)
	var module struct{ Require, Replace []struct{ Path string } }
	is.NoErr(json.Unmarshal([]byte(runCommand(t, moduleRoot, nil, "go", "mod", "edit", "-json")), &module))
	is.Equal(len(module.Replace), 0)
	is.True(len(module.Require) > 0)
	for _, required := range module.Require {
		if isWithin(required.Path, benchmarkPeers...) {
			t.Errorf("go.mod requires %s, which belongs in bench/go.mod", required.Path)
		}
	}
}
