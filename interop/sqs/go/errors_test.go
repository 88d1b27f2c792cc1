package sqs_test

import (
	"errors"
	"os"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"
)

// refused wants an error of type E. From buslane it also wants Amazon's status, and the older code
// that the SDK takes from the x-amzn-query-error header.
func refused[E smithy.APIError](t *testing.T, err error, status int, code string) {
	t.Helper()
	typed, isTyped := errors.AsType[E](err)
	response, isResponse := errors.AsType[*awshttp.ResponseError](err)
	if !isTyped || !isResponse {
		t.Fatalf("got %v, want a %T", err, typed)
	}
	if onBuslane {
		equal(t, "code", typed.ErrorCode(), code)
		equal(t, "status", response.HTTPStatusCode(), status)
		equal(t, "has a request id", response.RequestID != "", true)
		// Amazon's model gives this one error no message, so the SDK drops it.
		_, wordless := errors.AsType[*types.MessageNotInflight](err)
		equal(t, "has a message", typed.ErrorMessage() != "" || wordless, true)
	}
}

func TestQueueErrors(t *testing.T) {
	t.Parallel()
	name := freshName()
	_, err := client.GetQueueUrl(t.Context(), &sqs.GetQueueUrlInput{QueueName: &name})
	refused[*types.QueueDoesNotExist](t, err, 400, "AWS.SimpleQueueService.NonExistentQueue")

	must(t, client.CreateQueue, sqs.CreateQueueInput{QueueName: &name})
	_, err = client.CreateQueue(t.Context(), &sqs.CreateQueueInput{QueueName: &name, Attributes: attributes{"DelaySeconds": "7"}})
	refused[*types.QueueNameExists](t, err, 400, "QueueAlreadyExists")
}

func TestMessageErrors(t *testing.T) {
	t.Parallel()
	q := createQueue(t, nil)
	_, err := client.DeleteMessage(t.Context(), &sqs.DeleteMessageInput{QueueUrl: q.url, ReceiptHandle: aws.String("forged")})
	refused[*types.ReceiptHandleIsInvalid](t, err, 404, "ReceiptHandleIsInvalid")

	entry := types.SendMessageBatchRequestEntry{Id: aws.String("same"), MessageBody: aws.String("x")}
	_, err = client.SendMessageBatch(t.Context(), &sqs.SendMessageBatchInput{QueueUrl: q.url, Entries: []types.SendMessageBatchRequestEntry{entry, entry}})
	refused[*types.BatchEntryIdsNotDistinct](t, err, 400, "AWS.SimpleQueueService.BatchEntryIdsNotDistinct")

	_, err = client.ReceiveMessage(t.Context(), &sqs.ReceiveMessageInput{QueueUrl: q.url, MaxNumberOfMessages: 11})
	refused[smithy.APIError](t, err, 400, "InvalidParameterValue")
}

func TestASupersededHandleCannotChangeVisibility(t *testing.T) {
	t.Parallel()
	q := createQueue(t, attributes{"VisibilityTimeout": "2"})
	q.send("job")
	old := q.next("job")
	q.next("job")
	_, err := client.ChangeMessageVisibility(t.Context(), &sqs.ChangeMessageVisibilityInput{QueueUrl: q.url, ReceiptHandle: old.ReceiptHandle, VisibilityTimeout: 60})
	if onBuslane {
		refused[*types.MessageNotInflight](t, err, 400, "AWS.SimpleQueueService.MessageNotInflight")
	} else {
		refused[*types.ReceiptHandleIsInvalid](t, err, 400, "ReceiptHandleIsInvalid")
	}
}

func TestWrongKeys(t *testing.T) {
	t.Parallel()
	for code, stranger := range map[string]*sqs.Client{
		"SignatureDoesNotMatch": connect(os.Getenv("AWS_ACCESS_KEY_ID"), "wrong"),
		"InvalidClientTokenId":  connect("UNKNOWN", "wrong"),
	} {
		_, err := stranger.ListQueues(t.Context(), &sqs.ListQueuesInput{})
		if onBuslane {
			refused[smithy.APIError](t, err, 403, code)
		} else {
			equal(t, "ElasticMQ checks no signature", err, nil)
		}
	}
}
