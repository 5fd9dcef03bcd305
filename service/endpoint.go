package service

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/inspect"
)

const (
	requestTimeout = 30 * time.Second
	idleTimeout    = 2 * time.Minute
)

// An endpoint is a handler and the address that serves it.
type endpoint struct {
	field   string // of Config
	address string
	content string // for the log
	handler http.Handler
	hasPage bool
}

// listEndpoints gives the page a listener of its own. A check of the client's address could not replace that, because a
// proxy on the same host makes every client look local.
func listEndpoints(config Config, pipelines []*stream.Pipeline) []endpoint {
	addMetrics := func(handler http.Handler) http.Handler {
		mux := http.NewServeMux()
		if mux.Handle("/", handler); config.Metrics != nil {
			mux.Handle("/metrics", config.Metrics)
		}
		return mux
	}
	page := endpoint{"PageAddress", config.PageAddress, "the live page", addMetrics(inspect.Handler(pipelines...)), true}
	if config.PageAddress == config.Address && !strings.HasSuffix(config.Address, ":0") {
		page.content = "the probes and the live page"
		return []endpoint{page}
	}
	return []endpoint{{"Address", config.Address, "the probes", addMetrics(inspect.ProbeHandler(pipelines...)), false}, page}
}

// startServer serves until stop is called. If serving fails before that, it calls onFailure, and stop returns the error.
func (e endpoint) startServer(ctx context.Context, logger *slog.Logger, onFailure func()) (stop func() error, err error) {
	listener, err := new(net.ListenConfig).Listen(context.WithoutCancel(ctx), "tcp", e.address)
	if err != nil {
		return nil, fmt.Errorf("service.Config.%s is %q: %w", e.field, e.address, err)
	}
	server := &http.Server{
		Handler: e.handler, ReadTimeout: requestTimeout, WriteTimeout: requestTimeout, IdleTimeout: idleTimeout,
		ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}
	if e.hasPage && listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		server.Handler = rejectForeignHosts(e.handler)
	}
	loggedURL := "http://" + listener.Addr().String() + "/"
	if !e.hasPage {
		loggedURL += "readyz" // the root path exists only for the page
	}
	logger.Info("serving "+e.content, "url", loggedURL)
	served := make(chan error, 1)
	go func() {
		served <- server.Serve(listener)
		onFailure()
	}()
	return func() error {
		_ = server.Close() // it fails only if the listener already has, which Serve reports
		if err := <-served; !errors.Is(err, http.ErrServerClosed) {
			return fmt.Errorf("serving %s: %w", e.content, err)
		}
		return nil
	}, nil
}

// rejectForeignHosts keeps a website from reading a loopback page by resolving its own name to 127.0.0.1.
func rejectForeignHosts(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := (&url.URL{Host: r.Host}).Hostname()
		if _, err := netip.ParseAddr(host); err != nil && !strings.EqualFold(host, "localhost") {
			http.Error(w, "the page listens on loopback, so the Host header must be localhost or an IP address", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
