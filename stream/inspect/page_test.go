package inspect_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/matryer/is"
)

// TestPageInBrowser replays the snapshots of real pipelines to the page. SLUICE_BROWSER is the name or path of Chromium.
func TestPageInBrowser(t *testing.T) {
	if os.Getenv("SLUICE_BROWSER") == "" {
		t.Skip("set SLUICE_BROWSER=chromium to test the page in a browser")
	}
	checkUnreachable := func(is *is.I, view pageView) {
		is.Equal([]string{view.Worst, view.Status}, []string{"No response", "Unknown"})
		is.True(strings.Contains(view.Connection, "HTTP 502"))
	}
	checks := map[string]func(*is.I, pageView){
		"healthy": func(is *is.I, view pageView) {
			is.Equal(view.Title, "Healthy · billing · Sluice")
			is.Equal(view.Problems, "")
			is.True(strings.HasSuffix(view.Tiles["Backlog"], "steady"))
			is.Equal(view.Tiles["Failures"], "0/s")
			is.Equal(view.StageNames, []string{"orders", "decode", "price", "save"})
			is.Equal(view.FoldedDetails, "")
			is.True(strings.Contains(view.UnfoldedDetails, "queueorders"))
		},
		"outage": func(is *is.I, view pageView) {
			is.Equal(view.Status, "Failing")
			is.True(strings.HasPrefix(view.Problems, "failingsave"))
			is.True(strings.Contains(view.Problems, errDatabaseDown.Error()))
			is.True(strings.HasSuffix(view.Tiles["Backlog"], "growing"))
			is.True(strings.HasSuffix(view.Tiles["Oldest message"], " s")) // not milliseconds
		},
		"slow": func(is *is.I, view pageView) { is.Equal(view.Status, "Falling behind") },
		"paused": func(is *is.I, view pageView) {
			is.Equal(view.Status, "Paused")
			is.True(strings.HasPrefix(view.Problems, "pausedorders") && strings.Contains(view.Problems, "Pause"))
			is.Equal(view.Tiles["Oldest message"], "unknown")
			is.True(strings.HasSuffix(view.Tiles["Backlog"], "growing"))
		},
		"wide": func(is *is.I, view pageView) { is.Equal([]int{len(view.StageNames), view.EdgeCount}, []int{12, 13}) },
		"markup": func(is *is.I, view pageView) {
			is.Equal(view.Status, "Some errors")
			is.True(strings.Contains(view.Problems, specialNames[0]))
			is.True(slices.Contains(view.StageNames, specialNames[0]) && slices.Contains(view.StageNames, `\u{202e}evil`))
			is.Equal(view.ImageCount, 0)
		},
		"stalled": func(is *is.I, view pageView) { is.Equal(view.Status, "Stalled") },
		"problems": func(is *is.I, view pageView) {
			for _, expected := range []string{"errorsprice", "no price for SKU 17", "errorssave", "\n\tcaused by: quota exceeded", "discardsdecode", "unknown event type"} {
				is.True(strings.Contains(view.Problems, expected))
			}
		},
		"names": func(is *is.I, view pageView) {
			is.Equal(view.StageNames[1:4], longNames)
			is.True(len(view.StageNames[4]) < 120)
		},
		"paused-third-selected": func(is *is.I, view pageView) {
			is.Equal([]string{view.Worst, view.Selection}, []string{"Paused · refunds", "orders"})
		},
		"unreachable": checkUnreachable, "unreachable-selected": checkUnreachable, "unreachable-hidden": checkUnreachable,
	}
	for name, view := range viewPages(t, recordScenarios(t)) {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if t.Failed() {
					t.Logf("%+v", view)
				}
			}()
			is := is.New(t)
			is.Equal(view.Title, view.Worst+" · Sluice")
			is.True(!view.IsClipped)
			is.True(!view.HasOverlap)
			recordingName, _, _ := strings.Cut(name, "/")
			checks[recordingName](is, view)
		})
	}
}
