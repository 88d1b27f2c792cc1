package differential

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

// Every name and subject in an operation holds this mark. Each run replaces it with a token of
// its own, so that runs share the two servers without meeting.
const namespaceMark = "@"

// A namespace is what a run puts for the mark: in the name of a stream or bucket, and elsewhere.
type namespace struct{ inNames, inSubjects string }

var markInName = regexp.MustCompile(`(\w|\$KV\.)` + namespaceMark)

func (n namespace) expand(text string) string {
	return strings.ReplaceAll(markInName.ReplaceAllString(text, "${1}"+n.inNames), namespaceMark, n.inSubjects)
}

func (n namespace) mark(text string) string {
	return strings.ReplaceAll(strings.ReplaceAll(text, n.inSubjects, namespaceMark), n.inNames, namespaceMark)
}

const (
	mainStream   = "A@"
	otherStream  = "B@"
	bucketStream = "KV_@"
)

type kind string

const (
	// request expects one reply.
	request kind = "request"
	// scan expects messages, then a status.
	scan kind = "scan"
	// pull opens a pull request, which may stay open across later operations.
	pull kind = "pull"
	// abandon unsubscribes from every open pull.
	abandon kind = "abandon"
	// ack answers an earlier delivery. With a body of "+NXT" it opens a pull too.
	ack kind = "ack"
	// watch creates a push consumer, reads its backlog and deletes it, as a KV watch does.
	watch kind = "watch"
)

// An operation is plain data, so a trace can be printed, shortened and replayed.
type operation struct {
	Kind    kind     `json:"kind"`
	Stream  string   `json:"stream"`
	Subject string   `json:"subject,omitempty"`
	Headers []string `json:"headers,omitempty"`
	// JSON is the body if it is set, and Text otherwise.
	JSON object `json:"json,omitempty"`
	Text string `json:"text,omitempty"`
	// Back picks the delivery to acknowledge, counting back from the latest.
	Back int `json:"back,omitempty"`
}

type object = map[string]any

func (o operation) body() string {
	if o.JSON != nil {
		return encode(o.JSON)
	}
	return o.Text
}

var removal = regexp.MustCompile(`^@|STREAM\.(PURGE|UPDATE|MSG\.DELETE)\.A`)

// mayRemove tells whether messages may leave the main stream without being acknowledged.
func (o operation) mayRemove() bool { return removal.MatchString(o.Subject) }

func (o operation) asks() bool { return o.Kind == pull || o.Text == "+NXT" }

func (o operation) purges() bool {
	return strings.Contains(o.Subject, ".PURGE.") || strings.Contains(strings.Join(o.Headers, ""), "Nats-Rollup")
}

func (o operation) mayUpdate(consumer string) bool {
	return o.JSON["action"] != "create" && strings.Contains(o.Subject, ".CREATE."+mainStream+"."+consumer)
}

func encode(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err)
	}
	return strings.TrimSpace(text.String())
}

// decode keeps numbers as text, since sequences and nanoseconds do not fit a float.
func decode(text string, into any) error {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	return decoder.Decode(into)
}

func formatTrace(trace []operation) string {
	var text strings.Builder
	for _, step := range trace {
		fmt.Fprintln(&text, encode(step))
	}
	return text.String()
}

func parseTrace(text string) ([]operation, error) {
	var trace []operation
	for line := range strings.Lines(text) {
		if strings.TrimSpace(line) == "" {
			continue
		}
		var step operation
		if err := decode(line, &step); err != nil {
			return nil, fmt.Errorf("%q: %w", line, err)
		}
		trace = append(trace, step)
	}
	return trace, nil
}
