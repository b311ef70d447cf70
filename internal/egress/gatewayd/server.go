package gatewayd

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/egress"
	"github.com/yurt-sandbox/yurt/internal/egress/credential"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/vault"
)

// role is the first argument that makes the program a gateway process. The second is the tenant.
const role = "yurt-gateway"

// The descriptors that the process inherits. Its standard input has the Settings.
const (
	programFD = 3 + iota
	listenerFD
)

// Doing this in init lets any program that can start a gateway process also run as one.
func init() {
	if len(os.Args) != 3 || os.Args[1] != role {
		return
	}
	fmt.Fprintf(os.Stderr, "%s: %v\n", role, run(os.Args[2]))
	os.Exit(1)
}

// run reads the files that the settings name, gives up root, and only then takes its first sandbox. It returns only with an error.
func run(tenant string) error {
	_ = os.WriteFile("/proc/self/comm", []byte(role), 0)         // for ps
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("0"), 0) // Nomad's shield against the OOM killer is inherited
	var settings Settings
	if err := json.NewDecoder(os.Stdin).Decode(&settings); err != nil {
		return fmt.Errorf("read the settings: %w", err)
	}
	node, err := egress.NewNode(settings.Node)
	if err != nil {
		return err
	}
	s := &server{tenant: tenant, node: node, sandboxes: map[string]*served{}}
	s.log, telemetry.OnCall = slog.New(slog.NewTextHandler(&s.recorder, nil)), s.recorder.calledVault
	if settings.Vault != nil {
		client, err := vault.NewNode(*settings.Vault)
		if err != nil {
			return err
		}
		s.brokers = credential.NewBrokers(client)
	}
	_, _ = x509.SystemCertPool() // loads them for good, while they can be read
	control := os.NewFile(listenerFD, "control")
	listener, err := net.FileListener(control)
	if err != nil {
		return err
	}
	if err := errors.Join(os.Stdin.Close(), control.Close(), unix.Close(programFD), confine(node.MaxFileBytes())); err != nil {
		return err
	}
	go s.serve(listener.(*net.UnixListener))
	// No plugin can find a process whose directory is gone, as when data_dir was emptied.
	for {
		time.Sleep(5 * time.Second)
		if _, err := os.Stat("/etc"); errors.Is(err, fs.ErrNotExist) {
			return errors.New("its directory has been removed")
		}
	}
}

var errNotServed = fault.New(fault.Unavailable, "the sandbox's gateway is not running; try again shortly")

type server struct {
	tenant   string
	node     *egress.Node
	brokers  *credential.Brokers // nil on a node without Vault
	log      *slog.Logger
	recorder recorder

	mu        sync.Mutex
	sandboxes map[string]*served // by VM
}

func (s *server) serve(listener *net.UnixListener) {
	for {
		conn, err := listener.AcceptUnix()
		if err != nil { // out of descriptors, most likely
			time.Sleep(100 * time.Millisecond)
			continue
		}
		go s.answer(conn)
	}
}

func (s *server) answer(conn *net.UnixConn) {
	defer conn.Close()
	r, files, err := receiveRequest(conn)
	if err != nil || r.Version != version { // the plugin replaces a process that hangs up
		closeAll(files)
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		cancel()
	}()

	if r.Op == opPut || r.Op == opReport {
		s.node.SetPeers(r.Peers)
	}
	var out reply
	switch box := s.find(r); {
	case r.Op == opReport:
		out.Report = s.report()
	case r.Op == opForget:
		s.forget(r.Strays...)
	case box == nil:
		err = errNotServed
	case r.Op == opPut:
		out.NeedsFiles, err = box.put(r.State, files)
	case r.Op == opClose:
		box.close()
	case r.Op == opRelease:
		if broker := box.broker.Load(); broker != nil {
			err = broker.Revoke(ctx)
		}
		s.forget(r.VM)
	case r.Op == opFetch:
		if err = fetch(ctx, conn, box.gateway.Load(), r); err == nil {
			return
		}
	default:
		out, err = box.ask(ctx, r)
	}
	out.Failure = failureOf(err)
	_ = send(conn, out)
}

// find returns the sandbox that a request is about, or nil. A put makes it.
func (s *server) find(r request) *served {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sandboxes[r.VM] == nil && r.Op == opPut {
		s.sandboxes[r.VM] = &served{server: s}
	}
	return s.sandboxes[r.VM]
}

func (s *server) forget(vms ...string) {
	for _, vm := range vms {
		s.mu.Lock()
		box := s.sandboxes[vm]
		delete(s.sandboxes, vm)
		s.mu.Unlock()
		if box != nil {
			box.discard()
		}
	}
}

func (s *server) report() report {
	s.mu.Lock()
	all := maps.Clone(s.sandboxes)
	s.mu.Unlock()
	r := s.recorder.take()
	r.Busy = map[string]bool{}
	for vm, box := range all {
		gateway := box.gateway.Load()
		r.Busy[vm] = gateway != nil && gateway.Busy()
	}
	return r
}

// fetch makes a request of the plugin's under a sandbox's policy. It returns an error only if it has not replied.
func fetch(ctx context.Context, conn *net.UnixConn, gateway *egress.Gateway, r request) error {
	if gateway == nil {
		return errNotServed
	}
	out, err := http.NewRequestWithContext(ctx, r.Method, r.URL, bytes.NewReader(r.Body))
	if err != nil {
		return fmt.Errorf("make the request: %w", errors.Unwrap(err)) // without its URL, whose query may be a secret
	}
	maps.Copy(out.Header, r.Header)
	response, err := gateway.Transport().RoundTrip(out)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if send(conn, reply{Status: response.StatusCode, Header: response.Header, Length: response.ContentLength}) == nil {
		chunks := httputil.NewChunkedWriter(conn)
		if _, err := io.Copy(chunks, response.Body); err == nil { // or else the last chunk is missing
			_ = chunks.Close()
		}
	}
	return nil
}
