package inspect_test

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stream/inspect"
)

// virtualTimeBudget is the browser's virtual time in which all pages must have been read.
const virtualTimeBudget = 2 * time.Minute

var windowWidths = map[string]int{"laptop": 1366, "phone": 390}

//go:embed testdata/frames.js
var framesScript string

// A pageView is what testdata/frames.js reads from a page.
type pageView struct {
	Title, Connection, Status, Problems string
	Worst, Selection                    string // Worst is empty if it is outside the window
	Tiles                               map[string]string
	StageNames                          []string
	EdgeCount, ImageCount               int
	IsClipped, HasOverlap               bool
	FoldedDetails, UnfoldedDetails      string
}

// newReplayHandler serves the real page, and one recorded response for each poll. After the last it returns 502.
func newReplayHandler(responses []recordedResponse) http.Handler {
	var pollCount atomic.Int64
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "snapshot.json") {
			page := requestPath(inspect.Handler(), "/")
			// Frames give each page its own width, below the minimum of a window. The rest of the policy applies.
			w.Header().Set("Content-Security-Policy", strings.Replace(page.Header().Get("Content-Security-Policy"), "frame-ancestors 'none';", "", 1))
			fmt.Fprint(w, page.Body)
			return
		}
		index := int(pollCount.Add(1)) - 1
		if index >= len(responses) {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		w.Header().Set("Date", responses[index].time.UTC().Format(http.TimeFormat))
		fmt.Fprint(w, responses[index].body)
	})
}

// runBrowser loads url in headless Chromium, which resolves no host name, and returns its standard output.
func runBrowser(t *testing.T, url string, flags ...string) string {
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute) // only to end a hung browser before the test binary times out
	defer cancel()
	flags = append(flags, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--user-data-dir="+t.TempDir(), fmt.Sprint("--virtual-time-budget=", virtualTimeBudget.Milliseconds()))
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox") // Chromium does not start as root without it
	}
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, os.Getenv("SLUICE_BROWSER"), append(flags, url)...)
	cmd.Stderr, cmd.WaitDelay = &stderr, 5*time.Second
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("running SLUICE_BROWSER=%s: %v\n%s", os.Getenv("SLUICE_BROWSER"), err, &stderr)
	}
	return string(stdout)
}

// viewPages shows each recording at each of windowWidths. The keys of the result are "recording/window".
func viewPages(t *testing.T, recordings map[string][]recordedResponse) (views map[string]pageView) {
	is := is.New(t)
	mux, document := http.NewServeMux(), "<!doctype html><output></output>"
	for recordingName, responses := range recordings {
		for windowName, width := range windowWidths {
			name := recordingName + "/" + windowName
			mux.Handle("/"+name+"/", newReplayHandler(responses))
			document += fmt.Sprintf(`<iframe name="%[1]s" src="/%[1]s/" width="%d" height="500"></iframe>`, name, width)
		}
	}
	mux.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "%s<script>%s</script>", document, framesScript)
	})
	server := httptest.NewServer(mux)
	defer server.Close()

	match := regexp.MustCompile(`(?s)<output>(.+?)</output>`).FindStringSubmatch(runBrowser(t, server.URL, "--dump-dom"))
	is.True(match != nil) // every page has rendered a pipeline
	is.NoErr(json.Unmarshal([]byte(html.UnescapeString(match[1])), &views))
	is.Equal(len(views), len(recordings)*len(windowWidths))
	return views
}
