package sqsapi

// Operation identifies an SQS API action.
type Operation int

// The operations that a [Queue] calls.
const (
	OpGetURL Operation = iota
	OpGetAttributes
	OpCreate
	OpReceive
	OpSend
	OpDelete
	OpChangeVisibility
	OpListQueues
	OpListDeadLetterSources
	OperationCount
)

// String returns the name of the IAM action, without its "sqs:" prefix. Batch calls have no action of their own.
func (op Operation) String() string {
	return [OperationCount]string{
		"GetQueueUrl", "GetQueueAttributes", "CreateQueue",
		"ReceiveMessage", "SendMessage", "DeleteMessage", "ChangeMessageVisibility",
		"ListQueues", "ListDeadLetterSourceQueues",
	}[op]
}

// GetPermission returns the IAM permission that op requires, such as "sqs:DeleteMessage".
func (op Operation) GetPermission() string { return "sqs:" + op.String() }

func (op Operation) hasReceiptHandles() bool { return op == OpDelete || op == OpChangeVisibility }
