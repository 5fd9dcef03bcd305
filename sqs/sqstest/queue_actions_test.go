package sqstest_test

import (
	"testing"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/sqs/sqstest"
)

func (f *fixture) createQueue(name string, settings map[string]string) error {
	_, err := f.client.CreateQueue(f.t.Context(), &awssqs.CreateQueueInput{QueueName: &name, Attributes: settings})
	return err
}

func (f *fixture) getAttributes(names ...types.QueueAttributeName) (map[string]string, error) {
	output, err := f.client.GetQueueAttributes(f.t.Context(), &awssqs.GetQueueAttributesInput{QueueUrl: f.url, AttributeNames: names})
	if err != nil {
		return nil, err
	}
	return output.Attributes, nil
}

func TestQueueReportsItsAttributes(t *testing.T) {
	deadLetters := newFixture(t, "dead.fifo", queueConfig{})
	expected := map[string]string{
		"FifoQueue": "true", "VisibilityTimeout": "0", "DeduplicationScope": "messageGroup", "KmsMasterKeyId": "key",
		"RedrivePolicy": `{"deadLetterTargetArn":"` + deadLetters.queue.ARN() + `","maxReceiveCount":3}`,
	}
	deadLetters.NoErr(deadLetters.createQueue("q.fifo", expected))
	deadLetters.NoErr(deadLetters.createQueue("q.fifo", expected))
	f := deadLetters.withQueue(deadLetters.server.Queue("q.fifo"))
	f.True(hasErrorType[*types.QueueNameExists](f.createQueue("q.fifo", map[string]string{"FifoQueue": "true", "DelaySeconds": "1"})))

	_, err := f.client.SetQueueAttributes(t.Context(), &awssqs.SetQueueAttributesInput{
		QueueUrl: f.url, Attributes: map[string]string{"DelaySeconds": "60"},
	})
	f.NoErr(err)
	f.queue.Send("a")
	expected["DelaySeconds"], expected["ApproximateNumberOfMessagesDelayed"], expected["QueueArn"] = "60", "1", f.queue.ARN()
	actual, err := f.getAttributes("All")
	f.NoErr(err)
	for name := range expected {
		f.Equal(actual[name], expected[name])
	}
}

func TestInvalidQueueAttributesAreRejected(t *testing.T) {
	f := newFixture(t, "q", queueConfig{})
	f.Equal(getErrorCode(f.createQueue("a b", nil)), "InvalidParameterValue")
	f.Equal(getErrorCode(f.createQueue("a.fifo", nil)), "InvalidParameterValue")
	f.Equal(getErrorCode(f.createQueue("a", map[string]string{"VisibilityTimeout": "43201"})), "InvalidAttributeValue")
	f.Equal(getErrorCode(f.createQueue("a", map[string]string{"Colour": "red"})), "InvalidAttributeName")
	f.Equal(getErrorCode(f.createQueue("a", map[string]string{"RedrivePolicy": `{"deadLetterTargetArn":"none"}`})), "InvalidParameterValue")
	f.True(f.server.Queue("a") == nil)

	_, err := f.getAttributes("FifoQueue")
	f.True(hasErrorType[*types.InvalidAttributeName](err))
	actual, err := f.getAttributes("RedrivePolicy", "VisibilityTimeout")
	f.NoErr(err)
	f.Equal(actual, map[string]string{"VisibilityTimeout": "30"})
}

func TestInvalidDirectCallPanicsAndLeavesTheServerUsable(t *testing.T) {
	f := newFixture(t, "q", queueConfig{})
	for _, invalidCall := range []func(){
		func() { f.server.CreateQueue("q", queueConfig{}) },
		func() { f.server.CreateQueue("a", queueConfig{Visibility: time.Millisecond}) },
		func() { f.server.CreateQueue("a.fifo", queueConfig{DeadLetterQueue: f.queue}) },
		func() { f.queue.Send("\xff") },
	} {
		func() {
			defer func() { f.True(recover() != nil) }()
			invalidCall()
		}()
	}
	f.Equal(f.queue.Stats(), sqstest.Stats{})
}

func TestAnotherAccountsQueueIsFoundOnlyByItsOwner(t *testing.T) {
	f := newFixture(t, "q", queueConfig{Account: "999999999999"})
	input := &awssqs.GetQueueUrlInput{QueueName: new("q")}
	_, err := f.client.GetQueueUrl(t.Context(), input)
	f.True(hasErrorType[*types.QueueDoesNotExist](err))
	f.Equal(getErrorCode(err), "NonExistentQueue")

	input.QueueOwnerAWSAccountId = new("999999999999")
	output, err := f.client.GetQueueUrl(t.Context(), input)
	f.NoErr(err)
	f.Equal(*output.QueueUrl, f.queue.URL())
	f.True(f.server.Queue("999999999999/q") == f.queue)
}

func TestPurgeAndDeleteHaveAOneMinuteCooldown(t *testing.T) {
	runInVirtualTime(t, "q", queueConfig{}, func(f *fixture) {
		f.queue.Send("a", "b")
		f.receiveMessages(1)
		purge := &awssqs.PurgeQueueInput{QueueUrl: f.url}
		_, err := f.client.PurgeQueue(f.t.Context(), purge)
		f.NoErr(err)
		f.Equal(len(f.queue.Messages()), 0)
		_, err = f.client.PurgeQueue(f.t.Context(), purge)
		f.True(hasErrorType[*types.PurgeQueueInProgress](err))

		_, err = f.client.DeleteQueue(f.t.Context(), &awssqs.DeleteQueueInput{QueueUrl: f.url})
		f.NoErr(err)
		_, err = f.tryReceive(awssqs.ReceiveMessageInput{})
		f.True(hasErrorType[*types.QueueDoesNotExist](err))
		f.True(hasErrorType[*types.QueueDeletedRecently](f.createQueue("q", nil)))
		time.Sleep(time.Minute)
		f.NoErr(f.createQueue("q", nil))
	})
}

func (f *fixture) setAttributes(attributes map[string]string) error {
	_, err := f.client.SetQueueAttributes(f.t.Context(), &awssqs.SetQueueAttributesInput{QueueUrl: f.url, Attributes: attributes})
	return err
}

// getAttribute returns the value of a queue attribute, or "" if the queue does not have it.
func (f *fixture) getAttribute(name types.QueueAttributeName) string {
	attributes, err := f.getAttributes(name)
	f.NoErr(err)
	return attributes[string(name)]
}

func TestEmptyPolicyRemovesTheAttribute(t *testing.T) {
	f := newFixture(t, "q", queueConfig{})
	redrivePolicy := `{"deadLetterTargetArn":"` + f.server.CreateQueue("dead", queueConfig{}).ARN() + `","maxReceiveCount":"3"}`
	f.NoErr(f.setAttributes(map[string]string{"Policy": `{"Version":"2012-10-17"}`, "RedrivePolicy": redrivePolicy}))
	before, err := f.getAttributes("Policy", "RedrivePolicy")
	f.NoErr(err)
	f.NoErr(f.setAttributes(map[string]string{"Policy": "", "RedrivePolicy": ""}))
	after, err := f.getAttributes("Policy", "RedrivePolicy")
	f.NoErr(err)
	f.Equal([]int{len(before), len(after)}, []int{2, 0})
}

func TestQueueTypeCannotChange(t *testing.T) {
	f := newFixture(t, "q", queueConfig{})
	f.Equal(getErrorCode(f.setAttributes(map[string]string{"FifoQueue": "true"})), "InvalidAttributeName")
	f.Equal(getErrorCode(f.createQueue("other", map[string]string{"FifoQueue": "false"})), "InvalidAttributeName")
	fifo := f.withQueue(f.server.CreateQueue("q.fifo", queueConfig{}))
	f.Equal(getErrorCode(fifo.setAttributes(map[string]string{"FifoQueue": "false"})), "InvalidAttributeValue")
}

func TestEncryptionTypesExcludeEachOther(t *testing.T) {
	f := newFixture(t, "q", queueConfig{})
	f.Equal(f.getAttribute("SqsManagedSseEnabled"), "true")
	f.Equal(getErrorCode(f.setAttributes(map[string]string{"KmsMasterKeyId": "key", "SqsManagedSseEnabled": "true"})), "InvalidAttributeName")
	f.NoErr(f.setAttributes(map[string]string{"KmsMasterKeyId": "key"}))
	f.Equal([]string{f.getAttribute("SqsManagedSseEnabled"), f.getAttribute("KmsDataKeyReusePeriodSeconds")}, []string{"false", "300"})
	f.NoErr(f.setAttributes(map[string]string{"SqsManagedSseEnabled": "true"}))
	f.Equal(f.getAttribute("KmsMasterKeyId"), "")
}

func TestQueueIsFoundByItsNameOrByAnyHost(t *testing.T) {
	f := newFixture(t, "q", queueConfig{})
	f.server.SetBaseURL("http://127.0.0.1:9324/")
	f.Equal(f.queue.URL(), "http://127.0.0.1:9324/123456789012/q")
	for _, url := range []string{"q", *f.url, f.queue.URL()} {
		f.url = &url
		f.Equal(f.getAttribute("QueueArn"), f.queue.ARN())
	}
}

func TestListQueuesFiltersByPrefixAndPaginates(t *testing.T) {
	f := newFixture(t, "other", queueConfig{})
	var expected []string
	for _, name := range []string{"a1", "a2", "a3"} {
		expected = append(expected, f.server.CreateQueue(name, queueConfig{DeadLetterQueue: f.queue}).URL())
	}
	input := &awssqs.ListQueuesInput{QueueNamePrefix: new("a"), MaxResults: new(int32(2))}
	firstPage, err := f.client.ListQueues(t.Context(), input)
	f.NoErr(err)
	input.NextToken = firstPage.NextToken
	lastPage, err := f.client.ListQueues(t.Context(), input)
	f.NoErr(err)
	f.Equal([][]string{firstPage.QueueUrls, lastPage.QueueUrls}, [][]string{expected[:2], expected[2:]})
	f.True(lastPage.NextToken == nil)

	sources, err := f.client.ListDeadLetterSourceQueues(t.Context(), &awssqs.ListDeadLetterSourceQueuesInput{QueueUrl: f.url})
	f.NoErr(err)
	f.Equal(sources.QueueUrls, expected)
}

func TestTagsAreMergedAndRemoved(t *testing.T) {
	f := newFixture(t, "other", queueConfig{})
	created, err := f.client.CreateQueue(t.Context(), &awssqs.CreateQueueInput{QueueName: new("q"), Tags: map[string]string{"a": "1", "b": "1", "c": "1"}})
	f.NoErr(err)
	_, err = f.client.TagQueue(t.Context(), &awssqs.TagQueueInput{QueueUrl: created.QueueUrl, Tags: map[string]string{"b": "2", "B": "3"}})
	f.NoErr(err)
	_, err = f.client.UntagQueue(t.Context(), &awssqs.UntagQueueInput{QueueUrl: created.QueueUrl, TagKeys: []string{"c", "absent"}})
	f.NoErr(err)
	listed, err := f.client.ListQueueTags(t.Context(), &awssqs.ListQueueTagsInput{QueueUrl: created.QueueUrl})
	f.NoErr(err)
	f.Equal(listed.Tags, map[string]string{"a": "1", "b": "2", "B": "3"})
}

func TestPermissionsEditThePolicy(t *testing.T) {
	f := newFixture(t, "q", queueConfig{})
	addition := &awssqs.AddPermissionInput{QueueUrl: f.url, Label: new("read"), AWSAccountIds: []string{"111111111111"}, Actions: []string{"ReceiveMessage"}}
	_, err := f.client.AddPermission(t.Context(), addition)
	f.NoErr(err)
	f.Equal(f.getAttribute("Policy"), `{"Id":"`+f.queue.ARN()+`/SQSDefaultPolicy","Statement":[{"Action":"SQS:ReceiveMessage","Effect":"Allow",`+
		`"Principal":{"AWS":"arn:aws:iam::111111111111:root"},"Resource":"`+f.queue.ARN()+`","Sid":"read"}],"Version":"2008-10-17"}`)
	_, err = f.client.AddPermission(t.Context(), addition)
	f.Equal(getErrorCode(err), "InvalidParameterValue")

	removal := &awssqs.RemovePermissionInput{QueueUrl: f.url, Label: new("read")}
	_, err = f.client.RemovePermission(t.Context(), removal)
	f.NoErr(err)
	f.Equal(f.getAttribute("Policy"), "")
	_, err = f.client.RemovePermission(t.Context(), removal)
	f.Equal(getErrorCode(err), "InvalidParameterValue")
}
