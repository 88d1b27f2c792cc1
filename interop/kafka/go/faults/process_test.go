package faults

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	. "buslane/interop/kafka/harness"
)

// freePort is from below the range of outgoing connections, so it stays free across a restart.
func freePort(t *testing.T) string {
	t.Helper()
	for range 200 {
		port := strconv.Itoa(20_000 + rand.N(12_000))
		if listener, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil && !portsTaken[port] {
			portsTaken[port] = true
			Check(t, listener.Close())
			return port
		}
	}
	t.Fatal("no port is free")
	return ""
}

var portsTaken = map[string]bool{}

// process is a server that can be killed and started again.
type process struct {
	t         *testing.T
	arguments []string
	ready     string
	log       *os.File
	command   *exec.Cmd
}

// launch starts a server, whose output holds `ready` once it serves.
func launch(t *testing.T, ready string, arguments ...string) *process {
	t.Helper()
	p := &process{t: t, arguments: arguments, ready: ready, log: Must(os.Create(filepath.Join(t.TempDir(), "log")))(t)}
	t.Cleanup(func() {
		p.kill()
		if output := p.output(); t.Failed() {
			t.Logf("%v ended with:\n%s", arguments, output[max(0, len(output)-3000):])
		}
		p.log.Close()
	})
	p.start()
	return p
}

func (p *process) output() string {
	return string(Must(os.ReadFile(p.log.Name()))(p.t))
}

func (p *process) start() {
	p.t.Helper()
	earlier := len(p.output())
	command := exec.Command(p.arguments[0], p.arguments[1:]...)
	command.Stdout, command.Stderr = p.log, p.log
	Check(p.t, command.Start())
	p.command = command
	Await(p.t, p.ready, func() bool { return strings.Contains(p.output()[earlier:], p.ready) })
}

// kill sends SIGKILL, which must be what ends the process.
func (p *process) kill() {
	if p.command == nil {
		return
	}
	p.command.Process.Kill()
	if err := p.command.Wait(); fmt.Sprint(err) != "signal: killed" {
		p.t.Errorf("%s had ended by itself: %v", p.arguments[0], err)
	}
	p.command = nil
}

// deployment is the signing key that instances share.
type deployment string

func newDeployment(t *testing.T) deployment {
	return deployment(filepath.Join(t.TempDir(), "key.json"))
}

func (d deployment) login(t *testing.T, address string) Login {
	token := Must(exec.Command(os.Getenv("BUSLANE"), "token", "--org", "acme", "--signing-key", string(d)).Output())(t)
	return Login{Address: address, User: "tester", Password: strings.TrimSpace(string(token))}
}

func (d deployment) serve(t *testing.T, port string, flags ...string) *process {
	return launch(t, "ready api=", append([]string{
		os.Getenv("BUSLANE"), "serve", "--signing-key", string(d), "--data-dir", t.TempDir(),
		"--port", "0", "--ops-port", "0", "--bus-port", "0", "--kafka-port", port,
	}, flags...)...)
}
