package differential

import (
	"fmt"
	"os"
	"regexp"
	"slices"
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
	// Unlimited would be memory that all orgs share.
	{"cap on max_ack_pending", func(m mismatch) bool {
		return strings.HasSuffix(m.path, ".config.max_ack_pending") && number(m.reference) == -1 && number(m.candidate) == 100_000
	}},
	// The operator's --replicas is checked before JetStream's limits, which have codes of their own.
	{"too many replicas", func(m mismatch) bool {
		return severalReplicas.MatchString(m.step.body()) && slices.Contains([]int{10052, 10126}, number(m.within["err_code"])) &&
			((m.counts("err_code") && number(m.candidate) == 10074) || (m.counts("code") && number(m.candidate) == 500))
	}},
	// The port rebuilds a pull or a direct get, so it finds a fault before it finds that nobody listens.
	{"malformed request to nobody", func(m mismatch) bool {
		status, _ := m.candidate.(string)
		refused := strings.HasPrefix(status, "400 Bad Request") || status == "408 Malformed Request"
		return m.within["status"] == "503" && m.step.isMalformed() &&
			((m.counts("status") && refused) || (m.counts("header Nats-Subject") && m.candidate == nil))
	}},
	// A setting that is not on the port's list may be a feature that reaches other places.
	{"unknown setting", func(m mismatch) bool {
		return strings.Contains(m.step.body(), "no_such_field") && number(m.within["err_code"]) == 10025 &&
			((m.counts("err_code") && number(m.candidate) == 10052) || (m.counts("code") && number(m.candidate) == 500))
	}},
	// The port answers as a single server does. A cluster gives an empty list.
	{"consumers of a missing stream", func(m mismatch) bool {
		refusal, _ := m.candidate.(object)
		return onCluster && encode(m.within["consumers"]) == "[]" &&
			(number(refusal["err_code"]) == 10059 || (m.counts("limit") && number(m.candidate) == 0))
	}},
	// Here too the port answers as a single server does.
	{"did_create of a repeated create", func(m mismatch) bool {
		return onCluster && m.path == "reply[].body.did_create" && m.candidate == true && m.reference == nil
	}},
	// The broker's texts quote names on the bus. The codes agree, and so do the texts that clients read.
	{"wording of errors", func(m mismatch) bool {
		text, _ := m.candidate.(string)
		return strings.HasSuffix(m.path, ".error.description") && text != "" && !exactTexts[number(m.within["err_code"])]
	}},
}

var severalReplicas = regexp.MustCompile(`"num_replicas":[2-9]`)

func (o operation) isMalformed() bool {
	return o.Text == "{" || number(o.JSON["idle_heartbeat"]) > number(o.JSON["expires"])/2
}

// An ownAnswer is the port's to an operation that it does not send on. The reference is not given
// that operation, so the states that are compared next show that nothing has changed.
type ownAnswer struct {
	name    string
	applies func(operation) bool
	holds   string
}

var ownAnswers = []ownAnswer{
	// nats-server takes this for an ordinary header. As on HTTP, Nats-* is reserved in any case.
	{"reserved header in lower case", func(o operation) bool {
		return slices.ContainsFunc(o.Headers, func(header string) bool { return strings.HasPrefix(header, "nats-") })
	}, `"err_code":10003`},
	// Nothing lies before it, yet nats-server may move consumers, or take it for "everything".
	{"purge up to sequence one", func(o operation) bool {
		return o.purges() && number(o.JSON["seq"]) == 1 && o.JSON["keep"] == nil
	}, `"purged":0`},
}

func ownAnswerTo(step operation) *ownAnswer {
	if index := slices.IndexFunc(ownAnswers, func(own ownAnswer) bool { return own.applies(step) }); index >= 0 {
		return &ownAnswers[index]
	}
	return nil
}

func (own *ownAnswer) check(servers [2]*session, step operation) *failure {
	want, port := own.holds, servers[candidate]
	if !strings.HasPrefix(step.Subject, "$JS.API.") {
		capturing, err := servers[reference].request("$JS.API.STREAM.NAMES", encode(object{"subject": step.Subject}))
		if err != nil {
			return broken(reference, err)
		}
		// Only a publish that a stream would have answered is refused in JSON.
		if strings.Contains(capturing.Payload, `"total":0`) {
			want = "Permissions Violation for Publish"
		}
	}
	reply, err := port.conn.Request(port.expand(step.Subject), port.expandAll(step.Headers), port.expand(step.body()))
	if got := fmt.Sprint(reply.Payload, " ", err); !strings.Contains(got, want) {
		return broken(candidate, fmt.Sprintf("%s: got %s, want %s in it", own.name, got, want))
	}
	return nil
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
