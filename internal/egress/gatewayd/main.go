package gatewayd

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/egress"
	"github.com/yurt-sandbox/yurt/internal/egress/credential"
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

// Any program that can start a gateway process can be one.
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
