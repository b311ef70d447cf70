package driver

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fence"
	"github.com/yurt-sandbox/yurt/internal/node/lease"
	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/plugin"
)

type snapshotsConfig struct {
	Every        string `codec:"every" required:"true"`
	RecoverAfter string `codec:"recover_after"`
}

type pauseConfig struct {
	AtTimeout     bool   `codec:"at_timeout"`
	AfterIdle     string `codec:"after_idle"`
	WakeOnRequest bool   `codec:"wake_on_request"`
}

// lifecycle reads the settings that have to do with snapshots.
func (c taskConfig) lifecycle(inPool bool) (spec.Lifecycle, error) {
	switch {
	case c.Pause != nil && !inPool:
		return spec.Lifecycle{}, errors.New("a job's own sandbox lives as long as the job, and is never paused; remove the pause block, or use a pool")
	case c.FromSnapshot != "" && inPool:
		return spec.Lifecycle{}, errors.New("a pool's slots start from its template; remove from_snapshot, and name the snapshot in each create")
	case c.FromSnapshot != "" && c.Template != "":
		return spec.Lifecycle{}, errors.New("a snapshot brings its own template; remove template or from_snapshot")
	}
	pause := cmp.Or(c.Pause, &pauseConfig{})
	every, everyErr := parseInterval("snapshots.every", cmp.Or(c.Snapshots, &snapshotsConfig{}).Every)
	idle, idleErr := parseInterval("pause.after_idle", pause.AfterIdle)
	lifecycle := spec.Lifecycle{SnapshotEvery: every, PauseAtTimeout: pause.AtTimeout, PauseAfterIdle: idle, WakeOnRequest: pause.WakeOnRequest}
	return lifecycle, errors.Join(everyErr, idleErr, lifecycle.Validate())
}

func parseInterval(name, text string) (time.Duration, error) {
	interval, err := time.ParseDuration(cmp.Or(text, "0"))
	if err != nil {
		return 0, fmt.Errorf(`%s is %q; give a time with its unit, such as "30s" or "5m"`, name, text)
	}
	return interval, nil
}

// recovery puts in s what a sandbox needs to be recovered on another node.
func (c taskConfig) recovery(task plugin.Task, s *sandbox.Spec) error {
	after, err := parseInterval("snapshots.recover_after", cmp.Or(c.Snapshots, &snapshotsConfig{}).RecoverAfter)
	secrets := filepath.Join(task.Dir(), "secrets")
	switch {
	case after == 0:
		return err
	case s.Pool == "":
		return errors.New("a job's own sandbox lives as long as the job, and is never recovered; remove snapshots.recover_after, or use a pool")
	case after < spec.MinInterval:
		return fmt.Errorf("snapshots.recover_after is %s; give at least %s, or 0 to turn it off", after, spec.MinInterval)
	case ifExists(filepath.Join(secrets, fence.TokenFile)) == "":
		return errors.New("snapshots.recover_after needs the task's Nomad token; add to the task: identity { file = true }")
	}
	s.RecoverAfter, s.SecretsDir, s.NodeID = after, secrets, task.NodeID
	return nil
}

func readerFor(s sandbox.Spec) lease.Reader {
	return fence.NewReader(s.SecretsDir, s.Tenant, s.NodeID)
}
