package differential

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"buslane/interop/raw"
)

const watchSubject = "_INBOX.@.watch"

// A session is one run's connection to one server, with what that server has delivered to it.
type session struct {
	conn       *raw.Conn
	namespace  namespace
	tenantPort bool
	pulls      []*openPull
	// ackSubjects holds the reply subject of each delivery that can be acknowledged.
	ackSubjects []string
	// received counts deliveries by consumer, and heard keeps this step's by pull.
	received map[string]int
	heard    object
	asked    int
	// removed counts the messages that have left the main stream; see mismatch for evicted.
	removed      int
	lastSequence int
	evicted      bool
	// decoded spares parsing the same state again and again.
	decoded map[string]object
}

type openPull struct {
	label    string
	sid      string
	consumer string
	held     bool
	// unseen counts the bytes that the bus charged for names longer than the client saw.
	unseen   int
	Batch    int  `json:"batch"`
	NoWait   bool `json:"no_wait"`
	MaxBytes int  `json:"max_bytes"`
}

type consumerInfo struct {
	Name   string
	Paused bool
	Config struct {
		AckPolicy     string `json:"ack_policy"`
		MaxAckPending int    `json:"max_ack_pending"`
	}
	Delivered struct {
		ConsumerSeq int `json:"consumer_seq"`
	}
	NumAckPending int `json:"num_ack_pending"`
	NumWaiting    int `json:"num_waiting"`
	NumPending    int `json:"num_pending"`
}

func openSession(server endpoint, id string) (*session, error) {
	conn, err := raw.Connect(server.url, server.token)
	s := &session{conn: conn, tenantPort: server.token != "", received: map[string]int{}, decoded: map[string]object{}}
	if s.namespace = (namespace{id, id}); !s.tenantPort {
		s.namespace = s.namespace.asLongAsOnTheBus()
	}
	return s, err
}

func (s *session) close() {
	for _, stream := range []string{mainStream, otherStream, bucketStream} {
		if _, err := s.request("$JS.API.STREAM.DELETE."+stream, ""); err != nil {
			break
		}
	}
	s.conn.Close()
}

func (s *session) expand(text string) string { return s.namespace.expand(text) }

func (s *session) expandAll(headers []string) (expanded []string) {
	for _, header := range headers {
		expanded = append(expanded, s.expand(header))
	}
	return expanded
}

func (s *session) ask(subject string, headers []string, body string) (string, error) {
	return s.conn.Ask(s.expand(subject), s.expandAll(headers), s.expand(body))
}

func (s *session) request(subject, body string) (raw.Frame, error) {
	return s.conn.Request(s.expand(subject), nil, s.expand(body))
}

// apply performs one operation and returns its direct replies.
func (s *session) apply(step operation) ([]raw.Frame, error) {
	s.heard = object{}
	switch step.Kind {
	case pull:
		return nil, s.pull(step.Subject, step.Subject[strings.LastIndex(step.Subject, ".")+1:], step.body())
	case abandon:
		return nil, s.closePulls(func(*openPull) bool { return true })
	case watch:
		return s.watch(step)
	case ack:
		if len(s.ackSubjects) == 0 {
			return nil, nil
		}
		step.Subject = s.ackSubjects[max(0, len(s.ackSubjects)-1-step.Back)]
		if step.Text == "+NXT" {
			return nil, s.pull(step.Subject, consumerOf(step.Subject), step.Text)
		}
	}
	// nats-server does not wake a pull when its consumer's filter changes. When a removal makes
	// room under max_ack_pending, it wakes one late, never, or with a count that depends on timing.
	err := s.closePulls(func(open *openPull) bool {
		return step.mayUpdate(open.consumer) || (open.held && step.mayRemove())
	})
	if err != nil {
		return nil, err
	}
	sid, err := s.ask(step.Subject, step.Headers, step.body())
	var replies []raw.Frame
	for err == nil {
		var reply raw.Frame
		reply, err = s.conn.Next(sid)
		replies = append(replies, reply)
		if err == nil && (step.Kind != scan || reply.Status() != "") {
			return replies, s.conn.Unsubscribe(sid)
		}
	}
	return nil, err
}

func consumerOf(ackSubject string) string { return strings.Split(ackSubject, ".")[3] }

func (s *session) pull(subject, consumer, body string) (err error) {
	s.asked++
	opened := &openPull{label: fmt.Sprint("pull ", s.asked), consumer: consumer, Batch: 1}
	// A body that is neither a count nor a request asks for one message, or is refused.
	if json.Unmarshal([]byte(body), &opened.Batch) != nil {
		_ = json.Unmarshal([]byte(body), opened)
	}
	opened.sid, err = s.ask(subject, nil, body)
	s.pulls = append(s.pulls, opened)
	return err
}

func (s *session) closePulls(finished func(*openPull) bool) (err error) {
	s.pulls = slices.DeleteFunc(s.pulls, func(open *openPull) bool {
		if err != nil || !finished(open) {
			return false
		}
		err = s.conn.Unsubscribe(open.sid)
		return true
	})
	return err
}

func (s *session) watch(step operation) ([]raw.Frame, error) {
	const sid = "watch"
	if err := s.conn.Send(s.expand("SUB " + watchSubject + " " + sid + "\r\n")); err != nil {
		return nil, err
	}
	created, err := s.request(step.Subject, step.body())
	if err != nil {
		return nil, err
	}
	var info consumerInfo
	if err := json.Unmarshal([]byte(created.Payload), &info); err != nil {
		return nil, err
	}
	replies := []raw.Frame{created}
	for range info.NumPending {
		message, err := s.conn.Next(sid)
		if err != nil {
			return nil, fmt.Errorf("%d of %d pending messages arrived: %w", len(replies)-1, info.NumPending, err)
		}
		replies = append(replies, message)
	}
	deleted, err := s.request("$JS.API.CONSUMER.DELETE."+step.Stream+".watch", "")
	if err != nil {
		return nil, err
	}
	return append(append(replies, s.conn.Take(sid)...), deleted), s.conn.Unsubscribe(sid)
}

// observe returns the stream's state, its consumers' and what the pulls have heard in this step.
// `busy` names work that the server still visibly owes, and is empty when there is none.
func (s *session) observe(step operation) (state object, busy string, err error) {
	stream := step.Stream
	listed, err := s.request("$JS.API.CONSUMER.LIST."+stream, "")
	if err != nil {
		return nil, "", err
	}
	info, err := s.request("$JS.API.STREAM.INFO."+stream, `{"deleted_details":true,"subjects_filter":">"}`)
	if err != nil {
		return nil, "", err
	}
	if stream == mainStream {
		var list struct{ Consumers []consumerInfo }
		if err := json.Unmarshal([]byte(listed.Payload), &list); err != nil {
			return nil, "", err
		}
		if err := s.closePulls(s.collect); err != nil {
			return nil, "", err
		}
		busy = s.reconcile(list.Consumers)
		if err := s.noteRemovals(step, info.Payload); err != nil {
			return nil, "", err
		}
	}
	return object{"stream": s.describe(info), "consumers": s.describe(listed), "heard": maps.Clone(s.heard)}, busy, nil
}

func (s *session) noteRemovals(step operation, streamInfo string) error {
	var info struct {
		State struct {
			Messages int
			LastSeq  int `json:"last_seq"`
		}
	}
	err := json.Unmarshal([]byte(streamInfo), &info)
	removed := info.State.LastSeq - info.State.Messages
	s.evicted = removed > 0 && (s.evicted || (removed > s.removed && step.mayRemove()))
	s.removed, s.lastSequence = removed, info.State.LastSeq
	return err
}

// collect records what has arrived for a pull, and reports whether the pull is over.
func (s *session) collect(open *openPull) (finished bool) {
	for _, frame := range s.conn.Take(open.sid) {
		if s.tenantPort && open.undoAdjustment(&frame) {
			return true
		}
		earlier, _ := s.heard[open.label].([]any)
		s.heard[open.label] = append(earlier, s.describe(frame))
		if frame.Status() != "" {
			finished = true
			continue
		}
		s.received[open.consumer]++
		open.Batch--
		limited := open.MaxBytes > 0
		open.MaxBytes -= len(frame.Subject) + len(frame.Reply) + len(frame.Header) + len(frame.Payload)
		if limited && s.tenantPort {
			open.unseen += s.namespace.growthOnTheBus(frame)
		}
		// A batch that is met with bytes to spare still ends with a status.
		finished = (limited && open.MaxBytes == 0) || (!limited && open.Batch == 0)
		s.ackSubjects = append(s.ackSubjects, frame.Reply)
	}
	return finished
}

// reconcile forgets consumers that are gone, and checks the others against what has arrived.
func (s *session) reconcile(consumers []consumerInfo) (busy string) {
	byName := map[string]consumerInfo{}
	for _, consumer := range consumers {
		byName[consumer.Name] = consumer
	}
	s.ackSubjects = slices.DeleteFunc(s.ackSubjects, func(subject string) bool {
		consumer, exists := byName[consumerOf(subject)]
		return !exists || consumer.Config.AckPolicy == "none"
	})
	for name := range s.received {
		if _, exists := byName[name]; !exists {
			delete(s.received, name)
		}
	}
	waiting := map[string]int{}
	for _, open := range s.pulls {
		waiting[open.consumer]++
		consumer, exists := byName[open.consumer]
		limit := consumer.Config.MaxAckPending
		open.held = consumer.Paused || (limit > 0 && consumer.NumAckPending >= limit)
		if !exists || (!open.held && consumer.NumPending > 0) {
			busy = open.label + " is unanswered"
		}
	}
	for _, consumer := range consumers {
		if consumer.NumWaiting != waiting[consumer.Name] {
			busy = fmt.Sprintf("%s counts %d waiting pulls of %d", consumer.Name, consumer.NumWaiting, waiting[consumer.Name])
		}
		if consumer.Delivered.ConsumerSeq != s.received[consumer.Name] {
			busy = fmt.Sprintf("%s counts %d deliveries of %d", consumer.Name, consumer.Delivered.ConsumerSeq, s.received[consumer.Name])
		}
	}
	return busy
}
