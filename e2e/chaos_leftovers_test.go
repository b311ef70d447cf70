package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// wantNothingLeft checks, once every sandbox is killed, that the nodes and the store let go of them all.
func (c *chaos) wantNothingLeft() {
	// A snapshot whose name could not be stored is kept too, and is its owner's to delete.
	kept, err := c.api.Snapshots(c.ctx(), model.ListSnapshotsParams{Kept: true})
	c.check(err)
	for _, snapshot := range kept {
		c.check(c.api.DeleteSnapshot(c.ctx(), snapshot.ID))
	}
	c.stack.RunPool(c)
	c.awaitNothingBut(0)
	// A plugin that was killed may have left a hold. Its hour is not waited for.
	for _, hold := range c.stack.Store.Keys(c, c.stack.Tenant+"/holds/") {
		c.count("holds left to expire")
		c.stack.Store.Backdate(hold, snapshot.HoldGrace)
	}
	stack.Eventually(c, "the nodes and the store to hold nothing of any sandbox", func() error {
		var left []string
		for _, n := range c.stack.Nodes {
			_ = c.stack.Nomad.Nodes().GC(n.ID, nil) // the client library fails to decode the empty reply
			dirs, _ := filepath.Glob(filepath.Join(n.Dir, "sandboxes", "i*"))
			for _, dir := range dirs {
				left = append(left, c.examineLeftover(dir))
			}
		}
		for _, key := range c.stack.Store.Keys(c, c.stack.Tenant+"/") {
			for id := range c.given {
				if strings.Contains(key, "/snapshots/"+id) || strings.Contains(key, "/paused/"+id) || strings.Contains(key, "/holds/"+id) {
					left = append(left, key)
				}
			}
		}
		for vm := range c.vms {
			left = append(left, cgroupsOf(vm)...)
		}
		if len(left) > 0 {
			return fmt.Errorf("left are %q", left)
		}
		return nil
	})
}

// examineLeftover says what a sandbox's directory waits for. It stays as long as its allocation's, which Nomad can leak: a client
// that has reconnected an allocation forgets it at its next restart, and does not learn of it again if its job is purged by then.
// Such a directory is taken away here, as an operator would.
func (c *chaos) examineLeftover(dir string) string {
	r, err := sandbox.LoadRecord(dir)
	if err != nil {
		return err.Error()
	}
	_, noOwner := os.Stat(r.Spec.OwnerDir)
	text := fmt.Sprintf("%s, of sandbox %s, which is %s (%s); its allocation has a directory: %t", dir, r.ID, r.Status.State(), r.Outcome.Reason, noOwner == nil)
	alloc, _, err := c.stack.Nomad.Allocations().Info(r.Spec.AllocID, nil)
	if err == nil {
		return fmt.Sprintf("%s, is %s and is meant to %s", text, alloc.ClientStatus, alloc.DesiredStatus)
	}
	if nomadcall.Status(err) == http.StatusNotFound && !r.EndedAt.IsZero() && os.Rename(r.Spec.OwnerDir, r.Spec.OwnerDir+".leaked") == nil {
		c.count("allocations' directories that Nomad left")
	}
	return fmt.Sprintf("%s, and Nomad says: %v", text, err)
}
