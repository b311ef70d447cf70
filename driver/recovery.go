package driver

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/yurt-sandbox/yurt/internal/fence"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/sandbox"
	"github.com/yurt-sandbox/yurt/plugin"
)

// recovery puts in spec what a sandbox needs to be recovered on another node.
func (c taskConfig) recovery(task plugin.Task, spec *sandbox.Spec) error {
	after, err := parseInterval("snapshots.recover_after", cmp.Or(c.Snapshots, &snapshotsConfig{}).RecoverAfter)
	secrets := filepath.Join(task.Dir(), "secrets")
	switch {
	case after == 0:
		return err
	case spec.Pool == "":
		return errors.New("a job's own sandbox lives as long as the job, and is never recovered; remove snapshots.recover_after, or use a pool")
	case after < node.MinInterval:
		return fmt.Errorf("snapshots.recover_after is %s; give at least %s, or 0 to turn it off", after, node.MinInterval)
	case ifExists(filepath.Join(secrets, fence.TokenFile)) == "":
		return errors.New("snapshots.recover_after needs the task's Nomad token; add to the task: identity { file = true }")
	}
	spec.RecoverAfter, spec.SecretsDir, spec.NodeID = after, secrets, task.NodeID
	return nil
}

func witnessFor(spec sandbox.Spec) sandbox.Witness {
	return fence.NewWitness(spec.SecretsDir, spec.Tenant, spec.NodeID)
}
