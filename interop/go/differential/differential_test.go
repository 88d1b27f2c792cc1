// Package differential sends seeded random operations to two servers and requires that replies,
// deliveries and counters agree after every one.
//
// NATS_URL is the candidate and REFERENCE_URL is nats-server. With nats-server on both sides the
// same run shows that the comparison itself is deterministic. With TENANT_TOKEN the candidate is
// the tenant port, and tenant_port_test.go applies.
package differential

import (
	"flag"
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"buslane/interop/raw"
)

var (
	firstSeed    = flag.Uint64("seed", 1, "the first seed")
	sequences    = flag.Int64("sequences", 200, "how many seeds must agree")
	length       = flag.Int("length", 100, "operations in each sequence")
	replay       = flag.String("replay", "", "run the trace in this file in place of any seeds")
	patience     = flag.Duration("patience", raw.Patience, "how long the servers may take to agree")
	shrinkBudget = flag.Duration("shrink", time.Minute, "how long to spend shortening a failing trace")
	reports      = flag.Int64("reports", 3, "stop after this many failing seeds")
)

const parallelRuns = 4

func TestServersAgree(t *testing.T) {
	if *replay != "" {
		text, err := os.ReadFile(*replay)
		if err != nil {
			t.Fatal(err)
		}
		trace, err := parseTrace(string(text))
		if err != nil {
			t.Fatal(err)
		}
		if failed := play(endpoints, trace, *patience).failed; failed != nil {
			t.Fatalf("after operation %d:\n%s", failed.step+1, failed.detail)
		}
		return
	}
	var seeds, owed, passed, parted, doubted, failures atomic.Int64
	var reported sync.Map
	var workers sync.WaitGroup
	owed.Store(*sequences)
	// check reports whether the seed gave a verdict.
	check := func(seed uint64) bool {
		trace := generate(seed, *length)
		played := play(endpoints, trace, *patience)
		if played.failed == nil {
			passed.Add(1)
			return true
		}
		if name := played.failed.parting; name != "" && parted.Add(1) <= 2+*sequences/5 {
			t.Logf("seed %d is replaced after %d operations, at a deliberate difference: %s", seed, played.failed.step, name)
			return false
		}
		if doubt := doubtReference(played, trace, *patience); doubt != "" && doubted.Add(1) <= 1+*sequences/25 {
			t.Logf("seed %d is replaced, since nats-server disagrees with itself on it:\n%s", seed, doubt)
			return false
		}
		failures.Add(1)
		if _, repeat := reported.LoadOrStore(played.failed.signature, true); repeat {
			t.Errorf("seed %d also fails at %s", seed, played.failed.signature)
			return true
		}
		trace, failed := shrink(trace, played.failed)
		t.Errorf("seed %d:\n%s\nafter this trace, which -replay FILE runs again:\n%s", seed, failed.detail, formatTrace(trace))
		return true
	}
	for range parallelRuns {
		workers.Go(func() {
			for failures.Load() < *reports && owed.Add(-1) >= 0 {
				for !check(*firstSeed + uint64(seeds.Add(1)) - 1) {
				}
			}
		})
	}
	workers.Wait()
	t.Logf("%d sequences of %d operations agree", passed.Load(), *length)
}

func TestASeedAlwaysGivesTheSameReplayableTrace(t *testing.T) {
	printed := formatTrace(generate(4, 500))
	parsed, err := parseTrace(printed)
	if err != nil || formatTrace(parsed) != printed || printed != formatTrace(generate(4, 500)) {
		t.Fatalf("the trace changed (%v)", err)
	}
}

func TestComparisonFindsEachKindOfMismatch(t *testing.T) {
	candidate := object{"same": "1", "changed": "1", "extra": "1", "short": []any{"1"}}
	reference := object{"same": "1", "changed": "2", "missing": "1", "short": []any{"1", "2"}}
	var paths []string
	for _, found := range compare(mismatch{candidate: candidate, reference: reference}) {
		paths = append(paths, found.path)
	}
	if want := []string{".changed", ".extra", ".missing", ".short"}; !reflect.DeepEqual(paths, want) {
		t.Fatalf("found %v, want %v", paths, want)
	}
}
