package faults

import (
	"io"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"testing"

	. "buslane/interop/kafka/harness"
)

// balancer passes each connection to a random instance, or to another if that one is down.
type balancer struct {
	address string
	targets []string
	era     atomic.Int64
	dropped atomic.Int64
}

func startBalancer(t *testing.T, targets ...string) *balancer {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { listener.Close() })
	b := &balancer{address: listener.Addr().String(), targets: targets}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go b.relay(client)
		}
	}()
	return b
}

// dropAnswers makes each open connection lose its next answer, and close.
func (b *balancer) dropAnswers() {
	b.era.Add(1)
}

func (b *balancer) dial() (server net.Conn, err error) {
	first := rand.N(len(b.targets))
	for i := range b.targets {
		if server, err = net.Dial("tcp", b.targets[(first+i)%len(b.targets)]); err == nil {
			break
		}
	}
	return server, err
}

func (b *balancer) relay(client net.Conn) {
	defer client.Close()
	era := b.era.Load()
	server, err := b.dial()
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		io.Copy(server, client)
		server.Close()
	}()
	for buffer := make([]byte, 64<<10); ; {
		n, err := server.Read(buffer)
		if err != nil {
			return
		}
		if b.era.Load() != era {
			b.dropped.Add(1)
			return
		}
		if _, err := client.Write(buffer[:n]); err != nil {
			return
		}
	}
}
