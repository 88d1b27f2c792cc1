package sqs_test

import (
	"strconv"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
)

func (q queue) sendInGroup(group, body string, deduplicationID *string) {
	q.t.Helper()
	must(q.t, client.SendMessage, sqs.SendMessageInput{
		QueueUrl: q.url, MessageBody: &body, MessageGroupId: &group, MessageDeduplicationId: deduplicationID,
	})
}

func TestFifoKeepsEachGroupInOrder(t *testing.T) {
	t.Parallel()
	q := createQueue(t, attributes{"FifoQueue": "true", "ContentBasedDeduplication": "true"})
	want, got := map[string][]string{}, map[string][]string{}
	const count = 15
	for index := range count {
		group, body := "g"+strconv.Itoa(index%3), strconv.Itoa(index)
		q.sendInGroup(group, body, nil)
		want[group] = append(want[group], body)
	}
	for received := 0; received < count; {
		messages := q.poll(10, 15)
		equal(t, "more came", len(messages) > 0, true)
		for _, message := range messages {
			group := message.Attributes["MessageGroupId"]
			got[group] = append(got[group], *message.Body)
			q.delete(message)
			received++
		}
	}
	equal(t, "order", got, want)
}

func TestFifoHoldsBackOnlyTheBusyGroup(t *testing.T) {
	t.Parallel()
	q := createQueue(t, attributes{"FifoQueue": "true", "ContentBasedDeduplication": "true"})
	q.sendInGroup("busy", "first", nil)
	first := q.next("first")
	q.sendInGroup("busy", "second", nil)
	q.sendInGroup("free", "other", nil)
	q.delete(q.next("other"))
	q.staysEmpty(1)

	q.hide(first, 0)
	q.delete(q.next("first"))
	q.next("second")
}

func TestFifoDropsARepeatEvenAfterADelete(t *testing.T) {
	t.Parallel()
	q := createQueue(t, attributes{"FifoQueue": "true"})
	once, other := "once", "other"
	q.sendInGroup("g", "original", &once)
	message := q.next("original")
	equal(t, "deduplication id", message.Attributes["MessageDeduplicationId"], once)
	q.delete(message)
	q.sendInGroup("g", "repeat", &once)
	q.sendInGroup("g", "new", &other)
	q.next("new")
}
