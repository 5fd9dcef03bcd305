package sqsotel

import (
	"strings"

	"go.opentelemetry.io/otel/trace"
)

// xrayTimeDigits is the index at which X-Ray splits a trace id.
const xrayTimeDigits = 8

func formatXRay(span trace.SpanContext) string {
	id, sampled := span.TraceID().String(), "0"
	if span.IsSampled() {
		sampled = "1"
	}
	return "Root=1-" + id[:xrayTimeDigits] + "-" + id[xrayTimeDigits:] + ";Parent=" + span.SpanID().String() + ";Sampled=" + sampled
}

// parseXRay ignores unknown fields. The result is not valid unless there is a root and a parent.
func parseXRay(header string) trace.SpanContext {
	span := trace.SpanContextConfig{Remote: true}
	for field := range strings.SplitSeq(header, ";") {
		// A malformed id is returned as zero, which is invalid.
		switch name, value, _ := strings.Cut(strings.TrimSpace(field), "="); name {
		case "Root":
			if parts := strings.SplitN(value, "-", 3); len(parts) == 3 && parts[0] == "1" && len(parts[1]) == xrayTimeDigits {
				span.TraceID, _ = trace.TraceIDFromHex(parts[1] + parts[2])
			}
		case "Parent":
			span.SpanID, _ = trace.SpanIDFromHex(value)
		case "Sampled":
			span.TraceFlags = span.TraceFlags.WithSampled(value == "1")
		}
	}
	return trace.NewSpanContext(span)
}
