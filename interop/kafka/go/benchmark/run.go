package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"buslane/interop/kafka/harness"
)

// value fills a 128-byte buffer with the record's number.
func value(buffer []byte, number int) []byte {
	for at := 0; at < 128; at += 8 {
		binary.LittleEndian.PutUint64(buffer[at:], uint64(number+1)*0x9e3779b97f4a7c15+uint64(at))
	}
	return buffer[:128]
}

// measure makes one run on new topics, and returns its two rates.
func measure(ctx context.Context, topicCount, records int, limit time.Duration) (produced, fetched float64, err error) {
	// Idempotence and acks=all are franz-go's defaults.
	producer, err := kgo.NewClient(harness.Server.Options(kgo.ProducerBatchCompression(kgo.NoCompression()))...)
	if err != nil {
		return 0, 0, err
	}
	defer producer.Close()
	topics := make([]string, topicCount)
	for i := range topics {
		topics[i] = harness.Name()
	}
	created, err := kadm.NewClient(producer).CreateTopics(ctx, 1, 1, nil, topics...)
	if err = errors.Join(err, created.Error()); err != nil {
		return 0, 0, err
	}
	// An untimed first record for each topic waits out its creation and the login.
	first, err := produce(ctx, producer, topics, 0, topicCount, time.Hour)
	if err != nil {
		return 0, 0, err
	}

	begun := time.Now()
	count, err := produce(ctx, producer, topics, first, records, limit)
	if err != nil {
		return 0, 0, err
	}
	produced = float64(count) / time.Since(begun).Seconds()

	begun = time.Now()
	err = fetch(ctx, topics, first+count)
	return produced, float64(first+count) / time.Since(begun).Seconds(), err
}

// produce sends records to the topics in turn, and returns their count once all are acknowledged.
func produce(ctx context.Context, client *kgo.Client, topics []string, first, most int, limit time.Duration) (count int, err error) {
	failure := kgo.AbortingFirstErrPromise(client)
	for end := time.Now().Add(limit); count < most && (count%1024 != 0 || time.Now().Before(end)); count++ {
		number := first + count
		client.Produce(ctx, &kgo.Record{Topic: topics[number%len(topics)], Value: value(make([]byte, 128), number)}, failure.Promise())
	}
	return count, errors.Join(client.Flush(ctx), failure.Err())
}

// fetch reads every record, and checks its bytes and its place.
func fetch(ctx context.Context, topics []string, count int) error {
	client, err := kgo.NewClient(harness.Server.Options(kgo.ConsumeTopics(topics...))...)
	if err != nil {
		return err
	}
	defer client.Close()
	next := map[string]int{}
	for i, topic := range topics {
		next[topic] = i
	}
	for buffer := make([]byte, 128); count > 0 && err == nil; {
		fetches := client.PollFetches(ctx)
		err = fetches.Err()
		fetches.EachPartition(func(partition kgo.FetchTopicPartition) {
			number := next[partition.Topic]
			for _, record := range partition.Records {
				if record.Offset != int64(number/len(topics)) || !bytes.Equal(record.Value, value(buffer, number)) {
					err = fmt.Errorf("offset %d of %s is not record %d", record.Offset, partition.Topic, number)
				}
				number += len(topics)
			}
			next[partition.Topic], count = number, count-len(partition.Records)
		})
	}
	return err
}
