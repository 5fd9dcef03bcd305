// Package service runs pipelines as a process: it handles signals, drains, serves health probes and the live page, and
// returns an exit code.
//
//	func main() {
//		p := stream.New(stream.Name("billing"))
//		// Add the stages.
//		os.Exit(service.Run(context.Background(), service.Config{}, p))
//	}
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/stream"
)

const (
	defaultAddress     = ":8080"
	defaultPageAddress = "127.0.0.1:8081"
)

// Config configures [Run]. The zero value is ready for production.
type Config struct {
	// Address serves /livez, /readyz and /metrics, which contain no error text. The default is ":8080".
	Address string
	// PageAddress serves the live page and the other paths of inspect.Handler, which show settings and error texts without
	// authentication. The default is "127.0.0.1:8081". If it equals Address, one listener serves everything.
	PageAddress string
	// Metrics, if not nil, is served at /metrics.
	Metrics http.Handler
	// Logger receives the addresses, and why the service stops. The default is [slog.Default].
	Logger *slog.Logger
}

// Run runs the pipelines until all have ended, and returns the exit code for [os.Exit].
//
// SIGINT, SIGTERM or the end of ctx drains them, and a second signal terminates the process. If one pipeline fails, the
// others are drained. The probes answer until the last has ended.
//
// The exit code is 0 after a complete drain, or if every pipeline has finished. It is 1, and the error is logged, if a
// pipeline has failed, a drain has timed out, or an address cannot be used.
func Run(ctx context.Context, config Config, pipelines ...*stream.Pipeline) (exitCode int) {
	config.Address, config.PageAddress = cmp.Or(config.Address, defaultAddress), cmp.Or(config.PageAddress, defaultPageAddress)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	ctx, restoreSignals := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer restoreSignals()
	defer context.AfterFunc(ctx, func() {
		restoreSignals()
		config.Logger.Info("draining; another signal terminates the process", "cause", context.Cause(ctx).Error())
	})()

	if err := serveAndRun(ctx, config, pipelines); err != nil {
		config.Logger.Error("the service has failed", "error", err.Error())
		return 1
	}
	config.Logger.Info("the service has stopped")
	return 0
}

func serveAndRun(ctx context.Context, config Config, pipelines []*stream.Pipeline) (err error) {
	if len(pipelines) == 0 || slices.Contains(pipelines, nil) {
		return errors.New("service.Run needs at least one pipeline, and none may be nil")
	}
	ctx, drain := context.WithCancel(ctx)
	defer drain()
	for _, endpoint := range listEndpoints(config, pipelines) {
		stopServer, listenErr := endpoint.startServer(ctx, config.Logger, drain)
		if listenErr != nil {
			return listenErr
		}
		defer func() { err = errors.Join(err, stopServer()) }()
	}
	return runPipelines(ctx, pipelines)
}

// runPipelines returns the errors of all pipelines. The first one drains the others.
func runPipelines(ctx context.Context, pipelines []*stream.Pipeline) error {
	group, ctx := errgroup.WithContext(ctx)
	errs := make([]error, len(pipelines))
	for i, p := range pipelines {
		group.Go(func() error {
			// Run returns exactly ctx's error if a drain has stopped a local source, which is how a service ends.
			if err := p.Run(ctx); err != nil && err != ctx.Err() { //nolint:errorlint // a wrapped error is a failure
				errs[i] = fmt.Errorf("pipeline %s: %w", cmp.Or(p.HealthSnapshot().Name, fmt.Sprint(i+1)), err)
			}
			return errs[i]
		})
	}
	_ = group.Wait() // it returns only the first of errs
	return errors.Join(errs...)
}
