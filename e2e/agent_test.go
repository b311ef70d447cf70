package e2e

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
)

func TestHealthProbesNeitherKeepAwakeNorWake(t *testing.T) {
	t.Parallel()
	r := newTravelRig(t, stack.Shared(t))
	id := r.stack.Sandbox(t, "--pause-after-idle", "5s", "--wake-on-request", "--public-ports").ID
	token := r.token(id)
	probe := func(port string) int {
		status, _ := r.call("GET /health", "", "E2b-Sandbox-Id", id, "E2b-Sandbox-Port", port, "X-Access-Token", token)
		return status
	}
	stack.Eventually(t, "a probe to be answered", func() error {
		r.knock(id, token) // it may have paused already
		if status := probe("49983"); status != http.StatusNoContent {
			return fmt.Errorf("status %d", status)
		}
		return nil
	})
	stack.Eventually(t, "the sandbox to pause while it is probed", func() error {
		if status := probe("49983"); status != http.StatusBadGateway {
			return fmt.Errorf("status %d", status)
		}
		return nil
	})
	r.awaitPause(id, "idle")
	for _, port := range []string{"49983", "49999"} {
		if status := probe(port); status != http.StatusBadGateway || r.get(id).State != model.StatePaused {
			t.Errorf("a probe of port %s gives %d, and leaves it %s", port, status, r.get(id).State)
		}
	}
}

func TestAgentUnderStalls(t *testing.T) {
	t.Parallel()
	r := newTravelRig(t, stack.Shared(t))
	box := r.stack.Sandbox(t)

	// The guest's root is an overlay, on a kernel of its own.
	t.Run("an upload that stalls is unseen", func(t *testing.T) {
		put := func(content io.Reader) error {
			request, err := http.NewRequestWithContext(r.ctx(), http.MethodPut, r.stack.Addr+"/v1/sandboxes/"+box.ID+"/files?path=/tmp/dir/file", content)
			if err != nil {
				return err
			}
			request.Header.Set("Authorization", "Bearer "+r.stack.Key)
			reply, err := http.DefaultClient.Do(request)
			if err != nil {
				return err
			}
			if reply.Body.Close(); reply.StatusCode != http.StatusNoContent {
				return fmt.Errorf("status %d", reply.StatusCode)
			}
			return nil
		}
		awaitStaged := func(want string) {
			stack.Eventually(t, want+" unnamed files in the agent", func() error {
				if got := box.Sh(t, `sudo ls -l /proc/1/fd | grep -c /tmp/dir/ || true`); got != want {
					return fmt.Errorf("it has %s", got)
				}
				return nil
			})
		}
		box.Sh(t, "mkdir /tmp/dir")
		body, sender := io.Pipe()
		defer sender.Close()
		go func() { _ = put(body) }() // it is made to fail
		_, err := sender.Write(make([]byte, 1<<20))
		r.check(err)
		awaitStaged("1")
		if got := box.Sh(t, "ls -A /tmp/dir"); got != "" {
			t.Errorf("during the upload the directory has %q", got)
		}
		r.check(put(strings.NewReader("first")))
		r.check(put(strings.NewReader("retry")))
		sender.CloseWithError(io.ErrUnexpectedEOF)
		awaitStaged("0")
		if got := box.Sh(t, "cd /tmp/dir; ls -A; stat -c '%U %a %h' file; cat file"); got != "file\nuser 644 1\nretry" {
			t.Errorf("afterwards it has %q", got)
		}
	})

	t.Run("the time limit holds on a VM that hangs", func(t *testing.T) {
		vmm, err := strconv.Atoi(filepath.Base(vmmProcessOf(t, box.ID)))
		r.check(err)
		process, err := r.api.Start(r.ctx(), box.ID, model.CommandRequest{Command: []string{"sleep", "600"}, TimeoutSeconds: 10})
		r.check(err)
		r.check(syscall.Kill(vmm, syscall.SIGSTOP))
		defer syscall.Kill(vmm, syscall.SIGCONT) //nolint:errcheck // only tidying
		if result := r.stack.Run(t, "yurt", "exec", "--time-limit", "1s", box.ID, "--", "true"); result.Code != 124 {
			t.Errorf("a command for a VM that hung before: %+v", result)
		}
		_, err = process.Wait(io.Discard, io.Discard)
		r.wantError(err, model.CodeCommandOverdue, "time limit")
	})
}
