package sqs_test

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
)

// fiveQueues gives their URLs in order.
func fiveQueues(t *testing.T, prefix string, settings attributes) (urls []string) {
	for index := range 5 {
		input := sqs.CreateQueueInput{QueueName: aws.String(prefix + strconv.Itoa(index)), Attributes: settings}
		urls = append(urls, *must(t, client.CreateQueue, input).QueueUrl)
	}
	return urls
}

func inPagesOfTwo(t *testing.T, pages [][]string, want []string) {
	t.Helper()
	equal(t, "queues", slices.Sorted(slices.Values(slices.Concat(pages...))), want)
	// ElasticMQ does not page.
	if onBuslane {
		equal(t, "pages", pages, slices.Collect(slices.Chunk(want, 2)))
	}
}

func TestListQueuesPaginator(t *testing.T) {
	t.Parallel()
	prefix := freshName()
	want := fiveQueues(t, prefix, nil)
	createQueue(t, nil)

	var pages [][]string
	paginator := sqs.NewListQueuesPaginator(client, &sqs.ListQueuesInput{QueueNamePrefix: &prefix, MaxResults: aws.Int32(2)})
	for paginator.HasMorePages() && len(pages) < 10 {
		page, err := paginator.NextPage(t.Context())
		equal(t, "error", err, nil)
		pages = append(pages, page.QueueUrls)
	}
	inPagesOfTwo(t, pages, want)
}

func TestListDeadLetterSourceQueuesPaginator(t *testing.T) {
	t.Parallel()
	dead := createQueue(t, nil)
	policy := fmt.Sprintf(`{"deadLetterTargetArn": %q, "maxReceiveCount": "3"}`, dead.attribute("QueueArn"))
	want := fiveQueues(t, freshName(), attributes{"RedrivePolicy": policy})

	var pages [][]string
	paginator := sqs.NewListDeadLetterSourceQueuesPaginator(client, &sqs.ListDeadLetterSourceQueuesInput{QueueUrl: dead.url, MaxResults: aws.Int32(2)})
	for paginator.HasMorePages() && len(pages) < 10 {
		page, err := paginator.NextPage(t.Context())
		equal(t, "error", err, nil)
		pages = append(pages, page.QueueUrls)
	}
	inPagesOfTwo(t, pages, want)
}
