package sqstest

type actionKind uint8

const (
	serverAction actionKind = iota // has no QueueUrl
	queueAction                    // has a QueueUrl
	singleAction                   // has a QueueUrl and is its own only entry
	batchAction                    // has a QueueUrl and a list of entries
)

type action struct {
	kind    actionKind
	handler func(*exchange) *apiError // appends the members of the result to exchange.response
}

var actions = map[string]action{
	"ReceiveMessage":               {queueAction, (*exchange).receiveMessages},
	"SendMessage":                  {singleAction, (*exchange).sendMessages},
	"SendMessageBatch":             {batchAction, (*exchange).sendMessages},
	"DeleteMessage":                {singleAction, (*exchange).deleteMessages},
	"DeleteMessageBatch":           {batchAction, (*exchange).deleteMessages},
	"ChangeMessageVisibility":      {singleAction, (*exchange).changeVisibility},
	"ChangeMessageVisibilityBatch": {batchAction, (*exchange).changeVisibility},
	"GetQueueUrl":                  {serverAction, (*exchange).getQueueURL},
	"GetQueueAttributes":           {queueAction, (*exchange).getQueueAttributes},

	"CreateQueue":                {serverAction, withLock((*exchange).createQueue)},
	"SetQueueAttributes":         {queueAction, withLock((*exchange).setQueueAttributes)},
	"PurgeQueue":                 {queueAction, withLock((*exchange).purgeQueue)},
	"DeleteQueue":                {queueAction, withLock((*exchange).deleteQueue)},
	"ListQueues":                 {serverAction, withLock((*exchange).listQueues)},
	"ListDeadLetterSourceQueues": {queueAction, withLock((*exchange).listDeadLetterSources)},
	"TagQueue":                   {queueAction, withLock((*exchange).tagQueue)},
	"UntagQueue":                 {queueAction, withLock((*exchange).untagQueue)},
	"ListQueueTags":              {queueAction, withLock((*exchange).listQueueTags)},
	"AddPermission":              {queueAction, withLock((*exchange).addPermission)},
	"RemovePermission":           {queueAction, withLock((*exchange).removePermission)},
	"StartMessageMoveTask":       {serverAction, withLock((*exchange).startMoveTask)},
	"CancelMessageMoveTask":      {serverAction, withLock((*exchange).cancelMoveTask)},
	"ListMessageMoveTasks":       {serverAction, withLock((*exchange).listMoveTasks)},
}

// withLock returns a handler that runs handler with the server locked, on a queue that still exists.
func withLock(handler func(*exchange) *apiError) func(*exchange) *apiError {
	return func(x *exchange) *apiError {
		x.server.lock()
		defer x.server.unlock()
		if x.queue != nil && x.queue.deleted {
			return errQueueNotFound
		}
		return handler(x)
	}
}

// runAction performs the checks that actions share, and calls the action's handler.
func (x *exchange) runAction() *apiError {
	if x.action.kind != serverAction {
		if x.QueueURL == "" {
			return newMissingError("QueueUrl")
		}
		if err := x.findQueue(); err != nil {
			return err
		}
		if err := x.queue.consumeQuota(x.call.Action); err != nil {
			return err
		}
	}
	if x.action.kind == batchAction {
		if err := x.validateBatch(); err != nil {
			return err
		}
	}
	return x.action.handler(x)
}

func (x *exchange) findQueue() *apiError {
	x.server.mu.Lock()
	defer x.server.mu.Unlock()
	if x.queue = x.server.queues[x.getQueuePath()]; x.queue == nil {
		return errQueueNotFound
	}
	return nil
}
