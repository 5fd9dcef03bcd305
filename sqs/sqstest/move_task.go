package sqstest

import (
	"cmp"
	"encoding/base64"
	"encoding/json/v2"
	"maps"
	"slices"
	"time"
)

const (
	maxMoveRate      = 500 // messages a second
	maxMoveTaskCount = 10  // tasks that a queue remembers

	taskRunning   = "RUNNING"
	taskCompleted = "COMPLETED"
	taskCanceled  = "CANCELLED"
	taskFailed    = "FAILED"
)

// A moveTask moves messages out of a dead-letter queue, one batch each second. Its exported fields are its entry in
// the result of ListMessageMoveTasks.
type moveTask struct {
	Handle            string `json:"TaskHandle,omitzero"` // empty unless the task is running
	Status            string
	SourceARN         string `json:"SourceArn"`
	DestinationARN    string `json:"DestinationArn,omitzero"`
	MessagesPerSecond int    `json:"MaxNumberOfMessagesPerSecond,omitzero"`
	MovedCount        int    `json:"ApproximateNumberOfMessagesMoved"`
	TotalCount        int    `json:"ApproximateNumberOfMessagesToMove"`
	FailureReason     string `json:",omitzero"`
	StartedTimestamp  int64

	source      *Queue
	destination *Queue // nil to return each message to the queue that dead-lettered it
	batchTimer  timer
}

// A taskHandle is the decoded form of moveTask.Handle.
type taskHandle struct {
	TaskID    string `json:"taskId"`
	SourceARN string `json:"sourceArn"`
}

// findTaskQueue returns the queue that arn names. An error refers to arn as parameter.
func (s *Server) findTaskQueue(parameter, arn string) (*Queue, *apiError) {
	switch q, wellFormed := s.findQueueByARN(arn); {
	case !wellFormed:
		return nil, newParameterError("You must use this format to specify the %s: arn:<partition>:sqs:<region>:<account-id>:<queue-name>", parameter)
	case q == nil:
		return nil, newError("ResourceNotFoundException", "The resource that you specified for the %s parameter doesn't exist.", parameter)
	default:
		return q, nil
	}
}

func (x *exchange) startMoveTask() *apiError {
	s := x.server
	source, err := s.findTaskQueue("SourceArn", x.SourceARN)
	var destination *Queue
	if err == nil && x.DestinationARN != "" {
		destination, err = s.findTaskQueue("DestinationArn", x.DestinationARN)
	}
	rate := int(dereference(x.MessagesPerSecond))
	switch {
	case err != nil:
		return err
	case !slices.ContainsFunc(slices.Collect(maps.Values(s.queues)), source.isDeadLetterQueueOf):
		return newParameterError("Source queue must be configured as a Dead Letter Queue.")
	case destination != nil && (destination == source || destination.fifo != source.fifo):
		return newValueError("DestinationArn", x.DestinationARN, "Must be another queue of the same type as the source")
	case x.MessagesPerSecond != nil && (rate < 1 || rate > maxMoveRate):
		return newValueError("MaxNumberOfMessagesPerSecond", rate, "Must be between 1 and 500, if provided")
	case len(source.moveTasks) > 0 && source.moveTasks[0].Status == taskRunning:
		return newParameterError("There is already a task running. Only one active task is allowed for a source queue arn at a given time.")
	}
	task := &moveTask{
		Handle: base64.StdEncoding.EncodeToString([]byte(encodeJSON(taskHandle{s.generateUUID(), x.SourceARN}))),
		Status: taskRunning, SourceARN: x.SourceARN, DestinationARN: x.DestinationARN, MessagesPerSecond: rate,
		TotalCount: source.countByState[stateVisible], StartedTimestamp: source.now().Add(x.settings.clockOffset).UnixMilli(),
		source: source, destination: destination,
	}
	task.batchTimer.handler = task
	s.scheduler.scheduleTimer(&task.batchTimer, source.now().Add(time.Second))
	source.moveTasks = append([]*moveTask{task}, source.moveTasks[:min(len(source.moveTasks), maxMoveTaskCount-1)]...)
	x.response.appendString("TaskHandle", task.Handle)
	return nil
}

// onDeadline moves one second's messages. A moved message is a new message, with a new id and no receives.
func (t *moveTask) onDeadline() {
	s := t.source.server
	batchEnd := t.MovedCount + cmp.Or(t.MessagesPerSecond, maxMoveRate)
	for m := range t.source.iterateReceivable {
		switch destination := cmp.Or(t.destination, m.deadLetterSource); {
		case t.MovedCount == t.TotalCount:
			t.finishWith(taskCompleted, "")
		case t.MovedCount == batchEnd:
			s.scheduler.scheduleTimer(&t.batchTimer, t.source.now().Add(time.Second))
		case destination == nil:
			t.finishWith(taskFailed, "CouldNotDetermineMessageSource")
		case destination.deleted:
			t.finishWith(taskFailed, errQueueNotFound.code)
		default:
			moved := *m.content
			moved.id = s.generateUUID()
			t.source.stats.Deleted++
			m.removeFromQueue(Deleted)
			destination.addMessage(&message{content: &moved, sentAt: destination.now()}, destination.config.Load().Delay)
			t.MovedCount++
			continue
		}
		return
	}
	t.finishWith(taskCompleted, "")
}

func (t *moveTask) finishWith(status, failureReason string) {
	t.Handle, t.Status, t.FailureReason = "", status, failureReason
	t.source.server.scheduler.cancelTimer(&t.batchTimer)
}

func (x *exchange) cancelMoveTask() *apiError {
	var handle taskHandle
	if decoded, err := base64.StdEncoding.DecodeString(x.TaskHandle); err != nil || json.Unmarshal(decoded, &handle) != nil {
		return newParameterError("Value for parameter TaskHandle is invalid.")
	}
	source, err := x.server.findTaskQueue("SourceArn", handle.SourceARN)
	if err != nil {
		return err
	}
	if len(source.moveTasks) == 0 || source.moveTasks[0].Handle != x.TaskHandle {
		return newError("ResourceNotFoundException", "Task does not exist.")
	}
	task := source.moveTasks[0]
	task.finishWith(taskCanceled, "")
	x.response.appendValue("ApproximateNumberOfMessagesMoved", task.MovedCount)
	return nil
}

func (x *exchange) listMoveTasks() *apiError {
	source, err := x.server.findTaskQueue("SourceArn", x.SourceARN)
	if err != nil {
		return err
	}
	maxResults := int(*cmp.Or(x.MaxResults, new(int32(1))))
	if maxResults < 1 || maxResults > maxMoveTaskCount {
		return newValueError("MaxResults", maxResults, "Must be between 1 and 10, if provided")
	}
	x.response.appendValue("Results", source.moveTasks[:min(len(source.moveTasks), maxResults)])
	return nil
}
