package differential

import (
	"crypto/rand"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"
)

const (
	candidate = iota
	reference
)

const (
	// While a trace is shortened most runs fail, and each failure waits its patience out.
	shrinkPatience = 200 * time.Millisecond
	controlRuns    = 8
	// A server that is merely late can look like a deliberate difference, but not for this long.
	partingPatience = time.Second
)

// An endpoint has a token if it is the tenant port.
type endpoint struct{ url, token string }

var endpoints = [2]endpoint{{os.Getenv("NATS_URL"), os.Getenv("TENANT_TOKEN")}, {url: os.Getenv("REFERENCE_URL")}}

// A failure is the first disagreement of a run. Failures of one kind share a signature.
type failure struct {
	step      int
	signature string
	detail    string
	// parting is set if a deliberate difference explains the failure.
	parting string
}

func broken(side int, problem any) *failure {
	name := [2]string{"candidate", "reference"}[side]
	return &failure{signature: name, detail: fmt.Sprint("the ", name, ": ", problem)}
}

// A run takes one trace through two servers in step.
type run struct {
	servers [2]*session
	failed  *failure
	// shown is the reference's reply and state at the latest operation.
	shown object
	step  operation

	naked, purgedAfterNak bool
}

func play(endpoints [2]endpoint, trace []operation, patience time.Duration) *run {
	r := &run{}
	for side, server := range endpoints {
		opened, err := openSession(server, "N"+rand.Text()[:7])
		if err != nil {
			r.failed = broken(side, fmt.Sprintf("no server at %q; use scripts/interop: %v", server.url, err))
			return r
		}
		defer opened.close()
		r.servers[side] = opened
	}
	for index, step := range trace {
		r.shown, r.step = object{}, step
		r.naked = r.naked || step.Text == "-NAK"
		r.purgedAfterNak = r.purgedAfterNak || (r.naked && step.purges())
		if r.failed = r.apply(step); r.failed == nil {
			r.failed = r.settle(step, patience)
		}
		if r.failed != nil {
			r.failed.step = index
			break
		}
	}
	return r
}

func (r *run) judge(what string, documents [2]any) *failure {
	r.shown[what] = documents[reference]
	found := compare(mismatch{
		path: what, candidate: documents[candidate], reference: documents[reference],
		evicted: r.servers[reference].evicted, step: r.step, purgedAfterNak: r.purgedAfterNak,
		lastSequence: r.servers[reference].lastSequence, tenantPort: r.servers[candidate].tenantPort,
	})
	if found == nil {
		return nil
	}
	var lines []string
	for _, one := range found[:min(len(found), 8)] {
		lines = append(lines, one.String())
	}
	return &failure{signature: found[0].path, detail: strings.Join(lines, "\n"), parting: parting(found)}
}

func (r *run) apply(step operation) *failure {
	if own := ownAnswerTo(step); own != nil && r.servers[candidate].tenantPort {
		return own.check(r.servers, step)
	}
	var replies [2]any
	for side, server := range r.servers {
		frames, err := server.apply(step)
		if err != nil {
			return broken(side, err)
		}
		var documents []any
		for _, frame := range frames {
			documents = append(documents, server.describe(frame))
		}
		replies[side] = documents
	}
	return r.judge("reply", replies)
}

// settle waits until neither server owes any work and both show the same state twice running.
// Servers deliver, and remove acknowledged messages, some time after they reply.
func (r *run) settle(step operation, patience time.Duration) *failure {
	deadline := time.Now().Add(patience)
	var agreed, last [2]any
	var changed time.Time
	for round := 0; ; round++ {
		var states [2]any
		var failed *failure
		for side, server := range r.servers {
			state, busy, err := server.observe(step)
			if err != nil {
				return broken(side, err)
			}
			if states[side] = state; busy != "" {
				failed = broken(side, busy)
			}
		}
		if failed == nil && reflect.DeepEqual(states, agreed) {
			return nil
		}
		if different := r.judge("state", states); different != nil {
			failed = different
		}
		if !reflect.DeepEqual(states, last) {
			last, changed = states, time.Now()
		}
		switch {
		case failed == nil:
			agreed = states
		case failed.parting != "" && time.Since(changed) > partingPatience, time.Now().After(deadline):
			return failed
		default:
			agreed = [2]any{}
			time.Sleep(time.Duration(min(round, 20)) * time.Millisecond)
		}
	}
}

// doubtReference says why a failed run proves nothing, or returns "" if the failure stands.
// On a few traces nats-server races with itself or strands a pull, so the trace is played with
// the reference on both sides. The candidate has no say in this.
func doubtReference(original *run, trace []operation, patience time.Duration) string {
	for range controlRuns {
		control := play([2]endpoint{endpoints[reference], endpoints[reference]}, trace[:original.failed.step+1], patience)
		if control.failed != nil {
			return control.failed.detail
		}
		for what, shown := range original.shown {
			if different := control.judge(what, [2]any{shown, control.shown[what]}); different != nil {
				return different.detail
			}
		}
	}
	return ""
}

// shrink drops ever smaller runs of operations for as long as the same failure remains.
func shrink(trace []operation, failed *failure) ([]operation, *failure) {
	trace = trace[:failed.step+1]
	deadline := time.Now().Add(*shrinkBudget)
	for size := len(trace) / 2; size > 0; size /= 2 {
		for end := len(trace) - 1; end >= size && time.Now().Before(deadline); end -= size {
			shorter := slices.Concat(trace[:end-size], trace[end:])
			if again := play(endpoints, shorter, shrinkPatience).failed; again != nil && again.signature == failed.signature {
				trace, failed = shorter[:again.step+1], again
				end = min(end, len(trace)-1+size)
			}
		}
	}
	return trace, failed
}
