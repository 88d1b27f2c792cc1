package specific

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	. "buslane/interop/kafka/harness"
)

// promptly is how long a refusal may take. It is below the 10 s that a login has anyway.
const promptly = 8 * time.Second

func buslane(t *testing.T, arguments ...string) string {
	t.Helper()
	command := exec.Command(os.Getenv("BUSLANE"), append(arguments, "--signing-key", os.Getenv("KAFKA_SIGNING_KEY"))...)
	command.Stderr = os.Stderr
	return strings.TrimSpace(string(Must(command.Output())(t)))
}

// token returns a login for the org. The flags are those of `buslane token`.
func token(t *testing.T, org string, flags ...string) Login {
	t.Helper()
	return Login{Address: Server.Address, User: "anyone", Password: buslane(t, append([]string{"token", "--org", org}, flags...)...)}
}

// api makes a request under /v1/queue/ that must succeed, and decodes the answer.
func api[T any](t *testing.T, method, path, body string) (answer T) {
	t.Helper()
	url := os.Getenv("BUSLANE_API_URL") + "/v1/queue/" + path
	request := Must(http.NewRequestWithContext(Context(t), method, url, strings.NewReader(body)))(t)
	request.Header.Set("Authorization", "Bearer "+Server.Password)
	request.Header.Set("Content-Type", "application/json")
	response := Must(http.DefaultClient.Do(request))(t)
	defer response.Body.Close()
	text := Must(io.ReadAll(response.Body))(t)
	True(t, response.StatusCode < 300, "%s %s: %s %s", method, path, response.Status, text)
	Check(t, json.Unmarshal(text, &answer))
	return answer
}
