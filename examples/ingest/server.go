package main

import (
	"context"
	"encoding/json/v2"
	"errors"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

const (
	maxBodyBytes    = 4 << 10
	readTimeout     = 5 * time.Second
	submitTimeout   = 10 * time.Second
	shutdownTimeout = readTimeout + submitTimeout + time.Second
)

// errConstraint is in a store's error if the data is at fault, and not the database.
var errConstraint = errors.New("constraint violation")

type reading struct {
	Meter     string `json:"meter"`
	WattHours int    `json:"wattHours"`
}

// storeFunc writes a batch in one transaction. It is called concurrently.
type storeFunc func(context.Context, []reading) error

// serveReadings serves until ctx ends or the pipeline stops. The server stops first and the pipeline after it, so that every
// request in progress still gets the outcome of its reading.
func serveReadings(ctx context.Context, listener net.Listener, store storeFunc) error {
	p, submitter := newPipeline(store)
	server := &http.Server{Handler: newHandler(submitter), ReadTimeout: readTimeout}

	group, ctx := errgroup.WithContext(ctx)
	pipelineContext, drain := context.WithCancel(context.WithoutCancel(ctx))
	defer drain()
	group.Go(func() error { return p.Run(pipelineContext) })
	group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	group.Go(func() error {
		<-ctx.Done()
		defer drain()
		shutdownContext, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
		defer cancel()
		return server.Shutdown(shutdownContext)
	})
	return group.Wait()
}

func newPipeline(store storeFunc) (*stream.Pipeline, *stream.Submitter[reading]) {
	p := stream.New()
	readings, submitter := stream.FromSubmitter[reading](p)
	// A batch that fails is retried in smaller batches, so an invalid reading fails only its own request.
	stages.AckSink(stages.Batch(readings, 100, 20*time.Millisecond), store, stream.Name("store"), stream.Workers(4))
	return p, submitter
}

func newHandler(submitter *stream.Submitter[reading]) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /readings", func(w http.ResponseWriter, request *http.Request) {
		var r reading
		if err := json.UnmarshalRead(http.MaxBytesReader(w, request.Body, maxBodyBytes), &r, json.RejectUnknownMembers(true)); err != nil {
			http.Error(w, "the body must be a JSON object of at most 4 KiB, with the members meter and wattHours", http.StatusBadRequest)
			return
		}
		ctx, cancel := context.WithTimeout(request.Context(), submitTimeout)
		defer cancel()
		switch err := submitter.Submit(ctx, r); {
		case err == nil:
			w.WriteHeader(http.StatusNoContent)
		case errors.Is(err, errConstraint):
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		case errors.Is(err, stream.ErrStopped):
			http.Error(w, "the service is stopping", http.StatusServiceUnavailable)
		case ctx.Err() != nil:
			http.Error(w, "the request timed out, and the reading may still be stored", http.StatusGatewayTimeout)
		default: // the pipeline has logged err, which is not for clients
			http.Error(w, "the reading was not stored", http.StatusInternalServerError)
		}
	})
	return mux
}
