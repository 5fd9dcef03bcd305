package main

import (
	"testing"
	"testing/synctest"

	"github.com/matryer/is"

	"github.com/sluice/sluice/examples/internal/demo"
)

func TestADelayedPaymentRetractsTheUnpaidReport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		output, err := demo.CaptureOutput(t.Context(), runExample)
		is.NoErr(err)
		is.Equal(output, `order-1 was paid by payment-1 after 5m0s
payment-9 has no order
order-2 was not paid within an hour
the report on order-2 is retracted
order-2 was paid by payment-2 after 10m0s
`)
	})
}
