package driver

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/yurt-sandbox/yurt/internal/fence"
	"github.com/yurt-sandbox/yurt/internal/node/lease"
	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/plugin"
)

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
