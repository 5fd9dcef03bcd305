package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/matryer/is"

	"github.com/sluice/sluice/examples/internal/demo"
)

func TestEachTenantIsLimitedOnlyByItsOwnQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		output, err := demo.CaptureOutput(t.Context(), runExample)
		is.NoErr(err)
		var smallSeconds, slowSeconds, burstSeconds float64
		_, err = fmt.Sscanf(strings.Join(slices.Sorted(strings.Lines(output)), ""),
			"burst finished after %f s\nslow finished after %f s\nsmall finished after %f s", &burstSeconds, &slowSeconds, &smallSeconds)
		is.NoErr(err)
		is.True(smallSeconds < 0.5)
		is.True(2 <= slowSeconds && slowSeconds < 2.5)   // 8 calls of 500 ms on 2 workers
		is.True(3 <= burstSeconds && burstSeconds < 3.5) // 60 events after the first, at 20 per second
	})
}
