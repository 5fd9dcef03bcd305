package repotest

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/matryer/is"
)

const releaseVersion = "v0.0.1"

// isolatedGitEnv makes git ignore the user's configuration and disables its network protocols.
var isolatedGitEnv = []string{"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file"}

// The subtests share a temporary module cache, because a package is compiled again for each directory that it is read from.
func TestInstall(t *testing.T) {
	getEnvOrSkip(t, "SLUICE_INSTALL")
	moduleCache, repo := t.TempDir(), createTaggedRepo(t)
	t.Run("from a git URL", func(t *testing.T) {
		installAndRunConsumer(t, moduleCache, t.TempDir(), "GONOPROXY="+modulePath, "GIT_CONFIG_COUNT=1",
			"GIT_CONFIG_KEY_0=url."+formatFileURL(repo)+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+modulePath)
	})
	t.Run("from a module zip", func(t *testing.T) {
		installAndRunConsumer(t, moduleCache, createModuleProxy(t, repo), "GONOPROXY=none")
	})
}

// createModuleProxy returns a directory that serves the release in repo as a GOPROXY.
func createModuleProxy(t *testing.T, repo string) string {
	is := is.New(t)
	proxy := t.TempDir()
	base := filepath.Join(proxy, modulePath, "@v", releaseVersion)
	is.NoErr(os.MkdirAll(filepath.Dir(base), 0o755))
	goMod, err := os.ReadFile(filepath.Join(moduleRoot, "go.mod"))
	is.NoErr(err)
	is.NoErr(os.WriteFile(base+".mod", goMod, 0o644))
	is.NoErr(os.WriteFile(base+".info", []byte(`{"Version":"`+releaseVersion+`"}`), 0o644))
	is.NoErr(os.WriteFile(filepath.Join(filepath.Dir(base), "list"), []byte(releaseVersion+"\n"), 0o644))
	// A module's zip excludes nested modules.
	runCommand(t, repo, isolatedGitEnv, "git", "archive", "--prefix", modulePath+"@"+releaseVersion+"/", "-o", base+".zip", releaseVersion, ":!bench")
	return proxy
}

// createTaggedRepo commits the current working tree to a new git repository, tags it and returns its path.
func createTaggedRepo(t *testing.T) string {
	repo := t.TempDir()
	runGit := func(args ...string) {
		runCommand(t, moduleRoot, isolatedGitEnv, append([]string{"git", "--git-dir", repo, "--work-tree", ".",
			"-c", "user.name=test", "-c", "user.email=test@example.invalid"}, args...)...)
	}
	runCommand(t, repo, isolatedGitEnv, "git", "init", "--bare")
	runGit("add", "--all")
	runGit("commit", "--message", "Release")
	runGit("tag", releaseVersion)
	return repo
}

// installAndRunConsumer installs Sluice in a module outside the checkout and runs a consumer there, and then installs and
// runs the command. It first removes Sluice from moduleCache, and reads the other dependencies from the download directory of
// the user's cache.
func installAndRunConsumer(t *testing.T, moduleCache, proxy string, env ...string) {
	is := is.New(t)
	is.NoErr(os.RemoveAll(filepath.Join(moduleCache, modulePath+"@"+releaseVersion)))
	is.NoErr(os.RemoveAll(filepath.Join(moduleCache, "cache", "download", modulePath)))
	// The inherited flags let the standard library come from the build cache. The rest runs only briefly, so it is not optimized.
	goFlags := runCommand(t, moduleRoot, nil, "go", "env", "GOFLAGS") + " -modcacherw '-gcflags=github.com/...=-N -l -dwarf=false'"
	downloads := filepath.Join(runCommand(t, moduleRoot, nil, "go", "env", "GOMODCACHE"), "cache", "download")
	env = append(env, "GOMODCACHE="+moduleCache, "GOPROXY="+formatFileURL(proxy)+","+formatFileURL(downloads),
		"GOFLAGS="+goFlags, "GOSUMDB=off", "GOWORK=off", "GOTOOLCHAIN=local")
	env = append(env, isolatedGitEnv...)
	goTool := filepath.Join(runCommand(t, moduleRoot, nil, "go", "env", "GOROOT"), "bin", "go")

	dir := t.TempDir()
	is.NoErr(os.CopyFS(dir, os.DirFS("testdata/consumer")))
	runCommand(t, dir, env, goTool, "mod", "init", "example.invalid/consumer")
	runCommand(t, dir, env, goTool, "get", modulePath+"@"+releaseVersion)
	runCommand(t, dir, env, goTool, "get", ".") // adds the checksums of the program's dependencies
	is.Equal(runCommand(t, dir, env, goTool, "run", "."), "a\nb\nc\ndeleted 3")

	binDirectory := t.TempDir()
	runCommand(t, binDirectory, append(env, "GOBIN="+binDirectory), goTool, "install", modulePath+"/cmd/sluice@"+releaseVersion)
	is.True(strings.Contains(runCommand(t, binDirectory, nil, filepath.Join(binDirectory, "sluice"), "--help"), "redrive"))
}

func formatFileURL(path string) string {
	return (&url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")}).String()
}
