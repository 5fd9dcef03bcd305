package sqstest_test

import (
	"testing"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

// fillDeadLetterQueue dead-letters three messages to f.queue, and returns a fixture for their source.
func (f *fixture) fillDeadLetterQueue() *fixture {
	source := f.withQueue(f.server.CreateQueue("source", queueConfig{DeadLetterQueue: f.queue, MaxReceives: 1}))
	source.queue.Send("a", "b", "c")
	source.receiveMessages(10)
	time.Sleep(time.Minute)
	source.receiveMessages(10)
	return source
}

func (f *fixture) startMoveTask(input awssqs.StartMessageMoveTaskInput) (taskHandle *string, err error) {
	input.SourceArn = new(f.queue.ARN())
	output, err := f.client.StartMessageMoveTask(f.t.Context(), &input)
	if err != nil {
		return nil, err
	}
	return output.TaskHandle, nil
}

func (f *fixture) getLatestMoveTask() types.ListMessageMoveTasksResultEntry {
	output, err := f.client.ListMessageMoveTasks(f.t.Context(), &awssqs.ListMessageMoveTasksInput{SourceArn: new(f.queue.ARN())})
	f.NoErr(err)
	return output.Results[0]
}

func TestMoveTaskReturnsMessagesToTheirSource(t *testing.T) {
	runInVirtualTime(t, "dead", queueConfig{}, func(f *fixture) {
		source := f.fillDeadLetterQueue()
		_, err := f.startMoveTask(awssqs.StartMessageMoveTaskInput{})
		f.NoErr(err)
		moved := source.pollMessages(10, 20)
		f.Equal(joinBodies(moved), "a b c")
		f.Equal(moved[0].Attributes["ApproximateReceiveCount"], "1")
		f.True(*moved[0].MessageId != f.queue.History()[0].ID)
		task := f.getLatestMoveTask()
		f.Equal(*task.Status, "COMPLETED")
		f.Equal(task.ApproximateNumberOfMessagesMoved, int64(3))
	})
}

func TestMoveTaskKeepsItsRateUntilItIsCanceled(t *testing.T) {
	runInVirtualTime(t, "dead", queueConfig{}, func(f *fixture) {
		f.fillDeadLetterQueue()
		destination := f.server.CreateQueue("destination", queueConfig{})
		input := awssqs.StartMessageMoveTaskInput{DestinationArn: new(destination.ARN()), MaxNumberOfMessagesPerSecond: new(int32(1))}
		handle, err := f.startMoveTask(input)
		f.NoErr(err)
		_, err = f.startMoveTask(input)
		f.Equal(getErrorCode(err), "InvalidParameterValue") // a task is already running

		time.Sleep(2500 * time.Millisecond)
		_, err = f.client.CancelMessageMoveTask(f.t.Context(), &awssqs.CancelMessageMoveTaskInput{TaskHandle: handle})
		f.NoErr(err)
		time.Sleep(time.Minute)
		f.Equal([]int{f.queue.Stats().Visible, destination.Stats().Visible}, []int{1, 2})
		f.Equal(*f.getLatestMoveTask().Status, "CANCELLED")
	})
}

func TestMoveTaskRequiresADeadLetterQueueAndADestination(t *testing.T) {
	runInVirtualTime(t, "dead", queueConfig{}, func(f *fixture) {
		_, err := f.startMoveTask(awssqs.StartMessageMoveTaskInput{})
		f.Equal(getErrorCode(err), "InvalidParameterValue")
		f.queue.Send("has no source")
		f.fillDeadLetterQueue()
		_, err = f.startMoveTask(awssqs.StartMessageMoveTaskInput{DestinationArn: new(f.queue.ARN() + "-missing")})
		f.True(hasErrorType[*types.ResourceNotFoundException](err))

		_, err = f.startMoveTask(awssqs.StartMessageMoveTaskInput{})
		f.NoErr(err)
		time.Sleep(time.Minute)
		f.Equal(*f.getLatestMoveTask().FailureReason, "CouldNotDetermineMessageSource")
	})
}
