package snapshot

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// Markers are the small objects in which nodes and the API note what became of each sandbox: that it was sent to a node,
// that it paused, why its last VM ended, and that it ended for good. They outlast a restore of Nomad's state.
type Markers struct {
	objects *objects

	// endings is a map[string]sealedNote[Ending] by sandbox, as of the last listing. They stay sealed, so that a revocation closes them.
	endings atomic.Value
}

// MarkPaused stores the pause marker, which names the snapshot that the sandbox resumes from.
// Call it only once the VM is gone for good, and before its Lineage is closed.
func (ms *Markers) MarkPaused(ctx context.Context, sandbox string, p lifecycle.Pause) error {
	return writeNote(ctx, ms.objects, pausedFolder+escape(sandbox), p)
}

// Paused returns the sandbox's latest pause. One of an earlier generation is over.
func (ms *Markers) Paused(ctx context.Context, sandbox string) (p lifecycle.Pause, found bool, err error) {
	return readNote[lifecycle.Pause](ctx, ms.objects, pausedFolder+escape(sandbox))
}

// MarkIssued notes which generation of a sandbox is about to start, and on which node. Call it before the node is asked.
func (ms *Markers) MarkIssued(ctx context.Context, sandbox string, issue lifecycle.Issue) error {
	return writeNote(ctx, ms.objects, issuedFolder+escape(sandbox), issue)
}

// Trail reads a sandbox's notes, side by side. A note that is missing or damaged is left out. AddSnapshots completes the trail.
func (ms *Markers) Trail(ctx context.Context, sandbox string) (t lifecycle.Trail, _ error) {
	var reads errgroup.Group
	reads.Go(func() (err error) {
		t.Pause, _, err = ms.Paused(ctx, sandbox)
		return unlessDamaged(err)
	})
	reads.Go(func() (err error) {
		t.Issue, _, err = readNote[lifecycle.Issue](ctx, ms.objects, issuedFolder+escape(sandbox))
		return unlessDamaged(err)
	})
	reads.Go(func() error {
		e, _, err := ms.Ended(ctx, sandbox)
		if e.Sandbox != "" {
			t.Ending = new(e.Ending())
		}
		return unlessDamaged(err)
	})
	err := reads.Wait()
	return t, err
}

// AddSnapshots puts into a trail the newest of its sandbox's snapshots.
func AddSnapshots(t *lifecycle.Trail, oldestFirst []Info) {
	for _, info := range oldestFirst {
		if info.Generation >= t.Newest.Generation {
			t.Newest = lifecycle.Saved{ID: info.ID, Generation: info.Generation, Time: info.Time}
		}
	}
}

// Ending returns the part of the note that a record has.
func (e Ending) Ending() lifecycle.Ending {
	return lifecycle.Ending{At: e.Time, Code: e.Code, Reason: e.Reason, KeptUntil: e.KeptUntil}
}

// Sandboxes lists, in order, those that have a snapshot or the mark of a pause, and no ending.
func (r *Repository) Sandboxes(ctx context.Context) ([]string, error) {
	contents, err := r.Contents(ctx)
	if err != nil {
		return nil, err
	}
	paused, err := r.objects.keysIn(ctx, pausedFolder, "")
	if err != nil {
		return nil, err
	}
	maps.Copy(contents.Sandboxes, paused)
	ended, err := r.objects.keysIn(ctx, endedFolder, "")
	maps.DeleteFunc(contents.Sandboxes, func(id string, _ bool) bool { return ended[id] })
	return slices.Sorted(maps.Keys(contents.Sandboxes)), err
}

// Report is a node's account of how a sandbox's latest VM ended. The sandbox's log follows it in
// the same object, sealed like a snapshot, since the log quotes the guest's console.
type Report struct {
	Generation int              `json:"generation"`
	Time       time.Time        `json:"time"`
	Code       lifecycle.Reason `json:"code"`
	Reason     string           `json:"reason"`
	// Paused is set if the sandbox outlives that VM, and Lost is then its pause's.
	Paused bool          `json:"paused,omitempty"`
	Lost   time.Duration `json:"lost,omitempty"`
	// Key is the data key that the log is sealed under. It is empty if there is no log.
	Key string `json:"key,omitempty"`
}

// SealedReport is a report that can be stored with no further use of a key.
type SealedReport struct {
	sandbox    string
	generation int
	object     []byte
}

// SealReport adds the log to a report. If the key is revoked or out of reach, it leaves the log out.
func (k *Keyring) SealReport(ctx context.Context, w Wrapper, sandbox string, r Report, log []byte) SealedReport {
	line, _ := json.Marshal(note[Report]{Version: Version, Value: r}) // it cannot fail
	var key, object []byte
	var err error
	if r.Key, err = k.currentID(ctx, w); err == nil {
		key, err = k.derive(ctx, w, r.Key, sandboxLogsFolder+escape(sandbox))
	}
	if err == nil {
		object, err = sealObject(key, note[Report]{Version: Version, Value: r}, log)
	}
	if err != nil {
		object = checkedLine(line)
	}
	return SealedReport{sandbox: sandbox, generation: r.Generation, object: object}
}

// PutReport stores a report, unless a later generation's is there.
func (ms *Markers) PutReport(ctx context.Context, r SealedReport) error {
	last, found, err := ms.Report(ctx, r.sandbox)
	if unlessDamaged(err) != nil || (found && last.Generation > r.generation) {
		return err
	}
	return ms.objects.put(ctx, sandboxLogsFolder+escape(r.sandbox), r.object)
}

// Report returns the report of a sandbox's latest VM that has ended. It needs no key.
func (ms *Markers) Report(ctx context.Context, sandbox string) (r Report, found bool, err error) {
	return readNote[Report](ctx, ms.objects, sandboxLogsFolder+escape(sandbox))
}

// OpenLog returns the log in a sandbox's report, or nil if there is none.
func (k *Keyring) OpenLog(ctx context.Context, w Wrapper, sandbox string) ([]byte, error) {
	n, found, err := readSealed[Report](ctx, k.repo.objects, sandboxLogsFolder+escape(sandbox))
	if !found || n.Value.Key == "" {
		return nil, err
	}
	key, err := k.derive(ctx, w, n.Value.Key, n.object)
	if err != nil {
		return nil, err
	}
	log, whole := openObject(key, n.line, n.secret)
	if !whole {
		return nil, fault.New(fault.SnapshotDamaged, "the stored log of sandbox %s fails its integrity check", sandbox)
	}
	return log, nil
}
