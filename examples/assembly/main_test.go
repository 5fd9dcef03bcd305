package main

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/matryer/is"

	"github.com/sluice/sluice/examples/internal/demo"
)

func TestListingShowsStateAndSettings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		output, err := demo.CaptureOutput(t.Context(), runExample)
		is.NoErr(err)
		for _, expected := range []string{"order-listener: running", "queue=orders-queue", "receive size=2", "visibility=5s", "workers=2"} {
			if !strings.Contains(output, expected) {
				t.Errorf("expected %q in the output:\n%s", expected, output)
			}
		}
	})
}
