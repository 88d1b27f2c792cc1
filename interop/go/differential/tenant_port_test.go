package differential

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"buslane/interop/raw"
)

// These hold for the tenant port alone, beside those of the node behind it.
var tenantPortDifferences = []difference{
	// Without the server's own entries, a config that was given no metadata has none.
	{"no server metadata", func(m mismatch) bool {
		entries, _ := m.reference.(object)
		for key := range entries {
			if !strings.HasPrefix(key, "_nats.") {
				return false
			}
		}
		return strings.HasSuffix(m.path, ".config.metadata") && m.candidate == nil
	}},
	// The broker's texts quote names on the bus. The codes agree, and so do the texts that clients read.
	{"wording of errors", func(m mismatch) bool {
		text, _ := m.candidate.(string)
		return strings.HasSuffix(m.path, ".error.description") && text != "" && !exactTexts[number(m.within["err_code"])]
	}},
}

// In these a cluster disagrees with itself, so neither side is wrong.
var clusterRaces = []difference{
	{"push_bound of a new consumer", func(m mismatch) bool {
		return m.step.Kind == watch && m.path == "reply[].body.push_bound"
	}},
}

var exactTexts = map[int]bool{10014: true, 10037: true, 10058: true, 10059: true, 10070: true, 10071: true, 10148: true, 10149: true}

var (
	org       = os.Getenv("TENANT_ORG")
	onCluster = os.Getenv("TENANT_BUS") == "cluster"
)

// asLongAsOnTheBus pads the reference's names to the length of the tenant port's on its bus. Names
// count towards every size, so the two then report the same bytes and reach their limits together.
func (n namespace) asLongAsOnTheBus() namespace {
	if org == "" {
		return n
	}
	padding := func(root string) string { return strings.Repeat("x", len(root)) }
	return namespace{n.inNames + padding("t-"+org+"-"), n.inSubjects + padding("pub."+org+".")}
}

// growthOnTheBus is how many more bytes a delivery had before the tenant port mapped it.
func (n namespace) growthOnTheBus(frame raw.Frame) int {
	shown := frame.Subject + " " + frame.Reply + " " + frame.Header
	return len(n.asLongAsOnTheBus().expand(n.mark(shown))) - len(shown)
}

var pendingBytes = regexp.MustCompile(`Nats-Pending-Bytes: (\d+)`)

// undoAdjustment turns a status of the tenant port into the broker's. The port adds to the pending
// bytes what the broker charged and the client never saw. Where the broker ends a pull silently on
// its last byte, the port needs a status of its own for that, and `own` reports one.
func (p *openPull) undoAdjustment(frame *raw.Frame) (own bool) {
	found := pendingBytes.FindStringSubmatch(frame.Header)
	if found == nil || p.unseen == 0 {
		return false
	}
	pending, _ := strconv.Atoi(found[1])
	frame.Header = strings.Replace(frame.Header, found[0], fmt.Sprint("Nats-Pending-Bytes: ", pending-p.unseen), 1)
	return pending == p.unseen && p.MaxBytes == p.unseen && strings.HasPrefix(frame.Status(), "409 ")
}
