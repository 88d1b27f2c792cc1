package faults

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	. "buslane/interop/kafka/harness"
)

func rounds(t *testing.T) int {
	return Must(strconv.Atoi(os.Getenv("ROUNDS")))(t)
}

func TestCrash(t *testing.T) {
	deployment, port := newDeployment(t), freePort(t)
	login := deployment.login(t, "127.0.0.1:"+port)
	server := deployment.serve(t, port)
	w := startWorkload(t, login)
	w.awaitProgress()
	for round := range rounds(t) {
		if round%2 == 1 {
			w.replaceMember()
		}
		func() {
			// The members stay away until the audit is over, or new commits would hide lost ones.
			w.gate.Lock()
			defer w.gate.Unlock()
			server.kill()
			server.start()
			w.auditCommits()
		}()
		w.awaitProgress()
	}
	w.finish(func(int32, int) bool { return false })
}

func TestFailover(t *testing.T) {
	bus, deployment, ports := startCluster(t), newDeployment(t), []string{freePort(t), freePort(t)}
	front := startBalancer(t, "127.0.0.1:"+ports[0], "127.0.0.1:"+ports[1])
	login := deployment.login(t, front.address)
	var instances []*process
	for _, port := range ports {
		instances = append(instances, deployment.serve(t, port,
			"--bus-url", strings.Join(bus.urls, ","), "--replicas", "3", "--kafka-advertise", front.address))
	}
	w := startWorkload(t, login)
	w.awaitProgress()

	without := func(p *process) {
		p.kill()
		w.auditCommits()
		w.awaitProgress()
		p.start()
	}
	// A batch is not atomic, so a change of leader may leave a hole that a retry fills out of order.
	// These are the records that were under way during one.
	type span struct{ from, to [partitions]int }
	var elections []span
	for round := range rounds(t) {
		if round%2 == 1 {
			w.replaceMember()
		}
		if round%3 < 2 {
			without(instances[round%3])
		} else {
			leader, from := bus.leader(), snapshot(w, acked)
			without(leader)
			bus.awaitHealth()
			elections = append(elections, span{from, snapshot(w, sent)})
		}
		for range 3 {
			before := front.dropped.Load()
			front.dropAnswers()
			w.awaitProgress()
			True(t, front.dropped.Load() > before, "no answer was dropped")
		}
	}
	w.finish(func(partition int32, number int) bool {
		return slices.ContainsFunc(elections, func(s span) bool { return s.from[partition] <= number && number < s.to[partition] })
	})
}
