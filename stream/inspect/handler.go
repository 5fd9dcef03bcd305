package inspect

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/sluice/sluice/stream"
)

// Handler serves the pipelines under whatever prefix it is mounted on, by the last element of the path:
//
//	/              a live page with each pipeline's health, backlog and graph; it loads no external resource
//	/snapshot.json an array of [stream.Snapshot]; with ?passive, it causes no request to a broker
//	/stages.txt    the result of [Text]
//	/graph.mmd     the result of [Mermaid]
//	/livez         503 once a pipeline has stopped with an error and no other is still draining, else 200
//	/readyz        200 while every pipeline's [stream.Health] is ready, else 503
//
// An outage of a broker or of a stage's dependency therefore fails readiness, and never causes a restart.
// The probes cause no request to a broker; the page, snapshot.json and stages.txt make sources fetch their backlog.
//
// The handler changes nothing and checks no credentials. It shows names, settings and the text of errors, so
// keep it off the public network. It panics if a pipeline is nil.
func Handler(pipelines ...*stream.Pipeline) http.Handler { return newHandler(pipelines, false) }

// ProbeHandler serves only livez and readyz, as [Handler] does. Its responses contain the names of pipelines and stages, but
// no error text.
func ProbeHandler(pipelines ...*stream.Pipeline) http.Handler { return newHandler(pipelines, true) }

type handler struct {
	pipelines []*stream.Pipeline
	isPublic  bool
}

func newHandler(pipelines []*stream.Pipeline, isPublic bool) handler {
	if i := slices.Index(pipelines, nil); i >= 0 {
		panic(fmt.Sprintf("inspect: pipeline %d is nil", i+1))
	}
	return handler{slices.Clone(pipelines), isPublic}
}

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "only GET and HEAD are served", http.StatusMethodNotAllowed)
		return
	}
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	name := r.URL.Path[strings.LastIndexByte(r.URL.Path, '/')+1:]
	if h.isPublic && name != "livez" && name != "readyz" {
		http.Error(w, "not found: try livez or readyz", http.StatusNotFound)
		return
	}
	switch name {
	case "":
		servePage(w)
	case "snapshot.json":
		w.Header().Set("Content-Type", "application/json")
		takeSnapshot := (*stream.Pipeline).Snapshot
		if r.URL.Query().Has("passive") {
			takeSnapshot = (*stream.Pipeline).HealthSnapshot
		}
		_ = json.NewEncoder(w).Encode(takeSnapshots(h.pipelines, takeSnapshot)) // Encode fails only if the client has disconnected
	case "stages.txt":
		_, _ = io.WriteString(w, Text(h.pipelines...))
	case "graph.mmd":
		_, _ = io.WriteString(w, Mermaid(h.pipelines...))
	case "livez":
		h.serveProbe(w, isLive)
	case "readyz":
		h.serveProbe(w, isReady)
	default:
		http.Error(w, "not found: try /, snapshot.json, stages.txt, graph.mmd, livez or readyz", http.StatusNotFound)
	}
}

func (h handler) serveProbe(w http.ResponseWriter, isPassing func([]stream.Snapshot) bool) {
	snapshots := takeSnapshots(h.pipelines, (*stream.Pipeline).HealthSnapshot)
	if !isPassing(snapshots) {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	for _, p := range snapshots {
		if h.isPublic {
			fmt.Fprintf(w, "%s: %s\n", quoteUnprintable(p.Name), formatVerdict(p.Health))
			continue
		}
		fmt.Fprintf(w, "%s: %s\n", quoteUnprintable(p.Name), strings.Join(append([]string{string(p.State)}, listHealthLines(p)...), "\n  "))
	}
}

func isLive(snapshots []stream.Snapshot) bool {
	isDraining := func(p stream.Snapshot) bool { return p.State == stream.Stopping }
	hasFailed := func(p stream.Snapshot) bool { return p.State == stream.Stopped && p.Error != "" }
	return slices.ContainsFunc(snapshots, isDraining) || !slices.ContainsFunc(snapshots, hasFailed)
}

func isReady(snapshots []stream.Snapshot) bool {
	return !slices.ContainsFunc(snapshots, func(p stream.Snapshot) bool { return !p.Health.IsReady })
}
