package main

import (
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/matryer/is"

	"github.com/sluice/sluice/examples/internal/demo"
)

func TestEveryEventIsDeliveredAndHealthyTenantsDoNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		output, err := demo.CaptureOutput(t.Context(), runExample)
		is.NoErr(err)
		t.Log(output)
		var othersSeconds, reminderSeconds, limitedSeconds, downSeconds float64
		_, err = fmt.Sscanf(output, `others: 497 delivered, longest wait %f s
reminder: 1 delivered, longest wait %f s
limited: 20 delivered, longest wait %f s
down: 3000 delivered, longest wait %f s
dead letters: 0`, &othersSeconds, &reminderSeconds, &limitedSeconds, &downSeconds)
		is.NoErr(err)
		is.True(othersSeconds <= 2)
		is.True(reminderSeconds <= 2)
		is.True(limitedSeconds <= 5) // its Retry-After ends at 4 s
		is.True(downSeconds <= 20)   // a probe follows its recovery within 10 s
	})
}
