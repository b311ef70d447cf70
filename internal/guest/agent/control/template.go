package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/launch"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/proc"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/systemd"
)

const profileFile = "/etc/profile.d/00-yurt-path.sh"

// configure makes a template's settings the defaults.
func (s *service) configure(settings guest.Settings) error {
	s.preparing.Lock()
	defer s.preparing.Unlock()
	if settings.User == "" {
		settings.User = guest.DefaultUser
		if _, err := s.runner.LookupUser(settings.User); err != nil {
			settings.User = "root"
		}
	}
	user, err := s.runner.LookupUser(settings.User)
	if err != nil {
		return err
	}
	if settings.WorkDir != "" {
		settings.WorkDir = filepath.Join("/", settings.WorkDir)
		if _, err := os.Stat(settings.WorkDir); err != nil {
			if err := errors.Join(MakeDir(settings.WorkDir, 0o755), os.Chown(settings.WorkDir, user.UID, user.GID)); err != nil {
				return err
			}
		}
	}
	s.runner.SetDefaults(settings.User, settings.WorkDir)
	return errors.Join(s.runner.AddEnv(settings.Env), s.keepLoginPath())
}

// keepLoginPath undoes a profile that sets PATH, as Debian's and Alpine's do. E2B's SDKs run every command in a login shell.
func (s *service) keepLoginPath() error {
	profile, _ := os.ReadFile("/etc/profile")
	if !bytes.Contains(profile, []byte("PATH=")) || !bytes.Contains(profile, []byte("/etc/profile.d")) {
		return nil
	}
	s.runner.KeepLoginPath()
	return s.system.Own.Replace(profileFile, 0o644, proc.ProfileScript)
}

func (s *service) launch(w http.ResponseWriter, r *http.Request, request guest.LaunchRequest) error {
	ctx, cancel := context.WithTimeout(r.Context(), request.Patience)
	defer cancel()
	var env map[string]string
	if len(request.Start) > 0 || request.Systemd {
		var err error
		if env, err = s.expectCA(); err != nil {
			return err
		}
		if err := s.runner.ShareEnv(guest.EnvFile); err != nil {
			return err
		}
	}
	var failure string
	if request.Systemd {
		// A guest that boots from its disk goes on after this failure, and still needs its start command.
		if err := errors.Join(s.ensureMachineID(), systemd.Boot(ctx, s.runner, env)); err != nil {
			failure, request.Ready = err.Error(), nil
		}
	}
	report := launch.Template(ctx, s.runner, request, env)
	report.Systemd = failure
	return json.NewEncoder(w).Encode(report)
}

// ensureMachineID keeps systemd from taking the boot for the machine's first, at which it would enable every unit that is installed.
func (s *service) ensureMachineID() error {
	s.preparing.Lock()
	defer s.preparing.Unlock()
	if s.system.Own.files[machineIDFile] != nil {
		return nil // the guest has been prepared
	}
	return s.newMachineID()
}

// warmScript runs what most sandboxes run first. Pages that it loads end up in the
// snapshot, where clones share them; otherwise each clone would read a copy of its own.
// An image may lack any of these programs, or the shell, and is then only less warm.
const warmScript = `/bin/echo
sh -c 'ls /; cat /etc/passwd'
curl --version
python3 -B -c 'import json'
`

// warmTimeout is for an image whose profile never ends.
const warmTimeout = time.Minute

func (s *service) warm(struct{}) error {
	ctx, cancel := context.WithTimeout(context.Background(), warmTimeout)
	defer cancel()
	s.java.Watch() // from here, so that no clone is told of the script's programs again
	launch.Once(ctx, s.runner, "/bin/bash", "-l", "-c", warmScript)
	s.makeRoomForIdentity()
	// Flush now, or every clone would write the same dirty pages again.
	unix.Sync()
	debug.FreeOSMemory()
	return nil
}
