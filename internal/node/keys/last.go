package keys

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

const (
	publicKeyVersion = 1
	// spareLifetime is how long after a revocation a save may still begin under the tenant's data keys.
	spareLifetime = 2 * time.Minute
)

// lastKeys is what a node can save a tenant's sandboxes under once its key is revoked.
type lastKeys struct {
	repo *snapshot.Repository
	// file has the tenant's public key, which outlives the process.
	file string

	mu sync.Mutex
	// spare has the data keys as of the last good check. With them a save stores only what has changed.
	spare  *snapshot.Keyring
	expiry *time.Timer
	// sealed is shared by the tenant's sandboxes, so that their template is stored once.
	sealed *snapshot.Keyring
	// written is the id of the data key whose public key is known to be in the file.
	written string
}

type storedPublicKey struct {
	Version int `json:"version"`
	snapshot.PublicKey
}

// refresh takes a keyring that has just passed its check.
func (l *lastKeys) refresh(checked *snapshot.Keyring) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	spare := checked.Copy()
	if spare.Current() == "" {
		return nil // a revocation has overtaken the check
	}
	l.clear()
	if l.spare = spare; l.written == spare.Current() {
		return nil
	}
	public, err := spare.PublicKey()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(l.file), 0o700); err != nil {
		return err
	}
	if err := atomicfile.WriteJSON(l.file, storedPublicKey{publicKeyVersion, public}, 0o600); err != nil {
		return err
	}
	l.written = public.DataKey
	return nil
}

// revoked starts the spare's last minutes. It opens all of the tenant's snapshots, so it cannot wait for a store that is down.
func (l *lastKeys) revoked() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if spare := l.spare; spare != nil && l.expiry == nil {
		l.expiry = time.AfterFunc(spareLifetime, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			if l.spare == spare {
				l.spare = nil
			}
		})
	}
}

// LastKeys returns what a sandbox can be saved under once the key is revoked: the spare, or else a keyring that seals to the public key.
func (t *Tenant) LastKeys() (*snapshot.Keyring, error) {
	l := &t.last
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.spare != nil {
		return l.spare, nil
	}
	if l.sealed != nil {
		return l.sealed, nil
	}
	data, err := os.ReadFile(l.file)
	if err != nil {
		return nil, err
	}
	var stored storedPublicKey
	if err := json.Unmarshal(data, &stored); err != nil || stored.Version != publicKeyVersion {
		return nil, fmt.Errorf("%s is no public key of version %d", l.file, publicKeyVersion)
	}
	l.sealed, err = l.repo.SealTo(stored.PublicKey)
	return l.sealed, err
}

// ForgetLastKeys drops all that could still decrypt.
func (t *Tenant) ForgetLastKeys() {
	t.last.mu.Lock()
	defer t.last.mu.Unlock()
	t.last.clear()
}

// remove also drops the public key, for a tenant that has nothing on the node.
func (l *lastKeys) remove() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.clear()
	l.written = ""
	return os.RemoveAll(l.file)
}

func (l *lastKeys) clear() {
	if l.expiry != nil {
		l.expiry.Stop()
	}
	l.spare, l.expiry, l.sealed = nil, nil, nil
}
