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

func TestInstallFromGitURL(t *testing.T) {
	getEnvOrSkip(t, "SLUICE_INSTALL")
	installAndRunConsumer(t, t.TempDir(), "GONOPROXY="+modulePath, "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url."+formatFileURL(createTaggedRepo(t))+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+modulePath)
}

func TestInstallFromModuleZip(t *testing.T) {
	getEnvOrSkip(t, "SLUICE_INSTALL")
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
	runCommand(t, createTaggedRepo(t), isolatedGitEnv, "git", "archive", "--prefix", modulePath+"@"+releaseVersion+"/", "-o", base+".zip", releaseVersion, ":!bench")
	installAndRunConsumer(t, proxy, "GONOPROXY=none")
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
// runs the command. It uses a temporary module cache, and reads the other dependencies from the download directory of the
// user's cache.
func installAndRunConsumer(t *testing.T, proxy string, env ...string) {
	is := is.New(t)
	downloads := filepath.Join(runCommand(t, moduleRoot, nil, "go", "env", "GOMODCACHE"), "cache", "download")
	env = append(env, "GOMODCACHE="+t.TempDir(), "GOPROXY="+formatFileURL(proxy)+","+formatFileURL(downloads),
		"GOFLAGS=-modcacherw", "GOSUMDB=off", "GOWORK=off", "GOTOOLCHAIN=local")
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
