package main

import (
	"regexp"
	"testing"
	"testing/synctest"

	"github.com/matryer/is"

	"github.com/sluice/sluice/examples/internal/demo"
)

func TestFailedAndConfirmedDeletesAreReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		output, err := demo.CaptureOutput(t.Context(), runExample)
		is.NoErr(err)
		expectedPattern := `^handling order-1\ndelete failed: .*ReceiptHandleIsInvalid.*\nhandling order-1\ndelete confirmed: .*\n$`
		is.True(regexp.MustCompile(expectedPattern).MatchString(output))
	})
}
