package main

import "time"

// The methods of the emulator's net/rpc control channel.
const (
	controlService       = "Emulator"
	waitForDeletesMethod = controlService + ".WaitForDeletes"
	getQueueStateMethod  = controlService + ".GetQueueState"
)

type queueURLs struct {
	InputURLs []string
	OutputURL string
}

// endpoints is the response of an emulator's process.
type endpoints struct {
	queueURLs
	URL, ControlAddress string
	CertPEM             []byte
}

// The replies are aliases because net/rpc accepts only exported or unnamed types.
type (
	emulatorUsage = struct {
		RequestCount, ConnectionCount int
		CPUTime                       time.Duration
	}
	queueState = struct {
		InFlightCount, DeletedCount int
		Sent                        digest
	}
)
