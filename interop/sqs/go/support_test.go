// Package sqs_test drives the server at SQS_ENDPOINT with aws-sdk-go-v2, which checks the checksum
// of every body that it sends or receives.
package sqs_test

import (
	"context"
	"crypto/rand"
	"log"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

var (
	endpoint  = os.Getenv("SQS_ENDPOINT")
	onBuslane = os.Getenv("SQS_SERVER") == "buslane"
	client    = connect(os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY"))
)

func TestMain(m *testing.M) {
	if !strings.HasPrefix(endpoint, "http://127.0.0.1:") {
		log.Fatal("SQS_ENDPOINT must be on loopback; run scripts/sqs-clients go")
	}
	m.Run()
}

// connect makes a client that never hides a failure by retrying.
func connect(id, secret string) *sqs.Client {
	return sqs.New(sqs.Options{
		BaseEndpoint: &endpoint,
		Region:       os.Getenv("AWS_REGION"),
		Retryer:      aws.NopRetryer{},
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: id, SecretAccessKey: secret}, nil
		}),
	})
}

// must calls an action of the client and ends the test if that fails.
func must[In, Out any](t *testing.T, action func(context.Context, *In, ...func(*sqs.Options)) (*Out, error), input In) *Out {
	t.Helper()
	output, err := action(t.Context(), &input)
	if err != nil {
		t.Fatal(err)
	}
	return output
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(15 * time.Second); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

func freshName() string {
	return "go-" + rand.Text()
}

type attributes = map[string]string

type queue struct {
	t   *testing.T
	url *string
}

func createQueue(t *testing.T, settings attributes) queue {
	t.Helper()
	name := freshName()
	if settings["FifoQueue"] == "true" {
		name += ".fifo"
	}
	return queue{t, must(t, client.CreateQueue, sqs.CreateQueueInput{QueueName: &name, Attributes: settings}).QueueUrl}
}

func (q queue) attribute(name types.QueueAttributeName) string {
	q.t.Helper()
	input := sqs.GetQueueAttributesInput{QueueUrl: q.url, AttributeNames: []types.QueueAttributeName{name}}
	return must(q.t, client.GetQueueAttributes, input).Attributes[string(name)]
}

func (q queue) send(body string) {
	q.t.Helper()
	must(q.t, client.SendMessage, sqs.SendMessageInput{QueueUrl: q.url, MessageBody: &body})
}

func (q queue) poll(limit, waitSeconds int32) []types.Message {
	q.t.Helper()
	return must(q.t, client.ReceiveMessage, sqs.ReceiveMessageInput{
		QueueUrl:                    q.url,
		MaxNumberOfMessages:         limit,
		WaitTimeSeconds:             waitSeconds,
		MessageAttributeNames:       []string{"All"},
		MessageSystemAttributeNames: []types.MessageSystemAttributeName{"All"},
	}).Messages
}

// next receives one message, which must have this body.
func (q queue) next(body string) types.Message {
	q.t.Helper()
	messages := q.poll(1, 15)
	equal(q.t, "messages received", len(messages), 1)
	equal(q.t, "body", *messages[0].Body, body)
	return messages[0]
}

func (q queue) staysEmpty(seconds int32) {
	q.t.Helper()
	equal(q.t, "messages received", len(q.poll(10, seconds)), 0)
}

func (q queue) delete(message types.Message) {
	q.t.Helper()
	must(q.t, client.DeleteMessage, sqs.DeleteMessageInput{QueueUrl: q.url, ReceiptHandle: message.ReceiptHandle})
}

func (q queue) hide(message types.Message, seconds int32) {
	q.t.Helper()
	must(q.t, client.ChangeMessageVisibility, sqs.ChangeMessageVisibilityInput{
		QueueUrl: q.url, ReceiptHandle: message.ReceiptHandle, VisibilityTimeout: seconds,
	})
}
