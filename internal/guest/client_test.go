package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// hostile returns a client of a guest that answers every call with reply.
func hostile(t *testing.T, reply http.HandlerFunc) *Client {
	server := httptest.NewServer(reply)
	client := NewClient(func(ctx context.Context, _ int) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
	})
	t.Cleanup(server.Close)
	t.Cleanup(client.Close)
	return client
}

func endless(status int, text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		for err := error(nil); err == nil; {
			_, err = io.WriteString(w, text)
		}
	}
}

func TestRepliesAreBounded(t *testing.T) {
	for name, reply := range map[string]http.HandlerFunc{
		"endless body":  endless(http.StatusOK, "["),
		"endless error": endless(http.StatusInternalServerError, "\x1b[2J\nforged log line"),
		"huge header": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Padding", strings.Repeat("x", 1<<20))
		},
		"redirect": func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/elsewhere" {
				t.Error("the client followed a redirect")
			}
			http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		},
	} {
		t.Run(name, func(t *testing.T) {
			client := hostile(t, reply)
			_, metricsErr := client.Metrics(t.Context())
			_, readErr := client.ReadTask(t.Context(), 0, 0)
			_, dialErr := client.Dial(t.Context(), 80)
			for call, err := range map[string]error{
				"Ping": client.Ping(t.Context()), "Warm": client.Warm(t.Context()), "Metrics": metricsErr, "ReadTask": readErr, "Dial": dialErr,
			} {
				if err == nil || len(err.Error()) > 2*maxErrorText || strings.ContainsAny(err.Error(), "\x1b\n") {
					t.Errorf("%s gave %.100q", call, err)
				}
			}
		})
	}
}

func TestTaskOutputMustMatchItsHeader(t *testing.T) {
	for _, body := range []string{
		`{"stdout_len":-1,"stderr_len":2}` + "\nx",
		`{"stdout_len":1099511627776}` + "\n",
		`{"stdout_len":5}` + "\nfour",
		`{"stdout_len":0}`,
	} {
		if output, err := decodeOutput(strings.NewReader(body)); err == nil {
			t.Errorf("%q gave %+v", body, output)
		}
	}
}

func TestAnotherVersionIsRefused(t *testing.T) {
	client := hostile(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"version":2}`) })
	if err := client.Ping(t.Context()); err == nil || !strings.Contains(err.Error(), "protocol 2") {
		t.Errorf("got %v", err)
	}
}

func TestDialEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	client := hostile(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		cancel()
		<-r.Context().Done()
	})
	if _, err := client.Dial(ctx, 80); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestDialKeepsBytesThatCameWithTheReply(t *testing.T) {
	client := hostile(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\n\r\nSSH-2.0")
		}
	})
	conn, err := client.Dial(t.Context(), 22)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if got, err := io.ReadAll(conn); string(got) != "SSH-2.0" {
		t.Errorf("got %q, %v", got, err)
	}
}
