package health_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/apierror"
	"github.com/sluice/sluice/internal/health"
)

func TestHealthErrorFollowsConsecutiveCallFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		reporter := health.Reporter{Log: slog.New(slog.DiscardHandler)}
		recordFailures := func(count int, err error) {
			for range count {
				reporter.RecordFailure("send", "failed", err)
			}
		}
		credentialsErr := apierror.Wrap(errors.New("failed"), apierror.Class{Kind: apierror.Transient})
		recordFailures(5, apierror.Wrap(errors.New("failed"), apierror.Class{IsEntry: true, Kind: apierror.Transient}))
		recordFailures(2, credentialsErr)
		is.NoErr(reporter.GetHealthError())
		recordFailures(1, credentialsErr)
		reporter.RecordSuccess("delete")
		is.True(errors.Is(reporter.GetHealthError(), credentialsErr))
		reporter.RecordSuccess("send")
		is.NoErr(reporter.GetHealthError())

		denial := apierror.Wrap(errors.New("failed"), apierror.Class{IsEntry: true, Kind: apierror.AccessDenied})
		recordFailures(1, denial)
		is.True(errors.Is(reporter.GetHealthError(), denial))
		time.Sleep(time.Minute)
		is.NoErr(reporter.GetHealthError())
	})
}

func TestRepeatedFailureIsLoggedOncePerInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var output strings.Builder
		reporter := health.Reporter{Log: slog.New(slog.NewTextHandler(&output, nil))}
		for range 25 {
			reporter.RecordFailure("send", "failed", apierror.Wrap(errors.New("failed"), apierror.Class{Kind: apierror.Transient}))
			time.Sleep(time.Second)
		}
		is.New(t).Equal(strings.Count(output.String(), "\n"), 3)
	})
}
