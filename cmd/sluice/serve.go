package main

import (
	"context"
	"flag"
	"fmt"
	"math"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
)

const serveHelp = `Usage: sluice serve [flags] [QUEUE...]

Runs an SQS emulator on 127.0.0.1 until it is interrupted, and prints its endpoint.
It creates each QUEUE; a name that ends in .fifo gives a FIFO queue. It accepts any
credentials, and keeps messages in memory only.

With --max-receives, each QUEUE gets a redrive policy and a dead-letter queue, which
is named QUEUE-dead unless --dead-letter-queue names one for all of them.`

// maxReceiveLimit is the largest maxReceiveCount that SQS accepts.
const maxReceiveLimit = 1000

type queuePlan struct {
	name   string
	config sqs.QueueConfig
}

// planQueues returns each queue to create once, dead-letter queues first. Those have no redrive policy, even if they are in names.
func planQueues(names []string, redrive sqs.QueueConfig) []queuePlan {
	var deadLetterQueues, sources []queuePlan
	for _, name := range names {
		config := redrive
		if config.MaxReceives > 0 && config.DeadLetterQueue == "" {
			baseName := strings.TrimSuffix(name, ".fifo")
			if config.DeadLetterQueue = baseName + "-dead" + name[len(baseName):]; strings.HasSuffix(baseName, "-dead") {
				config.DeadLetterQueue = name
			}
		}
		if target := (queuePlan{name: config.DeadLetterQueue}); target.name != "" && !slices.Contains(deadLetterQueues, target) {
			deadLetterQueues = append(deadLetterQueues, target)
		}
		if name != config.DeadLetterQueue || name == "" {
			sources = append(sources, queuePlan{name, config})
		}
	}
	return append(deadLetterQueues, sources...)
}

func (env *environment) runServe(ctx context.Context, args []string) error {
	flags := new(flag.FlagSet)
	port := flags.Uint("port", 9324, "listen on port `N`, or on a free port if it is 0 (default 9324)")
	var redrive sqs.QueueConfig
	flags.IntVar(&redrive.MaxReceives, "max-receives", 0, "move a message to a dead-letter queue after `N` receives (default no redrive policy)")
	flags.StringVar(&redrive.DeadLetterQueue, "dead-letter-queue", "", "create the queue `NAME` as the dead-letter queue of the others (--max-receives is then 10 by default)")
	queueNames, err := env.parseArguments(flags, args, serveHelp)
	if err != nil {
		return err
	}
	if *port > math.MaxUint16 {
		return newUsageError("--port is %d: it must be at most %d", *port, math.MaxUint16)
	}
	if redrive != (sqs.QueueConfig{}) && len(queueNames) == 0 {
		return newUsageError("--max-receives and --dead-letter-queue apply to the QUEUE arguments, but there are none")
	}
	if redrive.MaxReceives < 0 || redrive.MaxReceives > maxReceiveLimit {
		return newUsageError("--max-receives is %d: it must be from 1 to %d", redrive.MaxReceives, maxReceiveLimit)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:"+strconv.Itoa(int(*port)))
	if err != nil {
		return err
	}
	defer listener.Close()

	emulator, endpoint := sqstest.New(), "http://"+listener.Addr().String()
	emulator.SetHistory(false)
	emulator.SetBaseURL(endpoint)
	for _, queue := range planQueues(queueNames, redrive) {
		url, err := sqs.CreateQueue(ctx, emulator.Client(), queue.name, queue.config)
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
