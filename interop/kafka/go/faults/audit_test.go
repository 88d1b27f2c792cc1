package faults

import (
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "buslane/interop/kafka/harness"
)

// checkResumption fails the test if an answer puts the group before a commit that was acknowledged.
func (w *workload) checkResumption(response *kmsg.OffsetFetchResponse, floor [partitions]int64) {
	for _, group := range response.Groups {
		for _, topic := range group.Topics {
			for _, p := range topic.Partitions {
				if p.ErrorCode == 0 && p.Offset < floor[p.Partition] {
					w.t.Errorf("partition %d resumes at %d, before its commit of %d", p.Partition, p.Offset, floor[p.Partition])
				}
			}
		}
	}
}

// auditCommits checks that the server holds every commit that it has acknowledged.
func (w *workload) auditCommits() {
	w.t.Helper()
	floor, client := snapshot(w, committed), w.login.Client(w.t)
	defer client.Close()
	stored := Must(kadm.NewClient(client).FetchOffsets(Context(w.t), w.group))(w.t)
	for partition, want := range floor {
		got := stored[w.topic][int32(partition)]
		Check(w.t, got.Err)
		True(w.t, got.At >= want, "partition %d's commit fell from %d to %d", partition, want, got.At)
	}
}

// finish stops the workload, and checks that the log holds each record once and that the group saw it there.
// Records must be in order, apart from those that `excused` names.
func (w *workload) finish(excused func(partition int32, number int) bool) {
	t := w.t
	w.stopWriting()
	Check(t, w.producer.Flush(Context(t)))
	counts := snapshot(w, sent)
	Equal(t, "records acknowledged", snapshot(w, acked), counts)
	Await(t, "the group to process every record", func() bool {
		return snapshot(w, func(p *progress) int { return len(p.processed) }) == counts
	})
	for _, stop := range w.members {
		stop()
	}
	w.auditCommits()

	conn, total, displaced := w.login.Connect(t), 0, 0
	for partition := range int32(partitions) {
		log, state, highest := conn.Log(w.topic, partition), w.state[partition], -1
		for _, record := range log {
			number := Must(strconv.Atoi(string(record.Value)))(t)
			what := fmt.Sprintf("record %d of partition %d", number, partition)
			Equal(t, "the offset at which the group saw "+what, state.processed[number], record.Offset)
			if number < highest {
				True(t, excused(partition, number), "%s comes after record %d", what, highest)
				displaced++
			}
			highest = max(highest, number)
		}
		Equal(t, fmt.Sprint("records in partition ", partition), len(log), counts[partition])
		total += len(log)
	}
	t.Logf("%d records, each stored once; %d out of order", total, displaced)
}
