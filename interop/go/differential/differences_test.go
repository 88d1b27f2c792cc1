package differential

import (
	"slices"
	"strconv"
	"strings"
)

// A difference is a way in which buslane departs from nats-server on purpose. Each has a row of
// the same name in docs/nats-compatibility.md.
type difference struct {
	name     string
	explains func(mismatch) bool
}

var differences = []difference{
	{"server metadata", func(m mismatch) bool {
		return strings.Contains(m.path, ".metadata._nats.")
	}},
	// nats-server's floor then depends on the order in which its goroutines run.
	{"ack floor after an eviction", func(m mismatch) bool {
		return m.evicted && strings.Contains(m.path, ".ack_floor.")
	}},
	{"gap at sequence zero", func(m mismatch) bool {
		return strings.HasSuffix(m.path, "deleted") && m.candidate == nil && encode(m.within["last_seq"]) == "0"
	}},
	{"empty list", func(m mismatch) bool {
		return strings.HasSuffix(m.path, ".streams") && m.reference == nil && encode(m.candidate) == "[]"
	}},
	{"wording of JSON errors", func(m mismatch) bool {
		return bothStartWith(m, "invalid JSON: ") || bothStartWith(m, "400 Bad Request - ")
	}},
	{"up_to_seq beyond the end", func(m mismatch) bool {
		return m.path == "reply" && number(m.step.JSON["up_to_seq"]) > m.lastSequence &&
			strings.Contains(encode(m.reference), "404 No Results")
	}},
	{"cluster details", func(m mismatch) bool {
		return strings.Contains(m.path, ".cluster")
	}},
}

// After one of these the two servers hold different state for good, so the sequence ends there and
// another takes its place.
var partings = []difference{
	{"removing one unacknowledged message", func(m mismatch) bool {
		return m.evicted && m.step.mayRemove() && m.setting("ack_policy") == "all" &&
			m.counts("num_ack_pending") && number(m.reference) < number(m.candidate)
	}},
	{"count of a last-per-subject consumer", func(m mismatch) bool {
		return (m.isUpdate() || m.step.mayRemove()) && m.setting("deliver_policy") == "last_per_subject" &&
			m.counts("num_pending") && number(m.reference) < number(m.candidate)
	}},
	{"deliveries of purged messages", func(m mismatch) bool {
		return m.step.purges() && m.counts("num_ack_pending") && number(m.candidate) < number(m.reference)
	}},
	{"purge after a nak", func(m mismatch) bool {
		if m.setting("max_deliver") != nil && m.counts("num_ack_pending") {
			return m.purgedAfterNak && m.step.asks() && number(m.candidate) < number(m.reference)
		}
		return m.purgedAfterNak && m.step.asks() && m.counts("num_redelivered") &&
			number(m.reference) < number(m.candidate)
	}},
}

func (m mismatch) counts(field string) bool { return strings.HasSuffix(m.path, "."+field) }

// setting reads the config of the consumer that the mismatch lies in.
func (m mismatch) setting(name string) any {
	config, _ := m.within["config"].(object)
	return config[name]
}

func (m mismatch) isUpdate() bool {
	name, _ := m.within["name"].(string)
	return m.step.mayUpdate(name)
}

func number(value any) int {
	parsed, _ := strconv.Atoi(encode(value))
	return parsed
}

// parting names the parting that explains one of the mismatches, or is empty.
func parting(found []mismatch) string {
	for _, known := range partings {
		if slices.ContainsFunc(found, known.explains) {
			return known.name
		}
	}
	return ""
}

func bothStartWith(m mismatch, prefix string) bool {
	candidate, _ := m.candidate.(string)
	reference, _ := m.reference.(string)
	return strings.HasPrefix(candidate, prefix) && strings.HasPrefix(reference, prefix)
}

func deliberate(m mismatch) bool {
	explains := func(d difference) bool { return d.explains(m) }
	return slices.ContainsFunc(differences, explains) || (onCluster && slices.ContainsFunc(clusterRaces, explains)) ||
		(m.tenantPort && slices.ContainsFunc(tenantPortDifferences, explains))
}
