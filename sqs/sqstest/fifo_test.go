package sqstest_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/sqs/sqstest"
)

func TestFIFODeliversGroupsRoundRobin(t *testing.T) {
	runInVirtualTime(t, "q.fifo", queueConfig{}, func(f *fixture) {
		f.putGrouped("a1 b1 c1 a2 b2 c2 a3 a4")
		f.deleteBatch(f.receiveMessages(3)...)
		f.Equal(joinBodies(f.receiveMessages(3)), "b1 b2 c1")
		f.Equal(joinBodies(f.receiveMessages(10)), "a4")
	})
}

func TestFIFOBlocksAGroupUntilAllOfItsDeliveriesAreDeleted(t *testing.T) {
	runInVirtualTime(t, "q.fifo", queueConfig{}, func(f *fixture) {
		f.putGrouped("a1 a2 a3")
		inFlight := f.receiveMessages(2)
		f.NoErr(f.deleteMessage(inFlight[0]))
		f.Equal(len(f.receiveMessages(10)), 0)
		time.AfterFunc(time.Second, func() { f.NoErr(f.deleteMessage(inFlight[1])) })
		f.Equal(joinBodies(f.pollMessages(10, 20)), "a3")
		synctest.Wait()
	})
}

func TestFIFOMessagesWhoseTimeoutsExpireTogetherReturnTogether(t *testing.T) {
	runInVirtualTime(t, "q.fifo", queueConfig{Visibility: 5 * time.Second}, func(f *fixture) {
		f.putGrouped("a1 a2 a3")
		f.receiveMessages(2)
		f.Equal(joinBodies(f.pollMessages(10, 20)), "a1 a2 a3")
	})
}

func TestFIFORedeliversOnlyWhatPrecedesAMessageInFlight(t *testing.T) {
	for extendedIndex, expected := range []string{"", "a1", "a1 a2"} {
		runInVirtualTime(t, "q.fifo", queueConfig{}, func(f *fixture) {
			f.putGrouped("a1 a2 a3")
			f.NoErr(f.changeVisibility(f.receiveMessages(3)[extendedIndex], 600))
			time.Sleep(time.Minute)
			f.Equal(joinBodies(f.receiveMessages(10)), expected)
		})
	}
}

func TestFIFOHandleExpiresWithItsVisibilityTimeout(t *testing.T) {
	runInVirtualTime(t, "q.fifo", queueConfig{}, func(f *fixture) {
		f.putGrouped("a1 b1")
		inFlight := f.receiveMessages(2)
		f.NoErr(f.changeVisibility(inFlight[1], 600))
		time.Sleep(time.Minute)
		f.Equal(getErrorCode(f.deleteMessage(inFlight[0])), "InvalidParameterValue")
		f.Equal(getErrorCode(f.changeVisibility(inFlight[0], 5)), "InvalidParameterValue")

		output := f.deleteBatch(inFlight...)
		f.Equal(*output.Successful[0].Id, "1")
		f.Equal(*output.Failed[0].Code, "ReceiptHandleIsInvalid")
		f.True(output.Failed[0].SenderFault)
		f.Equal(getErrorCode(f.deleteMessage(inFlight[1])), "InvalidParameterValue")
	})
}

func TestFIFOGroupContinuesAfterADeadLetter(t *testing.T) {
	runInVirtualTime(t, "dead.fifo", queueConfig{}, func(deadLetters *fixture) {
		f := deadLetters.withQueue(deadLetters.server.CreateQueue("q.fifo", queueConfig{DeadLetterQueue: deadLetters.queue, MaxReceives: 1}))
		f.putGrouped("a1 a2")
		f.NoErr(f.changeVisibility(f.receiveMessages(1)[0], 0))
		f.Equal(joinBodies(f.receiveMessages(1)), "a2")
		f.Equal(joinBodies(deadLetters.receiveMessages(10)), "a1")
	})
}

func TestDeduplicationLastsFiveMinutesEvenAfterADelete(t *testing.T) {
	runInVirtualTime(t, "q.fifo", queueConfig{ContentDeduplication: true}, func(f *fixture) {
		input := awssqs.SendMessageInput{MessageBody: new("x"), MessageGroupId: new("a")}
		f.NoErr(f.sendMessage(input))
		f.NoErr(f.deleteMessage(f.receiveMessages(1)[0]))
		time.Sleep(299 * time.Second)
		f.NoErr(f.sendMessage(input))
		f.Equal(f.queue.Stats().Deduplicated, 1)
		time.Sleep(time.Second)
		f.NoErr(f.sendMessage(input))
		input.MessageDeduplicationId = new("overrides-the-body")
		f.NoErr(f.sendMessage(input))

		actual := f.receiveMessages(10)
		f.Equal(joinBodies(actual), "x x")
		f.Equal(actual[1].Attributes["MessageDeduplicationId"], "overrides-the-body")
		f.True(actual[0].Attributes["SequenceNumber"] < actual[1].Attributes["SequenceNumber"])
	})
}

func TestDeduplicationSpansGroupsUnlessScoped(t *testing.T) {
	for perGroup, expected := range map[bool]int{false: 1, true: 2} {
		f := newFixture(t, "q.fifo", queueConfig{DeduplicationPerGroup: perGroup})
		f.queue.Put(sqstest.Message{Body: "x", GroupID: "a", DeduplicationID: "1"})
		f.queue.Put(sqstest.Message{Body: "y", GroupID: "b", DeduplicationID: "1"})
		f.Equal(f.queue.Stats().Sent, expected)
	}
}

func TestAttemptIDRepeatsAReceiveUntilAMessageChanges(t *testing.T) {
	runInVirtualTime(t, "q.fifo", queueConfig{}, func(f *fixture) {
		f.putGrouped("a1 a2")
		repeatAttempt := func() []types.Message {
			actual, err := f.tryReceive(awssqs.ReceiveMessageInput{MaxNumberOfMessages: 10, ReceiveRequestAttemptId: new("try")})
			f.NoErr(err)
			return actual
		}
		first := repeatAttempt()
		for range 2 { // each repeat restarts the 30 s
			time.Sleep(20 * time.Second)
			f.Equal(repeatAttempt(), first)
		}
		f.NoErr(f.deleteMessage(first[0]))
		_, err := f.tryReceive(awssqs.ReceiveMessageInput{ReceiveRequestAttemptId: new("try")})
		f.Equal(getErrorCode(err), "InvalidParameterValue")
		time.Sleep(5 * time.Minute)
		f.Equal(joinBodies(repeatAttempt()), "a2") // the id has expired, so this is a new receive
	})
}

func TestFIFOFollowsTheReceiveRuleUnderRandomOperations(t *testing.T) {
	type modelMessage struct {
		body         string
		visibleAt    time.Time
		lastDelivery types.Message
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 30 {
		runInVirtualTime(t, "q.fifo", queueConfig{}, func(f *fixture) {
			var model []*modelMessage
			isReceivable := func(i int) bool {
				return !slices.ContainsFunc(model[:i+1], func(m *modelMessage) bool {
					return m.body[0] == model[i].body[0] && m.visibleAt.After(time.Now())
				})
			}
			for n := range 100 {
				switch kind, operand := random.IntN(6), random.IntN(1000); {
				case kind < 2 || len(model) == 0:
					model = append(model, &modelMessage{body: string(rune('a'+operand%3)) + strconv.Itoa(n)})
					f.putGrouped(model[len(model)-1].body)
				case kind == 2:
					var receivable []*modelMessage
					for i, m := range model {
						if isReceivable(i) {
							receivable = append(receivable, m)
						}
					}
					actual := f.receiveMessages(int32(1 + operand%4))
					f.Equal(len(actual), min(1+operand%4, len(receivable)))
					for _, m := range actual {
						i := slices.IndexFunc(receivable, func(a *modelMessage) bool { return a.body[0] == (*m.Body)[0] })
						f.Equal(receivable[i].body, *m.Body)
						receivable[i].visibleAt, receivable[i].lastDelivery = time.Now().Add(30*time.Second), m
						receivable = slices.Delete(receivable, i, i+1)
					}
				case !model[operand%len(model)].visibleAt.After(time.Now()):
					time.Sleep(7 * time.Second)
				case kind == 3:
					f.NoErr(f.deleteMessage(model[operand%len(model)].lastDelivery))
					model = slices.Delete(model, operand%len(model), operand%len(model)+1)
				default:
					m, seconds := model[operand%len(model)], (kind-4)*operand%40
					f.NoErr(f.changeVisibility(m.lastDelivery, int32(seconds)))
					m.visibleAt = time.Now().Add(time.Duration(seconds) * time.Second)
				}
			}
		})
	}
}

func TestDuplicateSendReturnsTheFirstResultUntilAPurge(t *testing.T) {
	f := newFixture(t, "q.fifo", queueConfig{ContentDeduplication: true})
	sendAndIdentify := func() string {
		output, err := f.sendBatch(sendEntry{MessageBody: new("x"), MessageGroupId: new("a")})
		f.NoErr(err)
		return *output.Successful[0].MessageId + " " + *output.Successful[0].SequenceNumber
	}
	first := sendAndIdentify()
	f.Equal(sendAndIdentify(), first)
	_, err := f.client.PurgeQueue(t.Context(), &awssqs.PurgeQueueInput{QueueUrl: f.url})
	f.NoErr(err)
	f.True(sendAndIdentify() != first)
}

func TestFIFOSuccessorCanBeDeletedWhileItsHeadIsInFlight(t *testing.T) {
	runInVirtualTime(t, "q.fifo", queueConfig{}, func(f *fixture) {
		f.putGrouped("a1 a2 a3")
		f.NoErr(f.deleteMessage(f.receiveMessages(2)[1]))
		f.Equal(len(f.receiveMessages(10)), 0)
		time.Sleep(time.Minute)
		f.Equal(joinBodies(f.receiveMessages(10)), "a1 a3")
	})
}
