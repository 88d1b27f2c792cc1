package faults

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "buslane/interop/kafka/harness"
)

// cluster is three nats-server nodes that keep their ports across restarts.
type cluster struct {
	t        *testing.T
	nodes    map[string]*process
	urls     []string
	monitors []string
}

func startCluster(t *testing.T) *cluster {
	c := &cluster{t: t, nodes: map[string]*process{}}
	routes := []string{"127.0.0.1:" + freePort(t), "127.0.0.1:" + freePort(t), "127.0.0.1:" + freePort(t)}
	for i, route := range routes {
		name, directory := fmt.Sprint("node", i), t.TempDir()
		listen, monitor := "127.0.0.1:"+freePort(t), "127.0.0.1:"+freePort(t)
		config := filepath.Join(directory, "config")
		Check(t, os.WriteFile(config, fmt.Appendf(nil, `
			server_name: %s, listen: %q, http: %q, max_payload: 8MB
			jetstream { store_dir: %q }
			cluster { name: faults, listen: %q, routes: ["nats://%s"] }
		`, name, listen, monitor, directory, route, strings.Join(routes, `", "nats://`)), 0o600))
		c.nodes[name] = launch(t, "Server is ready", os.Getenv("NATS_SERVER"), "--config", config)
		c.urls, c.monitors = append(c.urls, "nats://"+listen), append(c.monitors, "http://"+monitor)
	}
	c.awaitHealth()
	return c
}

// get decodes a monitoring page, and says whether it was a 200.
func get(url string, into any) bool {
	response, err := (&http.Client{Timeout: Patience}).Get(url)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK && json.NewDecoder(response.Body).Decode(into) == nil
}

// awaitHealth waits for every node to have caught up.
func (c *cluster) awaitHealth() {
	for _, monitor := range c.monitors {
		Await(c.t, "a healthy node", func() bool { return get(monitor+"/healthz", new(any)) })
	}
}

// leader returns the node that leads the stream with the most messages, which is the topic's.
func (c *cluster) leader() (node *process) {
	Await(c.t, "the stream's leader", func() bool {
		var report struct {
			Accounts []struct {
				Streams []struct {
					Cluster struct{ Leader string }
					State   struct{ Messages int }
				} `json:"stream_detail"`
			} `json:"account_details"`
		}
		get(c.monitors[0]+"/jsz?streams=true", &report)
		most := 0
		for _, account := range report.Accounts {
			for _, stream := range account.Streams {
				if stream.State.Messages > most {
					most, node = stream.State.Messages, c.nodes[stream.Cluster.Leader]
				}
			}
		}
		return node != nil
	})
	return node
}
