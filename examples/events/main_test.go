package main

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/matryer/is"

	"github.com/sluice/sluice/examples/internal/demo"
)

func TestEachTypeReachesItsHandlerAndUnknownTypeIsDeadLettered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		output, err := demo.CaptureOutput(t.Context(), runExample)
		is.NoErr(err)
		is.Equal(strings.Join(slices.Sorted(strings.Lines(output)), ""), `dead letter {"type":"coupon"}
order "order-1" of 250 cents from shop
refund of order "order-2"
refund of order "order-3"
upload "2026/first quarter.csv" to bucket reports
upload "café.csv" to bucket reports
`)
	})
}
