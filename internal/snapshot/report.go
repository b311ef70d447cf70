package snapshot

import (
	"context"
	"encoding/json"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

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
