package snapshot

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

const sealedBuild = "build-0123456789abcdef0123456789abcdef"

// fillSafe seals one object of each kind. testdata/safe-v1 has the same from the first release, which had no endings.
func fillSafe(t *testing.T, safe *Safe) {
	ctx := t.Context()
	must(safe.PutUpload(ctx, "context", "", strings.NewReader("canary")))(t)
	ok(t, safe.PutReport(ctx, sealedBuild, "canary"))
	ok(t, safe.AppendLog(ctx, sealedBuild, 0, []LogEntry{{Message: "canary"}}))
	ok(t, safe.CacheStep(ctx, "step", ""))
	ok(t, safe.MarkEnded(ctx, Ending{Sandbox: sandboxID(1), Metadata: map[string]string{"user": "canary"}}))
}

// safeReaders each report whether they got what fillSafe sealed.
var safeReaders = map[string]func(context.Context, *Safe) (bool, error){
	"upload": func(ctx context.Context, safe *Safe) (bool, error) {
		u, found, err := safe.FindUpload(ctx, "context")
		if !found {
			return false, err
		}
		content, err := io.ReadAll(safe.OpenUpload(ctx, u))
		return string(content) == "canary", err
	},
	"report": func(ctx context.Context, safe *Safe) (bool, error) {
		var report string
		err := safe.Report(ctx, sealedBuild, &report)
		return report == "canary", err
	},
	"log": func(ctx context.Context, safe *Safe) (bool, error) {
		entries, err := safe.Log(ctx, sealedBuild, 0, 10)
		return len(entries) == 1 && entries[0].Message == "canary", err
	},
	"step": func(ctx context.Context, safe *Safe) (bool, error) {
		count, _, err := safe.CachedSteps(ctx, []string{"step"})
		return count == 1, err
	},
	"metadata": func(ctx context.Context, safe *Safe) (bool, error) {
		endings, err := safe.Endings(ctx)
		return len(endings) == 1 && endings[0].Metadata["user"] == "canary", err
	},
}

// wantRevocable uses one process throughout, so that nothing which it remembers can outlive the revocation.
func wantRevocable(r *rig) {
	safe := r.process().Safe(safeKey, r.safeKeys)
	for _, revoked := range []bool{false, true, false} {
		r.vault.revoked.Store(revoked)
		for name, read := range safeReaders {
			if opened, err := read(r.Context(), safe); opened == revoked || (fault.CodeOf(err) == fault.KeyRevoked) != revoked {
				r.Errorf("revoked is %t, and the %s opens: %t, %v", revoked, name, opened, err)
			}
		}
		if _, err := safe.PutUpload(r.Context(), "more", "", strings.NewReader("x")); (err != nil) != revoked {
			r.Errorf("revoked is %t, and an upload gives %v", revoked, err)
		}
	}
}

func TestARevocationClosesTheSafe(t *testing.T) {
	r := newRig(t)
	fillSafe(t, r.process().Safe(safeKey, r.safeKeys))
	wantRevocable(r)

	// This API refuses nothing, and still lacks the key.
	lenient := r.process().Safe(safeKey, func(_ context.Context, id string) (SafeKey, error) {
		return SafeKey{DataKey: id, Secret: make([]byte, keySize)}, nil
	})
	for name, read := range safeReaders {
		if opened, _ := read(t.Context(), lenient); opened {
			t.Errorf("the API's own key opens the %s", name)
		}
	}
}

func TestTheFirstReleasesSafeOpensUntilARevocation(t *testing.T) {
	r, files := newRig(t), os.DirFS("testdata/safe-v1")
	ok(t, fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			r.set(name, must(fs.ReadFile(files, name))(t))
		}
		return err
	}))
	unused := func(context.Context, string) (SafeKey, error) {
		return SafeKey{}, fault.New(fault.Unsupported, "no identity")
	}
	ok(t, r.process().Safe(safeKey, unused).MarkEnded(t.Context(), Ending{Sandbox: sandboxID(1), Metadata: map[string]string{"user": "canary"}}))
	wantRevocable(r)
}

func TestASandboxEndsUnderARevokedKey(t *testing.T) {
	r := newRig(t)
	ok(t, r.process().Safe(safeKey, r.safeKeys).Prepare(t.Context()))
	r.vault.revoked.Store(true)
	safe := r.process().Safe(safeKey, r.safeKeys)
	ok(t, safe.MarkEnded(t.Context(), Ending{Sandbox: sandboxID(1), Metadata: map[string]string{"user": "canary"}}))
	r.vault.revoked.Store(false)
	if opened, err := safeReaders["metadata"](t.Context(), safe); !opened {
		t.Errorf("its metadata is lost: %v", err)
	}
}

func TestAPublicKeyThatTheAPIDidNotStoreIsReplaced(t *testing.T) {
	r := newRig(t)
	ok(t, r.process().Safe(bytes.Repeat([]byte("x"), keySize), func(context.Context, string) (SafeKey, error) {
		return SafeKey{DataKey: "another", Secret: make([]byte, keySize)}, nil
	}).Prepare(t.Context()))
	fillSafe(t, r.process().Safe(safeKey, r.safeKeys))
	wantRevocable(r)
}

func TestASafeKeyOpensNoSnapshot(t *testing.T) {
	r := newRig(t)
	id := must(r.process().boot(1).scribble(2).save(t.Context(), Info{Kind: Manual}))(t)
	key, api := must(r.safeKeys(t.Context(), ""))(t), r.process()
	api.ring.remember(key.DataKey, dataKey{clear: slices.Clone(key.Secret)})
	_, err := api.restore(t.Context(), id)
	wantFault(t, err, fault.SnapshotDamaged, "integrity")
}
