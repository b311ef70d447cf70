package gatewayd

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/internal/cgroup"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

// What a process's directory holds. All of it is root's, and the process sees only jailDir.
const recordFile, socketFile, outputFile, jailDir = "process.json", "control", "output", "root"

// cpuShares is a process's weight against the VMs, in Nomad's MHz.
const cpuShares = 1000

// daemon is a gateway process as the plugin sees it. Its cgroup has the name of its directory.
type daemon struct {
	dir string
	// outdated is when the process was found to run another program than the plugin, or zero.
	outdated time.Time
}

// record is what the next plugin needs to know of a process, from a source that the process cannot change.
type record struct {
	Version  int    `json:"version"`
	Settings string `json:"settings"`
	PID      int    `json:"pid"`
}

// adopt returns the process that an earlier plugin left in dir, if it has this version and these settings. Otherwise it returns nil.
func adopt(dir string, settings Settings) *daemon {
	var r record
	text, _ := os.ReadFile(filepath.Join(dir, recordFile))
	if json.Unmarshal(text, &r) != nil || r.Version != version || r.Settings != settings.digest() {
		return nil
	}
	group, err := cgroup.Named(filepath.Base(dir))
	if err != nil {
		return nil
	}
	pidfd, err := group.OpenProcess(r.PID)
	if err != nil {
		return nil
	}
	_ = syscall.Close(pidfd)
	d := &daemon{dir: dir}
	ours, _ := os.Stat("/proc/self/exe")
	if its, _ := os.Stat(fmt.Sprintf("/proc/%d/exe", r.PID)); !os.SameFile(ours, its) {
		d.outdated = time.Now()
	}
	return d
}

// start replaces whatever runs from dir. The process can be called at once: calls wait until it is confined.
func start(dir, tenant string, settings Settings) (*daemon, error) {
	d, jail := &daemon{dir: dir}, filepath.Join(dir, jailDir)
	group, err := cgroup.Named(filepath.Base(dir))
	if err != nil {
		return nil, err
	}
	if err := remove(dir); err != nil {
		return nil, err
	}
	// The directory comes first and goes last, so that it always leads to the cgroup.
	etc := filepath.Join(jail, "etc")
	if err := errors.Join(os.MkdirAll(etc, 0o700), os.Chmod(jail, 0o755), os.Chmod(etc, 0o755), d.copyResolverFiles()); err != nil {
		return nil, err
	}
	if err := group.Create(cgroup.Limits{CPUShares: cpuShares, CPUs: float64(settings.CPUs), MemoryMiB: settings.MemoryMiB}); err != nil {
		return nil, err
	}
	input, err := json.Marshal(settings)
	if err != nil {
		return nil, err
	}
	program, programErr := os.Open("/proc/self/exe") // by descriptor, since an upgrade may have replaced the file
	listener, listenErr := process.Listen("unix", filepath.Join(dir, socketFile))
	output, outputErr := os.OpenFile(filepath.Join(dir, outputFile), os.O_WRONLY|os.O_CREATE, 0o600)
	defer closeAll([]*os.File{program, listener, output})
	if err := errors.Join(programErr, listenErr, outputErr); err != nil {
		return nil, err
	}

	cmd := exec.Command(fmt.Sprintf("/proc/self/fd/%d", programFD), role, tenant)
	cmd.Dir, cmd.Stdin, cmd.Stderr, cmd.ExtraFiles = jail, bytes.NewReader(input), output, []*os.File{program, listener}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Env = []string{
		fmt.Sprint("GOMAXPROCS=", settings.CPUs), fmt.Sprintf("GOMEMLIMIT=%dMiB", settings.MemoryMiB*3/4), "GODEBUG=netdns=go,containermaxprocs=0",
		"SSL_CERT_FILE=" + os.Getenv("SSL_CERT_FILE"), "SSL_CERT_DIR=" + os.Getenv("SSL_CERT_DIR"),
	}
	if err := group.Start(cmd); err != nil {
		return nil, err
	}
	started := record{Version: version, Settings: settings.digest(), PID: cmd.Process.Pid}
	go func() { _ = cmd.Wait() }()
	return d, atomicfile.WriteVolatileJSON(filepath.Join(dir, recordFile), started, 0o600)
}

// remove kills the process of dir, if there is one, and returns once it and all that it had are gone.
func remove(dir string) error {
	group, err := cgroup.Named(filepath.Base(dir))
	if err == nil {
		err = group.Remove()
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

// copyResolverFiles keeps the process's view of DNS the same as the host's.
func (d *daemon) copyResolverFiles() (err error) {
	for _, path := range []string{"/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf"} {
		inside := filepath.Join(d.dir, jailDir, path)
		want, _ := os.ReadFile(path) // a missing file says as much as an empty one
		if have, _ := os.ReadFile(inside); !bytes.Equal(have, want) {
			err = errors.Join(err, atomicfile.WriteVolatile(inside, want, 0o644))
		}
	}
	return err
}

// lastWords says what is known of why a process failed.
func (d *daemon) lastWords() string {
	if group, err := cgroup.Named(filepath.Base(d.dir)); err == nil && group.OOMKilled() {
		return "it ran out of memory; raise egress.gateway_memory_mb in the plugin's config"
	}
	file, err := os.Open(filepath.Join(d.dir, outputFile))
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, 4*maxMessageBytes))
	return audit.Printable(string(bytes.ReplaceAll(text, []byte("\n"), []byte(" "))), len(text))
}

// call makes one request. The error is of the exchange itself: the process's own is in the reply.
func (d *daemon) call(ctx context.Context, r request, files ...*os.File) (reply, error) {
	out, rest, err := d.stream(ctx, r, files...)
	if err == nil {
		_ = rest.Close()
	}
	return out, err
}

// stream is call that also returns what follows the reply, until ctx ends.
func (d *daemon) stream(ctx context.Context, r request, files ...*os.File) (out reply, _ io.ReadCloser, _ error) {
	conn, err := process.Dial(ctx, "unix", filepath.Join(d.dir, socketFile))
	if err != nil {
		return out, nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	rest := readCloser{conn, func() error { stop(); return conn.Close() }}
	r.Version = version
	if err = send(conn.(*net.UnixConn), r, files...); err == nil {
		out, err = receiveReply(conn)
	}
	if err != nil {
		_ = rest.Close()
		return reply{}, nil, errors.Join(ctx.Err(), err)
	}
	return out, rest, nil
}

type readCloser struct {
	io.Reader
	close func() error
}

func (r readCloser) Close() error { return r.close() }
