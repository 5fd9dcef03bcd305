package main

import (
	"context"
	"errors"
	"net/http"
	"net/rpc"
	"os/signal"
	"syscall"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
)

// sqsPrograms are the programs that need an emulator. A consumer runs until ctx is canceled, and a producer until
// every message is confirmed.
var sqsPrograms = map[string]func(context.Context, *environment) error{
	"sluice consumer":      runSluiceConsumer,
	"sluice six stages":    runSixStages,
	"sluice relay":         runRelay,
	"sluice Send":          runSluiceSend,
	"sluice SendAsync":     runSluiceSendAsync,
	"SDK typical loop":     runTypicalLoop,
	"SDK minimal loop":     runMinimalLoop,
	"SDK SendMessage":      runSendMessage,
	"SDK SendMessageBatch": runSendMessageBatch,
	"gocloud default":      newGocloudConsumer(useDefaultPool, 1),
	"gocloud large pool":   newGocloudConsumer(useLargePool, 1),
	"gocloud full deletes": newGocloudConsumer(useLargePool, 10),
	"gocloud Send":         runGocloudSend,
}

// An environment is the argument of an SQS program.
type environment struct {
	*recorder
	queueURLs
	bodyTemplate
	newClient func(configurePool func(*http.Transport)) *awssqs.Client
}

// A sideReport is the response of a side's process.
type sideReport struct {
	resourceUsage
	Handled                         digest
	DuplicateCount, OutOfOrderCount int
	Emulator                        emulatorUsage
	Measurements                    measurements // the metrics that only the side can compute
}

func runSide(t trial) error {
	run := runSQSProgram
	if t.Workload.isLocal() {
		run = runLocalProgram
	}
	report, err := run(t)
	if err != nil {
		return err
	}
	return writeResponse(report)
}

func runSQSProgram(t trial) (report sideReport, err error) {
	control, err := rpc.Dial("tcp", t.Endpoints.ControlAddress)
	if err != nil {
		return report, err
	}
	w, ctx := t.Workload, context.Background()
	if w.ReceivesSIGTERM {
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGTERM)
		defer stop()
	}
	env := &environment{recorder: newRecorder(w), queueURLs: t.Endpoints.queueURLs}
	env.newClient = func(configurePool func(*http.Transport)) *awssqs.Client {
		return newHTTPSClient(t.Endpoints, configurePool, env.instrumentTransport)
	}
	if w.IsSendOnly {
		env.bodyTemplate = newBodyTemplate(w.BodySize)
	}
	program := sqsPrograms[t.Program]
	report.resourceUsage, err = measureUsage(t.ProfilePrefix, func() error {
		if w.IsSendOnly || w.ReceivesSIGTERM {
			return errors.Join(program(ctx, env), control.Call(waitForDeletesMethod, 0, &report.Emulator))
		}
		// The process exits while program is running, so its shutdown is not measured.
		go func() { exitProcess(errors.Join(errors.New("the consumer returned early"), program(ctx, env))) }()
		return control.Call(waitForDeletesMethod, w.ItemCount, &report.Emulator)
	})
	if err == nil {
		env.fillReport(&report)
	}
	return report, err
}
