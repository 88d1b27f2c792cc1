package differential

import (
	"encoding/base64"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"buslane/interop/raw"
)

var (
	// Times from this century's clock differ between servers; the zero time and ours do not.
	clockTime = regexp.MustCompile(`20[2-9]\d-\d\d-\d\dT[\d:.]+Z`)
	ackTime   = regexp.MustCompile(`\.\d{19}\.`)
	remaining = regexp.MustCompile(`"pause_remaining":[1-9]\d*`)
	inbox     = regexp.MustCompile(`_INBOX\.raw[\d.]+`)

	encodedHeaders = regexp.MustCompile(`"hdrs":"[^"]*"`)
)

// decodeHeaders undoes the base64 of a stored header block, which may name the namespace.
func decodeHeaders(field string) string {
	block, err := base64.StdEncoding.DecodeString(strings.Split(field, `"`)[3])
	if err != nil {
		return field
	}
	return `"hdrs":` + encode(string(block))
}

// describe turns a frame into a document without ids and times.
func (s *session) describe(frame raw.Frame) object {
	scrub := func(text string) string {
		text = s.namespace.mark(text)
		return inbox.ReplaceAllString(clockTime.ReplaceAllString(text, "TIME"), "INBOX")
	}
	document := object{"subject": scrub(frame.Subject), "body": frame.Payload}
	if frame.Reply != "" {
		document["reply"] = ackTime.ReplaceAllString(scrub(frame.Reply), ".TIME.")
	}
	if frame.Header != "" {
		document["status"] = frame.Status()
		for _, line := range strings.Split(scrub(frame.Header), "\r\n")[1:] {
			if name, value, ok := strings.Cut(line, ":"); ok {
				earlier, _ := document["header "+name].([]any)
				document["header "+name] = append(earlier, strings.TrimSpace(value))
			}
		}
	}
	if strings.HasPrefix(frame.Payload, "{") {
		text := scrub(encodedHeaders.ReplaceAllStringFunc(frame.Payload, decodeHeaders))
		text = remaining.ReplaceAllString(text, `"pause_remaining":"SOME"`)
		body, known := s.decoded[text]
		if known || decode(text, &body) == nil {
			document["body"], s.decoded[text] = body, body
		}
	}
	return document
}

// A mismatch is one place where the two servers' documents differ.
type mismatch struct {
	path                 string
	candidate, reference any
	// within is the reference's object that holds the place.
	within object
	// evicted is set once the stream has lost a message to anything but an acknowledgement.
	evicted bool
	step    operation
	// purgedAfterNak is set once a purge or a rollup has followed a nak.
	purgedAfterNak bool
	lastSequence   int
	tenantPort     bool
}

func (m mismatch) inside(part string, candidate, reference any, within object) mismatch {
	m.path, m.candidate, m.reference, m.within = m.path+part, candidate, reference, within
	return m
}

func (m mismatch) String() string {
	show := func(value any) string {
		if value == nil {
			return "nothing"
		}
		text := encode(value)
		return text[:min(len(text), 400)]
	}
	return fmt.Sprintf("%s: %s, but the reference has %s", m.path, show(m.candidate), show(m.reference))
}

// compare lists the mismatches that no deliberate difference explains.
func compare(at mismatch) (found []mismatch) {
	switch reference := at.reference.(type) {
	case object:
		if candidate, ok := at.candidate.(object); ok {
			both := maps.Clone(reference)
			maps.Copy(both, candidate)
			for _, key := range slices.Sorted(maps.Keys(both)) {
				found = append(found, compare(at.inside("."+key, candidate[key], reference[key], reference))...)
			}
			return found
		}
	case []any:
		if candidate, ok := at.candidate.([]any); ok && len(candidate) == len(reference) {
			for index := range reference {
				found = append(found, compare(at.inside("[]", candidate[index], reference[index], at.within))...)
			}
			return found
		}
	}
	if reflect.DeepEqual(at.candidate, at.reference) || deliberate(at) {
		return nil
	}
	return []mismatch{at}
}
