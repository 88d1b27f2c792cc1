package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "buslane/interop/kafka/harness"
)

const partitions = 6

// progress is what the clients know of one partition. A record's value is its number there.
type progress struct {
	sent, acked int
	processed   map[int]int64 // the offset at which the group saw each record
	committed   int64         // the highest commit that was acknowledged
}

// workload is an idempotent producer and a group of three, which run until told to stop.
type workload struct {
	t            *testing.T
	login        Login
	topic, group string
	producer     *kgo.Client
	stopWriting  func()
	members      []func() // each stops one
	// While this is locked, the producer and the members cannot connect.
	gate sync.RWMutex

	mutex sync.Mutex
	state [partitions]progress
}

func startWorkload(t *testing.T, login Login) *workload {
	w := &workload{t: t, login: login, topic: login.Topic(t, partitions), group: Name()}
	for p := range w.state {
		w.state[p] = progress{processed: map[int]int64{}, committed: -1}
	}
	w.producer = w.client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MaxBufferedRecords(300),
		kgo.ProducerLinger(0), kgo.StopProducerOnDataLossDetected())
	w.stopWriting = w.background(w.write)
	for range 3 {
		w.addMember()
	}
	return w
}

func (w *workload) client(options ...kgo.Opt) *kgo.Client {
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		w.gate.RLock()
		defer w.gate.RUnlock()
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	backoff := func(int) time.Duration { return 100 * time.Millisecond }
	return w.login.Client(w.t, append(options, kgo.Dialer(dial), kgo.RetryBackoffFn(backoff))...)
}

// background runs a job until the test ends, or until the returned function is called.
func (w *workload) background(job func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { job(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	w.t.Cleanup(stop)
	return stop
}

func (w *workload) update(partition int32, change func(*progress)) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	change(&w.state[partition])
}

// snapshot reads one figure of every partition.
func snapshot[T any](w *workload, figure func(*progress) T) (figures [partitions]T) {
	for partition := range int32(partitions) {
		w.update(partition, func(p *progress) { figures[partition] = figure(p) })
	}
	return figures
}

func sent(p *progress) int        { return p.sent }
func acked(p *progress) int       { return p.acked }
func committed(p *progress) int64 { return p.committed }

// write sends a few records to a random partition every 2 ms, as long as there is room.
func (w *workload) write(ctx context.Context) {
	ticker := time.NewTicker(2 * time.Millisecond)
	defer ticker.Stop()
	for ; ctx.Err() == nil; <-ticker.C {
		partition := rand.N[int32](partitions)
		for n := rand.N(4); n >= 0 && w.producer.BufferedProduceRecords() < 250; n-- {
			var number int
			w.update(partition, func(p *progress) { number, p.sent = p.sent, p.sent+1 })
			record := &kgo.Record{Topic: w.topic, Partition: partition, Value: fmt.Append(nil, number)}
			w.producer.Produce(context.Background(), record, func(_ *kgo.Record, err error) {
				if err == nil {
					w.update(partition, func(p *progress) { p.acked++ })
				} else if !errors.Is(err, kgo.ErrClientClosed) && !w.t.Failed() {
					w.t.Errorf("record %d of partition %d: %v", number, partition, err)
				}
			})
		}
	}
}

func (w *workload) addMember() {
	// The commits that were acknowledged before the member was given its partitions.
	var floor atomic.Pointer[[partitions]int64]
	floor.Store(new(snapshot(w, committed)))
	client := w.client(kgo.ConsumerGroup(w.group), kgo.ConsumeTopics(w.topic), kgo.Balancers(kgo.RangeBalancer()),
		kgo.SessionTimeout(10*time.Second), kgo.RebalanceTimeout(15*time.Second),
		kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsRevoked(func(context.Context, *kgo.Client, map[string][]int32) { floor.Store(new(snapshot(w, committed))) }),
		kgo.OnOffsetsFetched(func(_ context.Context, _ *kgo.Client, response *kmsg.OffsetFetchResponse) error {
			w.checkResumption(response, *floor.Load())
			return nil
		}))
	w.members = append(w.members, w.background(func(ctx context.Context) {
		defer client.CloseAllowingRebalance()
		for ctx.Err() == nil {
			w.process(client, client.PollFetches(ctx))
			client.AllowRebalance()
		}
	}))
}

// replaceMember stops the oldest member and starts another, which begins a rebalance.
func (w *workload) replaceMember() {
	w.members[0]()
	w.members = w.members[1:]
	w.addMember()
}

func (w *workload) process(client *kgo.Client, fetches kgo.Fetches) {
	records := fetches.Records()
	for _, record := range records {
		w.update(record.Partition, func(p *progress) {
			number, _ := strconv.Atoi(string(record.Value))
			if earlier, seen := p.processed[number]; seen && earlier != record.Offset && !w.t.Failed() {
				w.t.Errorf("record %d of partition %d was read at offsets %d and %d", number, record.Partition, earlier, record.Offset)
			}
			p.processed[number] = record.Offset
		})
	}
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	if len(records) > 0 && client.CommitRecords(ctx, records...) == nil {
		for _, record := range records {
			w.update(record.Partition, func(p *progress) { p.committed = max(p.committed, record.Offset+1) })
		}
	}
}

// awaitProgress waits until every partition has taken new records, and the group has committed some.
func (w *workload) awaitProgress() {
	w.t.Helper()
	before := snapshot(w, sent)
	for partition := range int32(partitions) {
		Await(w.t, fmt.Sprint("progress on partition ", partition), func() (done bool) {
			if w.t.Failed() {
				w.t.FailNow()
			}
			w.update(partition, func(p *progress) {
				offset, seen := p.processed[before[partition]+20]
				done = seen && p.committed > offset && p.acked > before[partition]
			})
			return done
		})
	}
}
