package main

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/matryer/is"

	"github.com/sluice/sluice/examples/internal/demo"
)

func TestValidRowsAreLoadedOnceAndInvalidRowsDeadLettered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		output, err := demo.CaptureOutput(t.Context(), runExample)
		is.NoErr(err)
		is.True(strings.HasPrefix(output, "loaded 498 rows"))
		is.True(strings.Contains(output, "left 0 on the queue"))
		is.Equal(strings.Count(output, "dead letter"), 2)
		is.Equal(strings.Count(output, `"quantity":0}`), 2)
	})
}
