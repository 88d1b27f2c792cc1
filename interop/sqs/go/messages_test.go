package sqs_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

var bodies = []string{"plain", " é 日本語 🚌 ", "a\r\nb\tc\r", `<a b="c">&amp;</a>`, `{ "n": 1.0 }`, `"quoted"`}

func TestEachBodyComesBackExactlyAndADeleteIsFinal(t *testing.T) {
	t.Parallel()
	q := createQueue(t, attributes{"VisibilityTimeout": "3"})
	for _, body := range bodies {
		sent := must(t, client.SendMessage, sqs.SendMessageInput{QueueUrl: q.url, MessageBody: &body})
		message := q.next(body)
		equal(t, "id", *message.MessageId, *sent.MessageId)
		// The SDK passes over a checksum that is absent.
		equal(t, "checksums", *message.MD5OfBody, *sent.MD5OfMessageBody)
		q.delete(message)
	}
	q.staysEmpty(4)
}

func TestBatches(t *testing.T) {
	t.Parallel()
	q := createQueue(t, nil)
	batch := sqs.SendMessageBatchInput{QueueUrl: q.url}
	for index, body := range bodies {
		batch.Entries = append(batch.Entries, types.SendMessageBatchRequestEntry{Id: aws.String(strconv.Itoa(index)), MessageBody: &body})
	}
	sent := map[string]string{}
	for _, entry := range must(t, client.SendMessageBatch, batch).Successful {
		index, _ := strconv.Atoi(*entry.Id)
		sent[*entry.MessageId] = bodies[index]
		equal(t, "checksum length", len(aws.ToString(entry.MD5OfMessageBody)), 32)
	}
	equal(t, "messages sent", len(sent), len(bodies))

	received := map[string]string{}
	deletes := sqs.DeleteMessageBatchInput{QueueUrl: q.url}
	eventually(t, "all are received", func() bool {
		for _, message := range q.poll(10, 1) {
			received[*message.MessageId] = *message.Body
			deletes.Entries = append(deletes.Entries, types.DeleteMessageBatchRequestEntry{Id: message.MessageId, ReceiptHandle: message.ReceiptHandle})
		}
		return len(received) >= len(sent)
	})
	equal(t, "messages", received, sent)

	deletes.Entries = append(deletes.Entries, types.DeleteMessageBatchRequestEntry{Id: aws.String("bad"), ReceiptHandle: aws.String("forged")})
	deleted := must(t, client.DeleteMessageBatch, deletes)
	equal(t, "deleted and failed", []int{len(deleted.Successful), len(deleted.Failed)}, []int{len(bodies), 1})
	equal(t, "failure", *deleted.Failed[0].Id+" "+*deleted.Failed[0].Code, "bad ReceiptHandleIsInvalid")
	eventually(t, "none is in flight", func() bool { return q.attribute("ApproximateNumberOfMessagesNotVisible") == "0" })
}

func TestAttributesSurviveARedelivery(t *testing.T) {
	t.Parallel()
	q := createQueue(t, attributes{"VisibilityTimeout": "1"})
	want := map[string]types.MessageAttributeValue{
		"name":  {DataType: aws.String("String"), StringValue: aws.String("größe")},
		"Size":  {DataType: aws.String("Number.int64"), StringValue: aws.String("-42")},
		"image": {DataType: aws.String("Binary"), BinaryValue: []byte{0, 255, 13, 10}},
	}
	sent := must(t, client.SendMessage, sqs.SendMessageInput{QueueUrl: q.url, MessageBody: aws.String("x"), MessageAttributes: want})
	for _, count := range []string{"1", "2"} {
		message := q.next("x")
		equal(t, "attributes", message.MessageAttributes, want)
		equal(t, "their checksum", *message.MD5OfMessageAttributes, *sent.MD5OfMessageAttributes)
		equal(t, "receive count", message.Attributes["ApproximateReceiveCount"], count)
		millis, _ := strconv.ParseInt(message.Attributes["SentTimestamp"], 10, 64)
		equal(t, "sent lately", time.Since(time.UnixMilli(millis)).Abs() < time.Minute, true)
	}
}

func TestOneHandleExtendsAndThenReleases(t *testing.T) {
	t.Parallel()
	q := createQueue(t, attributes{"VisibilityTimeout": "2"})
	q.send("job")
	message := q.next("job")
	q.hide(message, 600)
	q.staysEmpty(4)
	q.hide(message, 0)
	equal(t, "receive count", q.next("job").Attributes["ApproximateReceiveCount"], "2")
}

func TestADelayedMessageIsCountedAndComesLate(t *testing.T) {
	t.Parallel()
	q := createQueue(t, nil)
	begun := time.Now()
	must(t, client.SendMessage, sqs.SendMessageInput{QueueUrl: q.url, MessageBody: aws.String("never"), DelaySeconds: 900})
	must(t, client.SendMessage, sqs.SendMessageInput{QueueUrl: q.url, MessageBody: aws.String("late"), DelaySeconds: 2})
	q.next("late")
	equal(t, "it waited", time.Since(begun) > 1900*time.Millisecond, true)
	eventually(t, "one is delayed", func() bool { return q.attribute("ApproximateNumberOfMessagesDelayed") == "1" })
}
