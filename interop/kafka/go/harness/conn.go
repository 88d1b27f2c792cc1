package harness

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Conn sends requests exactly as they are given, and never retries.
type Conn struct {
	net.Conn
	t              testing.TB
	sent, received int32
}

// Dial connects without logging in.
func (l Login) Dial(t testing.TB) *Conn {
	t.Helper()
	True(t, l.Address != "", "no server is named; run scripts/kafka")
	socket := Must(net.Dial("tcp", l.Address))(t)
	t.Cleanup(func() { socket.Close() })
	return &Conn{Conn: socket, t: t}
}

// Connect connects and logs in.
func (l Login) Connect(t testing.TB) *Conn {
	t.Helper()
	conn := l.Dial(t)
	Code(t, "login", conn.Authenticate("PLAIN", l.Plain()).ErrorCode, nil)
	return conn
}

// Plain is the login as a SASL PLAIN message.
func (l Login) Plain() []byte {
	return []byte("\x00" + l.User + "\x00" + l.Password)
}

// Authenticate makes a handshake, which must succeed, and presents the credential.
func (c *Conn) Authenticate(mechanism string, credential []byte) *kmsg.SASLAuthenticateResponse {
	c.t.Helper()
	Code(c.t, "handshake", Ask(c, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism}).ErrorCode, nil)
	return Ask(c, &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: credential})
}

// Request is a request whose answer has the type R.
type Request[R kmsg.Response] interface {
	kmsg.Request
	RequestWith(context.Context, kmsg.Requestor) (R, error)
}

// Ask sends a request and returns its answer.
func Ask[R kmsg.Response](c *Conn, request Request[R]) R {
	c.t.Helper()
	c.Send(request)
	return Receive(c, request)
}

// Encode returns a request's frame without the length, and counts it as sent.
func (c *Conn) Encode(request kmsg.Request) []byte {
	c.sent++
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("raw")).AppendRequest(nil, request, c.sent)[4:]
}

// Send does not wait for the answer.
func (c *Conn) Send(request kmsg.Request) {
	c.t.Helper()
	c.WriteFrame(c.Encode(request))
}

// ExpectNoAnswer passes over the correlation id of the oldest unanswered request.
func (c *Conn) ExpectNoAnswer() {
	c.received++
}

// Receive reads the answer to the oldest unanswered request. It must have no byte to spare.
func Receive[R kmsg.Response](c *Conn, request Request[R]) R {
	c.t.Helper()
	frame, response := c.ReadFrame(), request.ResponseKind()
	c.received++
	Equal(c.t, "correlation id", int32(binary.BigEndian.Uint32(frame)), c.received)
	body := frame[4:]
	if response.IsFlexible() && request.Key() != kmsg.ApiVersions.Int16() {
		Equal(c.t, "tagged fields in the header", body[0], 0)
		body = body[1:]
	}
	Check(c.t, response.ReadFrom(body))
	Equal(c.t, "length of the answer to "+kmsg.NameForKey(request.Key()), len(body), len(response.AppendTo(nil)))
	return response.(R)
}

// WriteFrame sends the bytes after their length.
func (c *Conn) WriteFrame(frame []byte) {
	c.t.Helper()
	Check(c.t, c.SetWriteDeadline(time.Now().Add(Patience)))
	Must(c.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)))(c.t)
}

// ReadFrame returns the next frame without its length.
func (c *Conn) ReadFrame() []byte {
	c.t.Helper()
	Check(c.t, c.SetReadDeadline(time.Now().Add(Patience)))
	var length uint32
	Check(c.t, binary.Read(c, binary.BigEndian, &length))
	frame := make([]byte, length)
	Must(io.ReadFull(c, frame))(c.t)
	return frame
}

// ExpectClosed checks that the server closes the connection in that time, and sends nothing more.
func (c *Conn) ExpectClosed(within time.Duration) {
	c.t.Helper()
	Check(c.t, c.SetReadDeadline(time.Now().Add(within)))
	rest := make([]byte, 256)
	n, err := c.Read(rest)
	True(c.t, errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET),
		"the connection is not closed: read %x, %v", rest[:n], err)
}
