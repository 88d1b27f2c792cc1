// Relay stands between NATS clients and the tenant port, and reads all that the clients are sent.
//
//	relay SECRET UPSTREAMS...
//
// Each UPSTREAMS is a list of host:port, separated by commas, and gets a loopback listener that
// hands its connections to them in turn. The first line of output is "ready" and the listeners'
// addresses. If a server sends SECRET, plainly or in base64, the relay prints "leak found", shows the
// bytes on stderr, and cuts that connection, so that the test at fault fails too.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"strings"
)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: relay SECRET UPSTREAMS...")
	}
	var addresses []string
	for _, upstreams := range os.Args[2:] {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			log.Fatal(err)
		}
		addresses = append(addresses, listener.Addr().String())
		r := relay{secret: os.Args[1], upstreams: strings.Split(upstreams, ","), report: func(finding []byte) {
			fmt.Println("leak found")
			log.Printf("a client was to be sent %q", finding)
		}}
		go func() { log.Fatal(r.serve(listener)) }()
	}
	fmt.Println("ready", strings.Join(addresses, " "))
	select {}
}

type relay struct {
	secret    string
	upstreams []string
	report    func(finding []byte)
}

func (r relay) serve(listener net.Listener) error {
	for turn := 0; ; turn++ {
		client, err := listener.Accept()
		if err != nil {
			return err
		}
		go r.carry(client, r.upstreams[turn%len(r.upstreams)])
	}
}

// carry passes on each side's end after its last byte, so a closing -ERR is never lost to a reset.
func (r relay) carry(client net.Conn, upstream string) {
	defer client.Close()
	server, err := net.Dial("tcp", upstream)
	if err != nil {
		log.Print(err)
		return
	}
	clientEnded := make(chan struct{})
	go func() {
		defer close(clientEnded)
		_, _ = io.Copy(server, client)
		_ = server.(*net.TCPConn).CloseWrite()
		_, _ = io.Copy(io.Discard, client)
	}()
	r.deliver(client, server)
	server.Close()
	_ = client.(*net.TCPConn).CloseWrite()
	<-clientEnded
}

func (r relay) deliver(client io.Writer, server io.Reader) {
	scanner, buffer := newScanner(r.secret), make([]byte, 64<<10)
	for {
		count, readErr := server.Read(buffer)
		if finding := scanner.scan(buffer[:count]); finding != nil {
			r.report(finding)
			return
		}
		if _, err := client.Write(buffer[:count]); err != nil || readErr != nil {
			return
		}
	}
}
