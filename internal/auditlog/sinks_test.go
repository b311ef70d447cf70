//go:build unix

package auditlog

import (
	"bufio"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func mustOpen(t *testing.T, location string) sink {
	t.Helper()
	s, _, err := openSink(location, "Bearer token")
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func mustWrite(t *testing.T, s sink, line string) {
	t.Helper()
	if err := s.write([][]byte{[]byte(line + "\n")}); err != nil {
		t.Fatal(err)
	}
}

func TestAFileCanBeRotated(t *testing.T) {
	path := filepath.Join(t.TempDir(), "audit.log")
	s := mustOpen(t, path)
	mustWrite(t, s, "one")
	mustWrite(t, s, "two")
	if err := os.Rename(path, path+".1"); err != nil {
		t.Fatal(err)
	}
	mustWrite(t, s, "three")
	for name, want := range map[string]string{path + ".1": "one\ntwo\n", path: "three\n"} {
		if got, err := os.ReadFile(name); string(got) != want {
			t.Errorf("%s has %q, %v", name, got, err)
		}
	}
}

func TestOnlySuccessCountsOverHTTP(t *testing.T) {
	statuses, got := make(chan int, 1), make(chan string, 8)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		got <- r.Header.Get("Authorization") + " " + string(body)
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(<-statuses)
	}))
	s := mustOpen(t, server.URL+"/?password=hunter2")
	for status, taken := range map[int]bool{200: true, 204: true, 302: false, 401: false, 503: false} {
		statuses <- status
		if err := s.write([][]byte{[]byte("a\n"), []byte("b\n")}); (err == nil) != taken || <-got != "Bearer token a\nb\n" {
			t.Errorf("status %d gives %v", status, err)
		}
	}
	server.Close()
	if err := s.write(nil); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("a server that is gone gives %v", err)
	}
}

func TestSyslog(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	mustWrite(t, mustOpen(t, "syslog+tcp://"+listener.Addr().String()), `{"action":"a"}`)
	conn, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if line, err := bufio.NewReader(conn).ReadString('\n'); !strings.HasPrefix(line, "<86>") || !strings.HasSuffix(line, `]: {"action":"a"}`+"\n") {
		t.Errorf("syslog got %q, %v", line, err)
	}
}

func TestABadSinkIsRefusedAtTheStart(t *testing.T) {
	for _, location := range []string{"", "off", "audit.log", "ftp://me:hunter2@127.0.0.1", "syslog+tcp://127.0.0.1", "https://", filepath.Join(t.TempDir(), "missing", "audit.log")} {
		if _, err := Open(Config{Sinks: []string{location}}, slog.Default()); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gives %v", location, err)
		}
	}
}
