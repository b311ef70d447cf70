package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// Claim turns a slot into a sandbox. Only the node decides who gets its slots, so none is claimed twice.
func (n *Node) Claim(ctx context.Context, claim nodeapi.Claim) (claimed nodeapi.Claimed, err error) {
	if claim.Pool == "" || claim.Timeout <= 0 {
		return claimed, fault.New(fault.Invalid, "a claim needs a pool and a timeout")
	}
	if err := (spec.Lifecycle{}).With(claim.Lifecycle).Validate(); err != nil {
		return claimed, err
	}
	slot, waited, err := n.table.awaitSlot(ctx, claim)
	if err != nil {
		return claimed, err
	}
	defer n.table.unreserve(slot)
	if err := slot.Slot.Admit(ctx, claim); err != nil {
		return claimed, err
	}
	if claim.From != nil {
		claimed, err = n.resume(ctx, slot, claim)
	} else if err = slot.Slot.Claim(ctx, claim); err == nil {
		claimed.Sandbox = slot.View()
	}
	claimed.Waited = waited
	return claimed, err
}

// awaitSlot reserves a slot for the claim, and reports whether none was warm at once.
func (t *table) awaitSlot(ctx context.Context, claim nodeapi.Claim) (_ *sandbox.Sandbox, waited bool, _ error) {
	patience := time.After(claim.Patience)
	for ; ; waited = true {
		changed := t.slotsChanged.Next()
		if slot := t.reserve(claim, lifecycle.VMWarm); slot != nil {
			return slot, waited, nil
		}
		// A slot may turn warm between the two looks, so the second takes both states.
		if !claim.WarmOnly {
			if slot := t.reserve(claim, lifecycle.VMWarm, lifecycle.VMPreparing); slot != nil {
				return slot, true, nil
			}
		}
		select {
		case <-changed:
		case <-patience:
			return nil, true, fault.New(nodeapi.NoSlot, "this node has no free slot of pool %q", claim.Pool)
		case <-ctx.Done():
			return nil, true, ctx.Err()
		}
	}
}

// reserve takes the oldest free slot that is in one of the states.
func (t *table) reserve(claim nodeapi.Claim, states ...lifecycle.VMState) *sandbox.Sandbox {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.slots {
		if spec := s.Spec(); spec.Tenant == claim.Tenant && spec.Pool == claim.Pool && spec.Revision == claim.Revision && s.Slot.Reserve(states...) {
			return s
		}
	}
	return nil
}

func (t *table) unreserve(slot *sandbox.Sandbox) {
	t.mu.Lock()
	defer t.mu.Unlock()
	slot.Slot.Unreserve()
	t.refreshSlots()
}

// resume gives the slot's allocation to a sandbox that starts from a snapshot.
func (n *Node) resume(ctx context.Context, slot *sandbox.Sandbox, claim nodeapi.Claim) (nodeapi.Claimed, error) {
	resume := sandbox.NewResume(slot, claim)
	defer resume.Close(ctx)
	if err := resume.Prepare(ctx); err != nil {
		return nodeapi.Claimed{}, err
	}
	s, err := n.table.succeed(ctx, resume)
	if err != nil {
		return nodeapi.Claimed{}, err
	}
	if err := s.Ready(ctx); err != nil {
		s.End(sandbox.Outcome{Reason: "its claim did not finish: " + err.Error()})
		_ = s.Ready(context.Background()) // its steps read the snapshot, which Close takes away
		return nodeapi.Claimed{}, err
	}
	if id := claim.From.Sandbox; id != "" { // the API may have sent this claim twice
		n.table.mu.Lock()
		n.table.cancelled.add(claim.Tenant, id, claim.From.Generation)
		n.table.mu.Unlock()
	}
	return nodeapi.Claimed{Sandbox: s.View(), Outbound: resume.Undone}, nil
}

// succeed starts the new sandbox, unless the API has given that start up or the node runs a generation that is as late.
func (t *table) succeed(ctx context.Context, resume *sandbox.Resume) (*sandbox.Sandbox, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := resume.Record
	earlier := t.latest[r.ID]
	if earlier != nil && !earlier.Ended() && (earlier.Spec().Tenant != r.Spec.Tenant || earlier.Record().Generation >= r.Generation) {
		return nil, fault.New(fault.Conflict, "sandbox %s is already running", r.ID)
	}
	if t.cancelled.covers(r.Spec.Tenant, r.ID, r.Generation) {
		return nil, sandbox.ErrTooLate(r.ID)
	}
	s, err := resume.Start(ctx, t.freeUID(), earlier)
	if err == nil {
		t.add(s)
	}
	return s, err
}

func (n *Node) Retire(ctx context.Context, allocID string) error {
	slot := n.table.find(func(s *sandbox.Sandbox) bool { return s.Spec().AllocID == allocID && s.Spec().Pool != "" && !s.Ended() })
	if slot == nil {
		return fault.New(fault.SandboxNotFound, "this node has no slot in allocation %s", allocID)
	}
	if !slot.Slot.Retire("its pool no longer needs it") {
		return fault.New(fault.Conflict, "the slot in allocation %s has been claimed", allocID)
	}
	_, err := slot.Wait(ctx)
	return err
}

const (
	cancelledVersion = 1
	cancelledFile    = "barred.json"
	// cancelledFor is far longer than any replica goes on with a resume.
	cancelledFor = 4 * spec.MaxCreateTime
)

// cancelledStarts are the generations that must not start here: the API has given them up, or they have run already.
// A claim for one may still be on its way, while the sandbox goes on elsewhere. table.mu guards them.
type cancelledStarts struct {
	Version int `json:"version"`
	// Starts is by TENANT/SANDBOX.
	Starts map[string]cancelledStart `json:"barred"`
}

type cancelledStart struct {
	Generation int       `json:"generation"`
	At         time.Time `json:"at"`
}

func (n *Node) CancelStart(_ context.Context, request nodeapi.CancelStart) error {
	n.table.mu.Lock()
	defer n.table.mu.Unlock()
	n.table.cancelled.add(request.Tenant, request.ID, request.Generation)
	return atomicfile.WriteVolatileJSON(filepath.Join(n.shared.DataDir, cancelledFile), n.table.cancelled, 0o600)
}

func (c cancelledStarts) add(tenant, id string, generation int) {
	maps.DeleteFunc(c.Starts, func(_ string, s cancelledStart) bool { return time.Since(s.At) > cancelledFor })
	c.Starts[tenant+"/"+id] = cancelledStart{max(generation, c.Starts[tenant+"/"+id].Generation), time.Now()}
}

func (c cancelledStarts) covers(tenant, id string, generation int) bool {
	start, found := c.Starts[tenant+"/"+id]
	return found && generation <= start.Generation
}

func loadCancelled(dataDir string) (cancelledStarts, error) {
	c := cancelledStarts{Version: cancelledVersion, Starts: map[string]cancelledStart{}}
	data, err := os.ReadFile(filepath.Join(dataDir, cancelledFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return c, err
	}
	// Only a power cut tears the file, and that has also ended the slots that a late claim was for.
	if json.Unmarshal(data, &c) == nil && c.Version > cancelledVersion {
		return c, fmt.Errorf("%s has version %d and this plugin reads up to %d; install the newer plugin again", cancelledFile, c.Version, cancelledVersion)
	}
	return c, nil
}
