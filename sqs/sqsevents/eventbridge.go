package sqsevents

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/aws/aws-lambda-go/events"

	"github.com/sluice/sluice/internal/jsonbody"
	"github.com/sluice/sluice/sqs"
)

// EventBridgeEvent is an EventBridge event whose detail is a D. The embedded event has the other fields, such as
// ID, Source, DetailType and Time, and the undecoded detail.
type EventBridgeEvent[D any] struct {
	events.EventBridgeEvent
	Detail D `json:"detail"`
}

// DecodeEventBridge decodes an EventBridge event, and is meant as a Map callback:
//
//	placed := stages.Map(messages, sqsevents.DecodeEventBridge[Order])
//
// It decodes the detail into a D by the rules of [sqs.JSON], also if it is JSON in a string, as EventBridge Scheduler
// sends it. It accepts any detail-type and source: to tell several kinds of event apart, see [NewClassifier].
func DecodeEventBridge[D any](ctx context.Context, m sqs.Message) (EventBridgeEvent[D], error) {
	m, err := unwrapSNS(ctx, m)
	if err != nil {
		return EventBridgeEvent[D]{}, err
	}
	event, err := decodeEventBridgeEvent[D](m.Body)
	if err != nil {
		return EventBridgeEvent[D]{}, newDecodingError("an EventBridge event", err)
	}
	return event, nil
}

func decodeEventBridgeEvent[D any](body string) (event EventBridgeEvent[D], err error) {
	event.EventBridgeEvent, err = jsonbody.Decode[events.EventBridgeEvent](body)
	rawDetail := event.EventBridgeEvent.Detail
	switch {
	case err != nil && !errors.Is(err, jsonbody.ErrNoMatchingField):
		return event, err
	case event.DetailType == "" || rawDetail == nil:
		return event, errors.New("it has no detail-type or no detail: use sqs.JSON if the rule transforms its input, or " + routingFix)
	}
	if event.Detail, err = jsonbody.DecodeEmbedded[D](string(rawDetail)); err != nil {
		return event, fmt.Errorf("its detail is not a valid %v: %w", reflect.TypeFor[D](), err)
	}
	return event, nil
}
