package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
)

const cleanUpWithin = 2 * time.Minute

// cleanUp goes by the label, so that it also finds a sandbox whose create's reply was lost.
func (r *run) cleanUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpWithin)
	defer cancel()
	label := Label + "=" + r.id
	sandboxes, err := r.api.List(ctx, model.ListSandboxesParams{Metadata: []string{label}})
	if code := client.Code(err); r.measure == trialName && (code == model.CodeUnauthenticated || errors.Is(err, client.ErrUnreachable)) {
		return nil // nothing was made, and the trial has said why
	}
	for _, sandbox := range sandboxes {
		err = errors.Join(err, unlessGone(r.api.Destroy(ctx, sandbox.ID)))
	}
	for _, id := range r.snapshotted {
		err = errors.Join(err, r.deleteSnapshots(ctx, id))
	}
	r.snapshotted = nil
	if err != nil {
		return fmt.Errorf("could not clean up; `yurt list --metadata %s` shows what is left: %w", label, err)
	}
	return nil
}

func (r *run) deleteSnapshots(ctx context.Context, sandbox string) error {
	snapshots, err := r.api.Snapshots(ctx, model.ListSnapshotsParams{Sandbox: sandbox})
	for _, snapshot := range snapshots {
		err = errors.Join(err, unlessGone(r.api.DeleteSnapshot(ctx, snapshot.ID)))
	}
	return err
}

func unlessGone(err error) error {
	if code := client.Code(err); code == model.CodeSandboxNotFound || code == model.CodeSnapshotNotFound {
		return nil
	}
	return err
}
