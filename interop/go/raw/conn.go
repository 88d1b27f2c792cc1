// Package raw is a NATS client that hides nothing: it sends the bytes it is given and reports
// every frame as it arrived. Client libraries would refuse or repair what these tests send.
package raw

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"
)

// Patience bounds every wait. It is long because only a failing test waits it out.
const Patience = 30 * time.Second

// Frame is one protocol line from the server, with the message that follows it, if any.
type Frame struct {
	Line    string
	Subject string
	Sid     string
	Reply   string
	Header  string
	Payload string
}

// Status is the text after "NATS/1.0" in the header block, such as "404 No Messages".
func (f Frame) Status() string {
	line, _, _ := strings.Cut(f.Header, "\r\n")
	return strings.TrimSpace(strings.TrimPrefix(line, "NATS/1.0"))
}

// Conn is one connection. It is not safe for concurrent use.
type Conn struct {
	net.Conn
	// Info is the JSON of the server's greeting.
	Info    string
	reader  *bufio.Reader
	inbox   string
	lastSid int
	unread  map[string][]Frame
}

// Dial reads the server's greeting and sends nothing.
func Dial(url string) (*Conn, error) {
	socket, err := net.DialTimeout("tcp", strings.TrimPrefix(url, "nats://"), Patience)
	if err != nil {
		return nil, err
	}
	conn := &Conn{
		Conn:   socket,
		reader: bufio.NewReader(socket),
		inbox:  fmt.Sprintf("_INBOX.raw%d.", socket.LocalAddr().(*net.TCPAddr).Port),
		unread: map[string][]Frame{},
	}
	greeting, err := conn.ReadFrame()
	conn.Info = strings.TrimPrefix(greeting.Line, "INFO ")
	return conn, err
}

// Login returns a CONNECT line with these members, and with the token unless it is empty.
func Login(members, token string) string {
	if token != "" {
		members += fmt.Sprintf(`,"auth_token":%q`, token)
	}
	return "CONNECT {" + members + "}\r\n"
}

// Connect dials and completes the handshake of a modern client.
func Connect(url, token string) (*Conn, error) {
	conn, err := Dial(url)
	if err != nil {
		return nil, err
	}
	err = conn.Send(Login(`"verbose":false,"pedantic":false,"protocol":1,"headers":true,"no_responders":true`, token))
	if err != nil {
		return nil, err
	}
	return conn, conn.Flush()
}

// Send writes the text as it is.
func (c *Conn) Send(text string) error {
	if err := c.SetWriteDeadline(time.Now().Add(Patience)); err != nil {
		return err
	}
	_, err := io.WriteString(c.Conn, text)
	return err
}

// ReadFrame returns the next frame of any kind.
func (c *Conn) ReadFrame() (Frame, error) {
	if err := c.SetReadDeadline(time.Now().Add(Patience)); err != nil {
		return Frame{}, err
	}
	line, err := c.reader.ReadString('\n')
	if err != nil {
		return Frame{}, err
	}
	frame := Frame{Line: strings.TrimSuffix(line, "\r\n")}
	verb, _, _ := strings.Cut(line, " ")
	sizes := map[string]int{"MSG": 1, "HMSG": 2}[verb]
	if sizes == 0 {
		return frame, nil
	}
	fields := strings.Fields(line)
	if len(fields) < 3+sizes {
		return frame, fmt.Errorf("malformed line %q", line)
	}
	frame.Subject, frame.Sid = fields[1], fields[2]
	if len(fields) > 3+sizes {
		frame.Reply = fields[3]
	}
	headerSize := 0
	total, err := strconv.Atoi(fields[len(fields)-1])
	if err == nil && verb == "HMSG" {
		headerSize, err = strconv.Atoi(fields[len(fields)-2])
	}
	if err != nil || headerSize > total {
		return frame, fmt.Errorf("bad sizes in %q", line)
	}
	body := make([]byte, total+2)
	if _, err := io.ReadFull(c.reader, body); err != nil {
		return frame, err
	}
	if string(body[total:]) != "\r\n" {
		return frame, fmt.Errorf("the message after %q does not end in CRLF", line)
	}
	frame.Header, frame.Payload = string(body[:headerSize]), string(body[headerSize:total])
	return frame, nil
}

// Ask publishes with a new inbox as the reply subject, and returns that inbox's sid.
func (c *Conn) Ask(subject string, headers []string, payload string) (string, error) {
	c.lastSid++
	sid := strconv.Itoa(c.lastSid)
	inbox := c.inbox + sid
	publish := fmt.Sprintf("PUB %s %s %d\r\n", subject, inbox, len(payload))
	if len(headers) > 0 {
		block := "NATS/1.0\r\n" + strings.Join(headers, "\r\n") + "\r\n\r\n"
		publish = fmt.Sprintf("HPUB %s %s %d %d\r\n%s", subject, inbox, len(block), len(block)+len(payload), block)
	}
	return sid, c.Send(fmt.Sprintf("SUB %s %s\r\n%s%s\r\n", inbox, sid, publish, payload))
}

// Next waits for the next message of one subscription, keeping those of others for later.
func (c *Conn) Next(sid string) (Frame, error) {
	for len(c.unread[sid]) == 0 {
		if _, err := c.receive(); err != nil {
			return Frame{}, err
		}
	}
	frame := c.unread[sid][0]
	c.unread[sid] = c.unread[sid][1:]
	return frame, nil
}

// Take returns the messages of one subscription that have already been read off the socket.
func (c *Conn) Take(sid string) []Frame {
	frames := c.unread[sid]
	delete(c.unread, sid)
	return frames
}

// Unsubscribe ends a subscription.
func (c *Conn) Unsubscribe(sid string) error {
	delete(c.unread, sid)
	return c.Send("UNSUB " + sid + "\r\n")
}

// Request returns the first reply.
func (c *Conn) Request(subject string, headers []string, payload string) (Frame, error) {
	sid, err := c.Ask(subject, headers, payload)
	if err != nil {
		return Frame{}, err
	}
	reply, err := c.Next(sid)
	if err != nil {
		return reply, fmt.Errorf("no reply to %s: %w", subject, err)
	}
	return reply, c.Unsubscribe(sid)
}

// Flush waits until the server has handled everything sent so far.
func (c *Conn) Flush() error {
	if err := c.Send("PING\r\n"); err != nil {
		return err
	}
	for {
		if frame, err := c.receive(); err != nil || frame.Line == "PONG" {
			return err
		}
	}
}

func (c *Conn) receive() (Frame, error) {
	frame, err := c.ReadFrame()
	switch {
	case err != nil:
	case frame.Sid != "":
		c.unread[frame.Sid] = append(c.unread[frame.Sid], frame)
	case frame.Line == "PING":
		err = c.Send("PONG\r\n")
	case strings.HasPrefix(frame.Line, "-ERR"):
		err = fmt.Errorf("the server said %s", frame.Line)
	}
	return frame, err
}
