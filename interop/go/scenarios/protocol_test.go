package scenarios

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"buslane/interop/raw"
)

var plainConnect = raw.Login(`"verbose":false,"pedantic":false,"headers":true,"no_responders":true`, token)

func (c *client) dialRaw() *raw.Conn {
	conn := must(raw.Dial(serverURL))(c)
	c.Cleanup(func() { conn.Close() })
	return conn
}

func (c *client) publisher(conn *raw.Conn) func(subject string) {
	return func(subject string) { ok(c, conn.Send("PUB "+subject+" 0\r\n\r\n")) }
}

// awaitRouteToRaw is awaitRoute for a raw receiver that has logged in.
func (c *client) awaitRouteToRaw(publish func(subject string), receiver *raw.Conn) {
	c.Helper()
	if !onCluster {
		return
	}
	ok(c, receiver.Send("SUB "+c.subject("route")+" route\r\n"))
	until(c, "a message crosses the cluster", func() bool {
		publish(c.subject("route"))
		ok(c, receiver.Flush())
		return len(receiver.Take("route")) > 0
	})
}

// transcript reads up to the next PONG, or else to the end of the connection.
func (c *client) transcript(conn *raw.Conn) (lines []string) {
	for {
		frame, err := conn.ReadFrame()
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			c.Fatalf("the server neither answered nor hung up after %q", lines)
		case err != nil:
			return append(lines, "closed")
		case frame.Line == "PONG":
			return lines
		case frame.Line != "PING" && !strings.HasPrefix(frame.Line, "INFO "):
			lines = append(lines, strings.ReplaceAll(frame.Line, c.name, "@"))
		}
	}
}

// undisturbed fails the test unless its ordinary connection still works.
func (c *client) undisturbed() {
	c.Helper()
	subscription := c.listen(c.subject("bystander"))
	ok(c, c.nc.Publish(subscription.Subject, []byte("still here")))
	equal(c, string(c.hear(subscription).Data), "still here")
}

// In these exchanges "@" stands for the test's own subject, and "|" for CRLF.
func TestProtocolExchanges(t *testing.T) {
	const unknown = "-ERR 'Unknown Protocol Operation'"
	const tooLarge = "-ERR 'Maximum Payload Violation'"
	badSubscriptions := differs(oneRefusalText, "-ERR 'Invalid Subject'|-ERR 'Invalid Subject'",
		`-ERR 'Permissions Violation for Subscription to "@..x"'|-ERR 'Permissions Violation for Subscription to "@.>.x"'`)
	wildcardPublish := differs(oneRefusalText, "-ERR 'Invalid Publish Subject'", `-ERR 'Permissions Violation for Publish to "@.*"'`)
	for name, exchange := range map[string]struct{ connect, send, want string }{
		"any case and spacing":     {"", "sub\t@   7|pUb  @\t2|hi|", "MSG @ 7 2"},
		"a sid is any word":        {"", "SUB @ left-1|PUB @ back 0||", "MSG @ left-1 back 0"},
		"a repeated sid is one":    {"", "SUB @ 1|SUB @ 1|PUB @ 0||", "MSG @ 1 0"},
		"unsubscribe":              {"", "SUB @ 1|UNSUB 1|UNSUB 99|PUB @ 0||", ""},
		"a limit counts from SUB":  {"", "SUB @ 1|PUB @ 1|a|UNSUB 1 2|PUB @ 2|bb|PUB @ 3|ccc|", "MSG @ 1 1|MSG @ 1 2"},
		"a limit already met":      {"", "SUB @ 1|PUB @ 1|a|UNSUB 1 1|PUB @ 2|bb|", "MSG @ 1 1"},
		"headers":                  {"", "SUB @ 1|HPUB @ 18 20|NATS/1.0|A: b||hi|", "HMSG @ 1 18 20"},
		"no responders":            {"", "SUB @ 1|PUB nobody @ 0||", "HMSG @ 1 38 38"},
		"a bad subscription":       {"", "SUB @..x 1|SUB @.>.x 2|", badSubscriptions},
		"verbose":                  {`"verbose":true`, "SUB @ 1|UNSUB 1|PUB @ 0||", "+OK|+OK|+OK|+OK"},
		"no echo":                  {`"verbose":false,"echo":false`, "SUB @ 1|PUB @ 0||", ""},
		"no responders not wanted": {`"verbose":false`, "SUB @ 1|PUB nobody @ 0||", ""},
		"nulls and unknown keys":   {`"verbose":false,"name":null,"later":[1]`, "", ""},
		"a pedantic wildcard":      {`"verbose":false,"pedantic":true`, "PUB @.* 0||", wildcardPublish},
		"an unknown verb":          {"", "SHOUT @|", unknown + "|closed"},
		"an HTTP request":          {"", "GET / HTTP/1.1|Host: localhost||", unknown + "|closed"},
		"a payload over its size":  {"", "PUB @ 2|three|", unknown + "|closed"},
		"a payload over the limit": {"", "PUB @ 8388609|", tooLarge + "|closed"},
		"headers over the limit":   {"", "HPUB @ 12 8388609|", tooLarge + "|closed"},
		"a long control line":      {"", "SUB " + strings.Repeat("x", 5000) + " 1|", "-ERR 'maximum control line exceeded'|closed"},
	} {
		t.Run(name, func(t *testing.T) {
			c := connect(t)
			conn, handshake := c.dialRaw(), plainConnect
			if exchange.connect != "" {
				handshake = raw.Login(exchange.connect, token)
			}
			ok(t, conn.Send(handshake+strings.NewReplacer("@", c.name, "|", "\r\n").Replace(exchange.send+"PING|")))
			equal(t, strings.Join(c.transcript(conn), "|"), exchange.want)
			c.undisturbed()
		})
	}
}

func TestProtocolMalformedLinesEndOnlyTheirOwnConnection(t *testing.T) {
	c := connect(t)
	watcher := c.listen(c.name)
	for _, line := range []string{
		"PUB @", "PUB @ -1", "PUB @ ten", "PUB @ a b 1", "PUB @ 99999999999999999999999",
		"HPUB @ 1", "HPUB @ 20 10", "HPUB @ -1 5", "SUB @", "SUB @ a b c", "UNSUB 1 2 3",
		"CONNECT {", "CONNECT []", "\x00\xff\xfe",
	} {
		conn := c.dialRaw()
		ok(t, conn.Send(plainConnect+strings.ReplaceAll(line, "@", c.name)+"\r\nPING\r\n"))
		if lines := c.transcript(conn); len(lines) == 0 || lines[len(lines)-1] != "closed" {
			t.Errorf("%q was answered with %q", line, lines)
		}
	}
	c.undisturbed()
	equal(t, queued(t, watcher), 0)
}

func TestProtocolSurvivesMangledAndCutTraffic(t *testing.T) {
	c := connect(t)
	random := rand.New(rand.NewPCG(1, 0))
	valid := plainConnect + strings.NewReplacer("@", c.subject("noise"), "|", "\r\n").
		Replace("SUB @ q 1|PUB @ @ 5|hello|HPUB @ 18 20|NATS/1.0|A: b||hi|UNSUB 1 5|PING|")
	for range 300 {
		mangled := []byte(valid[:1+random.IntN(len(valid))])
		for range random.IntN(4) {
			mangled[random.IntN(len(mangled))] = byte(random.IntN(256))
		}
		conn := c.dialRaw()
		ok(t, conn.Send(string(mangled)))
		conn.Close()
	}
	c.undisturbed()
}

func TestProtocolReadsAFrameSentByteByByte(t *testing.T) {
	c := connect(t)
	subscription, conn := c.listen(c.name), c.dialRaw()
	trickle := func(text string) {
		for _, character := range text {
			ok(t, conn.Send(string(character)))
		}
	}
	trickle(plainConnect)
	c.awaitRouteToRaw(func(subject string) { ok(t, c.nc.Publish(subject, nil)) }, conn)
	trickle("HPUB " + c.name + " 18 20\r\nNATS/1.0\r\nA: b\r\n\r\nhi\r\n")
	message := c.hear(subscription)
	equal(t, message.Header.Get("A")+string(message.Data), "bhi")
}

func TestProtocolStripsHeadersForAnOldClient(t *testing.T) {
	c := connect(t)
	old, modern := c.dialRaw(), c.dialRaw()
	ok(t, old.Send(raw.Login(`"verbose":false`, token)+"SUB "+c.name+" 1\r\n"))
	ok(t, modern.Send(plainConnect))
	ok(t, old.Flush())
	c.awaitRouteToRaw(c.publisher(old), modern)
	ok(t, modern.Send("HPUB "+c.name+" 18 20\r\nNATS/1.0\r\nA: b\r\n\r\nhi\r\n"))
	equal(t, must(old.Next("1"))(t).Line, "MSG "+c.name+" 1 2")
}

func TestProtocolCutsOffAReaderThatStops(t *testing.T) {
	c := connect(t)
	const count, size = 128, 1 << 20
	stalled := c.dialRaw()
	ok(t, stalled.Send(fmt.Sprintf("%sSUB %s 1\r\n", plainConnect, c.name)))
	ok(t, stalled.Flush())
	c.awaitRoute(c.publisher(stalled), c.nc)
	healthy := c.listen(c.name)
	for range count {
		ok(t, c.nc.Publish(c.name, make([]byte, size)))
		equal(t, len(c.hear(healthy).Data), size)
	}
	ok(t, healthy.Unsubscribe())
	until(t, "the stalled subscription is gone", func() bool {
		probe := c.dialRaw()
		ok(t, probe.Send(fmt.Sprintf("%sSUB %s 1\r\nPUB %s %[2]s 0\r\n\r\nPING\r\n", plainConnect, c.subject("probe"), c.name)))
		defer probe.Close()
		return len(c.transcript(probe)) == 1
	})
	ok(t, stalled.SetReadDeadline(time.Now().Add(patience)))
	read, err := io.Copy(io.Discard, stalled.Conn)
	equal(t, errors.Is(err, os.ErrDeadlineExceeded), false)
	equal(t, read < count*size, true)
}
