package main

import (
	"encoding/base64"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"
)

// The two base64 alphabets spell this differently at every alignment.
const secret = "hidden???org~~~"

func finds(text string, readSize int) bool {
	scanner := newScanner(secret)
	for read := range slices.Chunk([]byte(text), readSize) {
		if scanner.scan(read) != nil {
			return true
		}
	}
	return false
}

func TestTheScannerFindsEverySpellingHoweverItIsSplit(t *testing.T) {
	for name, encode := range map[string]func([]byte) string{
		"plain":      func(text []byte) string { return string(text) },
		"base64":     base64.StdEncoding.EncodeToString,
		"URL base64": base64.URLEncoding.EncodeToString,
	} {
		for before := range 3 {
			for _, after := range []string{"", "\xff", ".orders"} {
				around := func(word string) string {
					return encode([]byte(strings.Repeat("\xff", 900+before) + word + after))
				}
				for _, readSize := range []int{1, 7, 4096} {
					if !finds(around(secret), readSize) {
						t.Errorf("missed in %s at offset %d, before %q, in reads of %d", name, before, after, readSize)
					}
					if finds(around(strings.Replace(secret, "org", "orb", 1)), readSize) {
						t.Errorf("took another word for it in %s at offset %d", name, before)
					}
				}
			}
		}
	}
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

// greeter returns the address of a server that says its text to one client and hangs up.
func greeter(t *testing.T, text string) string {
	listener := listen(t)
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.WriteString(conn, text)
			conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestTheRelayTakesTurnsAndStopsALeak(t *testing.T) {
	findings, listener := make(chan string, 3), listen(t)
	r := relay{
		secret:    secret,
		upstreams: []string{greeter(t, "first"), greeter(t, "t-"+secret+"-orders"), greeter(t, "third")},
		report:    func(finding []byte) { findings <- string(finding) },
	}
	go func() { _ = r.serve(listener) }()
	for _, want := range []string{"first", "", "third"} {
		conn, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
		if got, err := io.ReadAll(conn); err != nil || string(got) != want {
			t.Fatalf("got %q and %v, want %q", got, err, want)
		}
	}
	if len(findings) != 1 || <-findings != "t-"+secret+"-orders" {
		t.Fatal("the leak was not reported exactly once")
	}
}
