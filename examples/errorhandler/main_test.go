package main

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/matryer/is"

	"github.com/sluice/sluice/examples/internal/demo"
)

func TestFailedOrderIsRedeliveredEveryFiveSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		output, err := demo.CaptureOutput(t.Context(), runExample)
		is.NoErr(err)
		is.Equal(slices.Sorted(strings.Lines(output)), []string{
			" 0 s: order-1 is out of stock\n",
			" 0 s: order-2 is handled on attempt 1\n",
			" 0 s: order-3 is handled on attempt 1\n",
			" 5 s: order-1 is out of stock\n",
			"10 s: order-1 is handled on attempt 3\n",
		})
	})
}
