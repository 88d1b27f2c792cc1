package scenarios

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
)

// command prepares `nats ARGUMENTS`, with "@" standing for the test's name. It has a home of its
// own, so the user's saved contexts cannot point it at another server.
func (c *client) command(arguments string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(c.Context(), 3*patience)
	c.Cleanup(cancel)
	words := strings.Fields(strings.ReplaceAll(arguments, "@", c.name))
	command := exec.CommandContext(ctx, os.Getenv("NATS_CLI"), words...)
	command.Dir = c.TempDir()
	command.Env = []string{"HOME=" + command.Dir, "NATS_URL=" + serverURL, "NATS_TIMEOUT=" + patience.String()}
	if onTenantPort {
		command.Env = append(command.Env, "NATS_TOKEN="+token)
	}
	return command
}

// cli runs a command, which must succeed and print each of the wanted texts.
func (c *client) cli(arguments string, wanted ...string) {
	c.Helper()
	output, err := c.command(arguments).CombinedOutput()
	if err != nil {
		c.Fatalf("nats %s: %v\n%s", arguments, err, output)
	}
	for _, want := range wanted {
		if !strings.Contains(strings.Join(strings.Fields(string(output)), " "), strings.ReplaceAll(want, "@", c.name)) {
			c.Fatalf("nats %s did not print %q:\n%s", arguments, want, output)
		}
	}
}

// whileRunning repeats an action until a command that waits for it ends, and returns its output.
func (c *client) whileRunning(arguments string, action func()) string {
	c.Helper()
	var output []byte
	ended := make(chan error, 1)
	command := c.command(arguments)
	go func() {
		var err error
		output, err = command.CombinedOutput()
		ended <- err
	}()
	until(c, "nats "+arguments+" ends", func() bool {
		action()
		return len(ended) > 0
	})
	if err := <-ended; err != nil {
		c.Fatalf("nats %s: %v\n%s", arguments, err, output)
	}
	return string(output)
}

func TestCLICore(t *testing.T) {
	c := connect(t)
	subscription := c.listen(c.subject("out"))
	c.cli("pub @.out hello --header Kind:greeting")
	message := c.hear(subscription)
	equal(t, string(message.Data)+" "+message.Header.Get("Kind"), "hello greeting")

	heard := c.whileRunning("sub @.in --count 1 --raw", func() { ok(t, c.nc.Publish(c.subject("in"), []byte("heard"))) })
	equal(t, strings.TrimSpace(heard), "heard")

	must(c.nc.Subscribe(c.subject("ask"), func(request *nats.Msg) { _ = request.Respond([]byte("answered")) }))(t)
	ok(t, c.nc.Flush())
	c.cli("request @.ask question", "answered")
	c.cli("rtt 1", "127.0.0.1")
	c.cli("account info", "Maximum Payload: 8.0 MiB", "Streams:")
}

func TestCLIStreamsAndConsumers(t *testing.T) {
	c := connect(t)
	c.cli("stream add @ --subjects @.> --defaults", "Subjects: @.>")
	c.cli("pub @.x body-{{Count}} --count 3 --jetstream", "Sequence: 3")
	c.cli("stream edit @ --max-msgs 10 --force", "Maximum Messages: 10")
	c.cli("stream info @", "Messages: 3")
	c.cli("stream ls --subject @.x", "@")
	c.cli("stream report --subject @.x", "@")
	c.cli("stream subjects @", "@.x")
	c.cli("stream get @ 2", "body-2")
	c.cli("sub --stream @ --all --count 3 --raw", "body-1 body-2 body-3")

	c.cli("consumer add @ worker --pull --defaults", "Unprocessed Messages: 3")
	c.cli("consumer next @ worker --count 2 --raw", "body-1 body-2")
	c.cli("consumer edit @ worker --max-deliver 4 --force", "Maximum Deliveries: 4")
	c.cli("consumer info @ worker", "Unprocessed Messages: 1")
	c.cli("consumer pause @ worker 1h --force", "Paused")
	c.cli("consumer resume @ worker --force", "resumed")
	c.cli("consumer ls @", "worker")
	c.cli("consumer report @", "worker")
	c.cli("consumer rm @ worker --force")

	c.cli("stream rmm @ 2 --force")
	c.cli("stream purge @ --force", "Messages: 0")
	c.cli("stream rm @ --force")
	equal(t, c.command("stream info @").Run() != nil, true)
}

func TestCLIKeyValue(t *testing.T) {
	c := connect(t)
	c.cli("kv add @ --history 5", "History Kept: 5")
	c.cli("kv create @ colour red")
	c.cli("kv update @ colour green 1")
	equal(t, c.command("kv update @ colour stale 1").Run() != nil, true)
	c.cli("kv put @ size large")
	c.cli("kv get @ colour --raw", "green")
	c.cli("kv history @ colour", "red", "green")
	c.cli("kv ls @", "colour", "size")
	c.cli("kv del @ size --force")
	c.cli("kv compact @ --force")
	c.cli("kv info @", "Bucket Name: @")
	c.cli("kv del @ --force")
}

func TestCLIObjects(t *testing.T) {
	c := connect(t)
	original, copied, content := filepath.Join(t.TempDir(), "in"), filepath.Join(t.TempDir(), "out"), noise(3<<20)
	ok(t, os.WriteFile(original, content, 0o600))
	c.cli("object add @")
	c.cli("object put @ "+original+" --name blob --no-progress", "Chunks: 24")
	c.cli("object ls @", "blob")
	c.cli("object get @ blob --no-progress --output " + copied)
	equal(t, bytes.Equal(must(os.ReadFile(copied))(t), content), true)
	c.cli("object del @ blob --force")
	c.cli("object seal @ --force", "Sealed: true")
}

func TestCLIBench(t *testing.T) {
	c := connect(t)
	const size = " --msgs 500 --no-progress"
	c.whileRunning("bench sub @.core"+size, func() { c.cli("bench pub @.core"+size, "msgs/sec") })
	// The benchmark's own --create always asks for atomic and fast batches, which buslane refuses.
	c.cli("stream add @ --subjects @.js --defaults")
	c.cli("bench js pub async @.js --stream @"+size, "msgs/sec")
	c.cli("bench js pub sync @.js --stream @"+size, "msgs/sec")
	for _, reader := range []string{"ordered", "consume", "fetch", "get sync"} {
		c.cli("bench js "+reader+" --stream @"+size, "msgs/sec")
	}
	c.cli("kv add @")
	c.cli("bench kv put --bucket @"+size, "msgs/sec")
	c.cli("bench kv get --bucket @"+size, "msgs/sec")
}
