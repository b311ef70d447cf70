// Package control is the guest's side of yurt's own service: identity, clock, environment,
// metrics, tunnels to local ports, the task, and what snapshots need. Package guest has its messages and its client.
package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/java"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/proc"
	"github.com/yurt-sandbox/yurt/internal/splice"
)

// maxRequest is twice what Linux lets a command's arguments and environment take.
const maxRequest = 4 << 20

var errInvalid = errors.New("invalid request")

type service struct {
	runner *proc.Runner
	system System
	cpu    cpuMeter
	java   java.Trust

	// preparing guards the guest's identity, its own files, and the fields below.
	preparing       sync.Mutex
	thaw            func() error // nil unless the processes are frozen
	wokenAt         time.Time
	trusted         []byte // the CA
	trustExported   bool
	caFileIsSpare   bool // it is empty, and no process counts on it
	lendsCAs        bool // the image has no public CAs, so the bundle has the agent's
	chromiumIsSetUp bool

	mu   sync.Mutex
	task *task // nil until one is started
}

// System is what the service needs to know of the rest of the guest.
type System struct {
	// Template is the root disk, and Changes are the layers over it. No path leads to them.
	Template *os.File
	Changes  []*os.File
	Own      *OwnFiles
	// Disk is the root of the writable disk. Stores has the directories of it that are mounted past the overlay,
	// by their paths in the guest. Each is a path that leads through Disk.
	Disk   *os.File
	Stores map[string]string
	// Attached counts the envd calls under way.
	Attached func() int
}

// New returns the service's handler. It checks no caller, so only the host may reach it.
func New(runner *proc.Runner, system System) http.Handler {
	s := &service{runner: runner, system: system}
	mux := http.NewServeMux()
	query(mux, guest.RoutePing, func() (guest.Hello, error) { return guest.Hello{Version: guest.Version}, nil })
	query(mux, guest.RouteMetrics, s.metrics)
	action(mux, guest.RouteWarm, s.warm)
	action(mux, guest.RoutePrepare, s.prepare)
	action(mux, guest.RouteClaim, s.claim)
	action(mux, guest.RouteAddEnv, s.addEnv)
	action(mux, guest.RouteStartTask, s.startTask)
	action(mux, guest.RouteSignalTask, s.signalTask)
	action(mux, guest.RouteQuiesce, s.quiesce)
	action(mux, guest.RouteFlush, s.flush)
	action(mux, guest.RouteWake, s.wake)
	action(mux, guest.RouteConfigure, s.configure)
	handle(mux, guest.RouteLaunch, s.launch)
	handle(mux, guest.RouteExport, s.export)
	handle(mux, guest.RouteInventory, s.inventory)
	handle(mux, guest.RouteReadTask, s.readTask)
	handle(mux, guest.RouteDial, dial)
	return mux
}

func (s *service) claim(request guest.EnvRequest) error {
	return errors.Join(setClock(request.Now), s.addEnv(request))
}

func (s *service) addEnv(request guest.EnvRequest) error { return s.runner.AddEnv(request.Env) }

// handle routes to serve, which writes its own reply unless it fails.
func handle[Request any](mux *http.ServeMux, route string, serve func(http.ResponseWriter, *http.Request, Request) error) {
	mux.HandleFunc("POST "+route, func(w http.ResponseWriter, r *http.Request) {
		var request Request
		// The body is read to its end, or the server would not notice a host that hangs up.
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequest))
		if err == nil {
			err = json.Unmarshal(body, &request)
		}
		if err != nil {
			err = fmt.Errorf("%w: %w", errInvalid, err)
		} else {
			err = serve(w, r, request)
		}
		if err != nil {
			http.Error(w, err.Error(), status(err))
		}
	})
}

// action routes to a call that has no answer.
func action[Request any](mux *http.ServeMux, route string, do func(Request) error) {
	handle(mux, route, func(_ http.ResponseWriter, _ *http.Request, request Request) error { return do(request) })
}

// query routes to a call that has no arguments.
func query[Reply any](mux *http.ServeMux, route string, ask func() (Reply, error)) {
	handle(mux, route, func(w http.ResponseWriter, _ *http.Request, _ struct{}) error {
		reply, err := ask()
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(reply)
	})
}

func status(err error) int {
	switch {
	case errors.Is(err, errInvalid), errors.Is(err, proc.ErrInvalid), errors.Is(err, proc.ErrUnknownUser):
		return http.StatusBadRequest
	case errors.Is(err, guest.ErrNoTask):
		return http.StatusConflict
	case errors.Is(err, guest.ErrPortClosed):
		return http.StatusBadGateway
	}
	return http.StatusInternalServerError
}

// flush leaves out the file systems that the user has mounted, which might never answer.
func (s *service) flush(struct{}) error {
	return os.NewSyscallError("syncfs", unix.Syncfs(int(s.system.Changes[0].Fd())))
}

func (s *service) quiesce(request guest.WakeRequest) error {
	s.preparing.Lock()
	defer s.preparing.Unlock()
	// A call that the host gave up on may arrive after the wake that was to undo it.
	if request.Now.Before(s.wokenAt) {
		return nil
	}
	return s.freeze()
}

// freeze is idempotent. The caller holds preparing.
func (s *service) freeze() (err error) {
	if s.thaw == nil {
		s.thaw, err = s.runner.Freeze()
	}
	return err
}

// unfreeze is idempotent. The caller holds preparing.
func (s *service) unfreeze() error {
	if s.thaw != nil {
		if err := s.thaw(); err != nil {
			return err
		}
	}
	s.thaw = nil
	return nil
}

// wake leaves the processes frozen if it fails, so that none runs under its parent's identity.
func (s *service) wake(request guest.WakeRequest) error {
	s.preparing.Lock()
	defer s.preparing.Unlock()
	s.wokenAt = request.Now
	if err := setClock(request.Now); err != nil {
		return err
	}
	if rebirth := request.Rebirth; rebirth != nil {
		if err := s.assume(rebirth.Identity, rebirth.Fork); err != nil {
			return err
		}
		if err := s.runner.AddEnv(rebirth.Env); err != nil {
			return err
		}
		if rebirth.Fork {
			s.disownTask()
		}
	}
	return s.unfreeze()
}

// localAddresses are where a server in the guest may be bound. "localhost" means the first to some runtimes, and the second to others.
var localAddresses = []netip.Addr{netip.MustParseAddr("127.0.0.1"), netip.IPv6Loopback(), netip.MustParseAddr(guest.Addr)}

// dial joins the host's connection to a server in the guest.
func dial(w http.ResponseWriter, r *http.Request, request guest.DialRequest) error {
	if request.Port < 1 || request.Port > math.MaxUint16 {
		return fmt.Errorf("%w: port %d is not between 1 and 65535", errInvalid, request.Port)
	}
	if guest.IsAgentPort(request.Port) {
		return fmt.Errorf("%w: port %d is the agent's own", errInvalid, request.Port)
	}
	server, err := dialLocal(r.Context(), uint16(request.Port))
	if err != nil {
		return err
	}
	defer server.Close()
	// The host sends nothing until it has the reply, so no byte is left in the HTTP server's buffer.
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\n\r\n"); err == nil {
		splice.Join(conn, server)
	}
	return nil
}

func dialLocal(ctx context.Context, port uint16) (*net.TCPConn, error) {
	dialer := net.Dialer{KeepAlive: -1}
	for _, address := range localAddresses {
		conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(address, port))
		if !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.EADDRNOTAVAIL) && !errors.Is(err, syscall.ENETUNREACH) {
			return conn, err
		}
	}
	return nil, guest.ErrPortClosed
}
