package sqs

import (
	"context"
	"slices"
	"strings"

	"github.com/sluice/sluice/stream/broker"
)

// lambdaTraceKey is the key of the context value in which Lambda's runtime passes the invocation's trace header.
const lambdaTraceKey = "x-amzn-trace-id"

// GetMetadata implements [broker.MetadataProvider].
func (m Message) GetMetadata() broker.Metadata {
	attributes := m.Attributes
	return broker.Metadata{System: "aws.sqs", Destination: m.Queue, GetHeader: func(name string) string { return attributes[name].Value }}
}

// applyLambdaLineage returns traceHeader with the Lineage field of the Lambda invocation of ctx, if there is one. That field counts
// invocations so that Lambda can stop a recursive loop, and a message's own header overrides the one of its request.
func applyLambdaLineage(ctx context.Context, traceHeader string) string {
	invocationHeader, _ := ctx.Value(lambdaTraceKey).(string)
	if invocationHeader == "" {
		return traceHeader
	}
	if traceHeader == "" {
		return invocationHeader
	}
	isLineage := func(field string) bool { return strings.HasPrefix(strings.TrimSpace(field), "Lineage=") }
	fields := slices.DeleteFunc(strings.Split(traceHeader, ";"), isLineage)
	for field := range strings.SplitSeq(invocationHeader, ";") {
		if isLineage(field) {
			fields = append(fields, strings.TrimSpace(field))
		}
	}
	return strings.Join(fields, ";")
}
