package window_test

import (
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/memstore"
	"github.com/sluice/sluice/stream"
)

func TestTheDefaultIDIsTheQueueAndTheMessageID(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		server, store := sqstest.New(), memstore.New()
		server.CreateQueue("first", sqstest.QueueConfig{})
		server.CreateQueue("second", sqstest.QueueConfig{})
		var descriptions []string
		for _, queueName := range []string{"first", "first", "second"} {
			server.Queue(queueName).Put(sqstest.Message{ID: "same", Body: `{"id":"a","time":"1999-12-31T00:00:00Z"}`})
			p := newPipeline()
			events := stages.Map(sqs.Source(p, server.Client(), queueName, sqs.UntilEmpty()), sqs.JSON[event])
			results := addRecorder(collectMinutes(window.InStore(store), stream.Name("w"))(events))
			is.NoErr(p.Run(t.Context()))
			descriptions = append(descriptions, describeResults(results.getValues()))
		}
		is.Equal(descriptions, []string{"a", "", "aa"})
	})
}

func TestASourceWithoutMessageIDsStopsTheRun(t *testing.T) {
	runInBubble(t, func(t *testing.T, is *is.I) {
		p := newPipeline()
		events, submitter := stream.FromSubmitter[event](p)
		addRecorder(collectMinutes(window.InStore(memstore.New()), stream.Name("w"))(events))
		stop := startPipeline(t, p)
		is.True(submitter.Submit(t.Context(), newEvent("a", 0)) != nil)
		time.Sleep(time.Second)
		is.True(containsError(stop(), "pass window.IdentifyBy"))
	})
}
