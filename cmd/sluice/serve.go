package main

import (
	"context"
	"flag"
	"fmt"
	"math"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
)

const serveHelp = `Usage: sluice serve [flags] [QUEUE...]

Runs an SQS emulator on 127.0.0.1 until it is interrupted, and prints its endpoint.
It creates each QUEUE; a name that ends in .fifo gives a FIFO queue. It accepts any
credentials, and keeps messages in memory only.`

func (env *environment) runServe(ctx context.Context, args []string) error {
	flags := new(flag.FlagSet)
	port := flags.Uint("port", 9324, "listen on port `N`, or on a free port if it is 0 (default 9324)")
	queueNames, err := env.parseArguments(flags, args, serveHelp)
	if err != nil {
		return err
	}
	if *port > math.MaxUint16 {
		return newUsageError("--port is %d: it must be at most %d", *port, math.MaxUint16)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:"+strconv.Itoa(int(*port)))
	if err != nil {
		return err
	}
	defer listener.Close()

	emulator, endpoint := sqstest.New(), "http://"+listener.Addr().String()
	emulator.SetHistory(false)
	emulator.SetBaseURL(endpoint)
	for _, name := range queueNames {
		url, err := sqs.CreateQueue(ctx, emulator.Client(), name, sqs.QueueConfig{})
		if err != nil {
			return err
		}
		env.logf("created %s", url)
	}
	env.logf("serving SQS; set AWS_ENDPOINT_URL_SQS=%s, with any region and credentials", endpoint)
	fmt.Fprintln(env.stdout, endpoint)

	server := &http.Server{Handler: emulator, ReadHeaderTimeout: time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })() // Close fails only if the listener is already closed
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}
