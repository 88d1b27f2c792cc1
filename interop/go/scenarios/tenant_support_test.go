//go:build tenant

package scenarios

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A grant is a request to /v1/token. What it leaves out is as in the org's full token.
type grant struct {
	Scopes []string `json:"scopes,omitempty"`
	Prefix string   `json:"prefix,omitempty"`
	TTL    string   `json:"ttl,omitempty"`
}

func (c *client) mint(wanted grant) string {
	c.Helper()
	body := bytes.NewReader(must(json.Marshal(wanted))(c))
	request := must(http.NewRequestWithContext(c.Context(), "POST", os.Getenv("TENANT_API_URL")+"/v1/token", body))(c)
	request.Header.Set("Authorization", "Bearer "+token)
	response := must(http.DefaultClient.Do(request))(c)
	defer response.Body.Close()
	answer := must(io.ReadAll(response.Body))(c)
	minted, found := parse(c, answer)["token"].(string)
	if !found {
		c.Fatalf("no token in %s", answer)
	}
	return minted
}

func (c *client) revoke(token string) {
	c.Helper()
	command := exec.CommandContext(c.Context(), os.Getenv("BUSLANE"), "token", "revoke", "--config", os.Getenv("TENANT_CONFIG"), token)
	if output, err := command.CombinedOutput(); err != nil {
		c.Fatalf("%v: %s", err, output)
	}
}

// using returns this test's client on another connection.
func (c *client) using(nc *nats.Conn) *client {
	return &client{T: c.T, name: c.name, nc: nc, js: must(jetstream.New(nc, jetstream.WithDefaultTimeout(patience)))(c)}
}

// narrowedTo returns this test's client with a narrower token.
func (c *client) narrowedTo(wanted grant, options ...nats.Option) *client {
	c.Helper()
	return c.using(c.dialAt(serverURL, append(options, nats.Token(c.mint(wanted)), nats.NoReconnect())...))
}

// forbidden is the code of an API call or a stored publish that the token does not allow.
const forbidden jetstream.ErrorCode = 10003
