package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/sorted"
)

const (
	keySize = 32
	// wrappersFolder names the tenant's key that opens each wrapping. An object is named after the wrapping's
	// digest, so writing one can never undo another node's rewrap.
	wrappersFolder = "key-wrappers/"
)

// Wrapper is a tenant's own key, which never leaves its Vault. An error with the code
// fault.KeyRevoked means that the key's owner has refused; any other is an outage.
type Wrapper interface {
	Wrap(ctx context.Context, dataKey []byte) (wrapped string, err error)
	// Unwrap also names the key that opened wrapped, if the tenant can have several. by is that name from an earlier call,
	// or empty. A key that is not the one named cannot revoke the data by refusing it.
	Unwrap(ctx context.Context, wrapped, by string) (dataKey []byte, openedBy string, err error)
}

// Keyring holds a tenant's data keys in memory, once its Wrapper has opened them. It is safe for concurrent use.
type Keyring struct {
	repo *Repository
	// picking keeps slots that start together from each making a first key.
	picking *semaphore.Weighted
	// sealOnly is set by SealTo.
	sealOnly bool

	mu   sync.Mutex
	keys map[string]dataKey
	// current is the key that new data is sealed under. Check opens this one to learn whether the tenant's key is revoked.
	current string
}

type dataKey struct {
	wrapped string
	clear   []byte
	// by is the Wrapper's name for the key that opens wrapped, and noted is what the store says of that.
	by, noted string
}

func (r *Repository) NewKeyring() *Keyring {
	return &Keyring{repo: r, picking: semaphore.NewWeighted(1), keys: map[string]dataKey{}}
}

// Check asks the Wrapper, this very moment, to open the tenant's data key. If the key is revoked, the
// keyring forgets all that it holds. A tenant that has no data key yet gets its first.
func (k *Keyring) Check(ctx context.Context, w Wrapper) (err error) {
	k.mu.Lock()
	id, key := k.current, k.keys[k.current]
	k.mu.Unlock()
	if id == "" {
		_, err = k.pick(ctx, w)
	} else if key, err = k.recheck(ctx, w, id, key); err == nil {
		k.mu.Lock()
		if k.current == id { // unless it was forgotten meanwhile
			k.keys[id] = key
		}
		k.mu.Unlock()
	}
	if fault.CodeOf(err) == fault.KeyRevoked {
		k.Forget()
	}
	return err
}

// recheck opens a data key again. A failure counts only against the wrapping that is in the store, since another node may have rewrapped it.
func (k *Keyring) recheck(ctx context.Context, w Wrapper, id string, known dataKey) (dataKey, error) {
	key, failure := k.unwrap(ctx, w, known)
	if failure == nil {
		return key, nil
	}
	stored, err := k.read(ctx, id)
	switch {
	case err == nil && stored.wrapped != known.wrapped:
		return k.unwrap(ctx, w, stored)
	case err == nil || fault.CodeOf(failure) != fault.KeyRevoked:
		return dataKey{}, failure
	}
	// The store cannot say whether the refused wrapping is outdated. That does not matter if the key refuses all use.
	if _, probed := w.Wrap(ctx, []byte("probe")); fault.CodeOf(probed) == fault.KeyRevoked {
		return dataKey{}, failure
	}
	return dataKey{}, err
}

// Current is the id of the data key that was last checked, or empty. It is no secret.
func (k *Keyring) Current() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.current
}

// HasKey reports whether a data key is stored here, whole or not. Its id is random and
// it is never removed, so a repository that lacks one is not the repository that it came from.
func (r *Repository) HasKey(ctx context.Context, id string) (bool, error) {
	for _, folder := range []string{keysFolder, keyCopiesFolder} {
		if keys, err := r.objects.keysIn(ctx, folder, ""); keys[id] || err != nil {
			return keys[id], err
		}
	}
	return false, nil
}

func (k *Keyring) Forget() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.keys, k.current = map[string]dataKey{}, ""
}

// Copy returns a keyring with the same keys, which goes its own way from here on.
func (k *Keyring) Copy() *Keyring {
	k.mu.Lock()
	defer k.mu.Unlock()
	return &Keyring{repo: k.repo, picking: k.picking, sealOnly: k.sealOnly, keys: maps.Clone(k.keys), current: k.current}
}

// Rewrap wraps each data key again under the newest version of the tenant's key. No data is rewritten.
func (k *Keyring) Rewrap(ctx context.Context, w Wrapper) (count int, err error) {
	ids, err := k.repo.objects.keysIn(ctx, keysFolder, "")
	if err != nil {
		return 0, err
	}
	copies, err := k.repo.objects.keysIn(ctx, keyCopiesFolder, "")
	if err != nil {
		return 0, err
	}
	maps.Copy(ids, copies)
	for id := range sorted.Map(ids) {
		key, err := k.fetch(ctx, w, id)
		if err != nil {
			return count, err
		}
		if err := k.store(ctx, w, id, key.clear); err != nil {
			return count, err
		}
		count++
	}
	return count, nil
}

func (k *Keyring) currentID(ctx context.Context, w Wrapper) (string, error) {
	if id := k.Current(); id != "" {
		return id, nil
	}
	return k.pick(ctx, w)
}

// pick opens the first key in the store. Nodes that race to make one each use their own, which is harmless.
func (k *Keyring) pick(ctx context.Context, w Wrapper) (id string, err error) {
	if err := k.picking.Acquire(ctx, 1); err != nil {
		return "", errStore(err)
	}
	defer k.picking.Release(1)
	objects, err := k.repo.objects.list(ctx, keysFolder, "")
	if err != nil {
		return "", err
	}
	if len(objects) > 0 {
		id = objects[0].Key
		_, err = k.fetch(ctx, w, id)
	} else {
		fresh := make([]byte, keySize)
		_, _ = rand.Read(fresh)
		id = random(16)
		err = k.store(ctx, w, id, fresh)
	}
	if err != nil {
		return "", err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if _, known := k.keys[id]; known { // unless it was forgotten meanwhile
		k.current = id
	}
	return id, nil
}

func (k *Keyring) fetch(ctx context.Context, w Wrapper, id string) (dataKey, error) {
	key, err := k.read(ctx, id)
	if err == nil {
		key, err = k.unwrap(ctx, w, key)
	}
	if err != nil {
		return dataKey{}, err
	}
	k.remember(id, key)
	return key, nil
}

// read returns a data key as the store has it, wrapped.
func (k *Keyring) read(ctx context.Context, id string) (dataKey, error) {
	wrapped, found, err := readNote[string](ctx, k.repo.objects, keysFolder+escape(id))
	if !found && unlessDamaged(err) == nil {
		wrapped, found, err = readNote[string](ctx, k.repo.objects, keyCopiesFolder+escape(id))
	}
	if !found {
		return dataKey{}, cmp.Or(err, fault.New(fault.SnapshotDamaged, "the store has lost the data key %s%s%s; restore it from a backup", k.repo.objects.prefix, keysFolder, id))
	}
	by, _, err := readNote[string](ctx, k.repo.objects, wrapperNote(wrapped))
	if unlessDamaged(err) != nil { // a damaged one is written again
		return dataKey{}, err
	}
	return dataKey{wrapped: wrapped, by: by, noted: by}, nil
}

// unwrap also notes in the store which key did it. If that write fails, the next check tries again.
func (k *Keyring) unwrap(ctx context.Context, w Wrapper, key dataKey) (_ dataKey, err error) {
	if key.clear, key.by, err = w.Unwrap(ctx, key.wrapped, key.by); err != nil {
		return dataKey{}, err
	}
	if key.by != key.noted && writeNote(ctx, k.repo.objects, wrapperNote(key.wrapped), key.by) == nil {
		key.noted = key.by
	}
	return key, nil
}

func wrapperNote(wrapped string) string {
	sum := sha256.Sum256([]byte(wrapped))
	return wrappersFolder + hex.EncodeToString(sum[:16])
}

// store first proves that the new wrapping opens.
func (k *Keyring) store(ctx context.Context, w Wrapper, id string, clear []byte) error {
	wrapped, err := w.Wrap(ctx, clear)
	if err != nil {
		return err
	}
	key, err := k.unwrap(ctx, w, dataKey{wrapped: wrapped})
	if err != nil || !bytes.Equal(key.clear, clear) {
		return cmp.Or(err, fault.New(fault.Unavailable, "the tenant's key does not open what it has just wrapped"))
	}
	if key.noted != key.by {
		return fault.New(fault.Unavailable, "the snapshot store did not take the name of the tenant's key; try again")
	}
	if err := k.write(ctx, id, wrapped); err != nil {
		return err
	}
	k.remember(id, key)
	return nil
}

// write makes two copies, since all of a tenant's data depends on these few bytes.
func (k *Keyring) write(ctx context.Context, id, wrapped string) error {
	for _, folder := range []string{keyCopiesFolder, keysFolder} {
		if err := writeNote(ctx, k.repo.objects, folder+escape(id), wrapped); err != nil {
			return err
		}
	}
	return nil
}

func (k *Keyring) remember(id string, key dataKey) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.keys[id] = key
}

// key returns a data key, or a key that was sealed to one.
func (k *Keyring) key(ctx context.Context, w Wrapper, id string) (dataKey, error) {
	k.mu.Lock()
	key, known := k.keys[id]
	k.mu.Unlock()
	switch dataKeyID, encapsulated, sealed := strings.Cut(id, sealedSeparator); {
	case known:
		return key, nil
	case k.sealOnly:
		return dataKey{}, errSealOnly
	case sealed:
		return k.unseal(ctx, w, dataKeyID, encapsulated)
	}
	return k.fetch(ctx, w, id)
}

// derive gives one object its own key, bound to the tenant and to the object's name.
func (k *Keyring) derive(ctx context.Context, w Wrapper, id, object string) ([]byte, error) {
	key, err := k.key(ctx, w, id)
	if err != nil {
		return nil, err
	}
	return hkdf.Expand(sha256.New, key.clear, "yurt snapshot 1\n"+k.repo.objects.tenant+"\n"+object, keySize)
}
