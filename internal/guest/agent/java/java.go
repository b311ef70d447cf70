// Package java has a guest's Java runtimes trust the tenant's CA.
package java

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
)

const (
	// A Java runtime trusts its overrideFile if it has one, and otherwise its storeFile.
	storeFile    = "cacerts"
	overrideFile = "jssecacerts"
	// maxKeystore is over ten times the size of a runtime's.
	maxKeystore = 2 << 20

	// The aliases of the agent's entries begin with ownAlias, and those of the CA with caAlias.
	ownAlias = "yurt:"
	caAlias  = ownAlias + "ca:"
	// debianAlias is what Debian's ca-certificates-java calls the CA.
	debianAlias = "debian:yurt.pem"
)

// storeDirs lead from a program's directory to its runtime's stores: in most, in JDK 8, and in what jpackage makes.
var storeDirs = []string{"../lib/security", "../jre/lib/security", "../lib/runtime/lib/security"}

// Trust has every Java runtime trust the CA, wherever and whenever it was installed. As a runtime's
// program starts, long before it can open a connection, it gets an overrideFile with the CA and all of its storeFile.
//
// JAVA_TOOL_OPTIONS could name a store too. But every JVM would then say so on stderr, and ignore what its user has added to its own.
type Trust struct {
	watching sync.Once

	mu   sync.Mutex
	ca   [][]byte
	dirs map[string]bool // of the runtimes that have started
}

// Hold keeps every store as it is, and whole, until release is called.
func (j *Trust) Hold() (release func()) {
	j.mu.Lock()
	return j.mu.Unlock
}

// Watch begins to look out for runtimes. It may be called again.
func (j *Trust) Watch() {
	j.watching.Do(func() {
		if err := watchExecs("/", j.started); err != nil {
			slog.Warn("Java will not trust the CA", "error", err)
		}
	})
}

func (j *Trust) started(program string) (isJava bool) {
	for _, dir := range storeDirs {
		dir = filepath.Join(filepath.Dir(program), dir)
		// Debian's is a link, which dangles until its package has run Java.
		if _, err := os.Lstat(filepath.Join(dir, storeFile)); err != nil {
			continue
		}
		j.mu.Lock()
		defer j.mu.Unlock()
		if j.dirs == nil {
			j.dirs = map[string]bool{}
		}
		j.dirs[dir] = true
		j.update(dir)
		return true
	}
	return false
}

// Set replaces the CA. That also reaches a JVM that runs already, unless it has read its store.
func (j *Trust) Set(ca [][]byte) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.ca = ca
	for dir := range j.dirs {
		j.update(dir)
	}
}

// update needs mu. A runtime that has been removed is no failure.
func (j *Trust) update(dir string) {
	if err := writeOverride(dir, j.ca); err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Warn("a Java runtime may not trust the CA", "dir", dir, "error", err)
	}
}

// writeOverride leaves alone an override that the user made, and keeps what the user added to the agent's.
func writeOverride(dir string, ca [][]byte) error {
	path := filepath.Join(dir, overrideFile)
	was := readKeystore(path)
	old := decodeKeystore(was)
	if _, err := os.Lstat(path); err == nil && !slices.ContainsFunc(old, keystoreEntry.isOwn) {
		return nil
	}
	store, runtimes := old.without(keystoreEntry.isOwn), runtimeCAs(dir)
	// A store that cannot be read must not be hidden.
	if len(store) == 0 && (len(ca) == 0 || len(runtimes) == 0) {
		return os.Remove(path)
	}
	for i, der := range ca {
		store = append(store, keystoreEntry{alias: caAlias + strconv.Itoa(i), der: der})
	}
	for i, entry := range runtimes {
		store = append(store, keystoreEntry{alias: ownAlias + strconv.Itoa(i), der: entry.der})
	}
	now := store.encode()
	if bytes.Equal(now, was) {
		return nil
	}
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if err := atomicfile.WriteVolatile(path, now, 0o644); err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	return os.Lchown(path, int(owner.Uid), int(owner.Gid))
}

func runtimeCAs(dir string) keystore {
	data := readKeystore(filepath.Join(dir, storeFile))
	if store := decodeKeystore(data); store != nil {
		return store.without(keystoreEntry.isCA)
	}
	return scanCertificates(data)
}

func (e keystoreEntry) isOwn() bool { return strings.HasPrefix(e.alias, ownAlias) }
func (e keystoreEntry) isCA() bool {
	return strings.HasPrefix(e.alias, caAlias) || e.alias == debianAlias
}

// readKeystore returns nil for anything but a file of a store's size.
func readKeystore(path string) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxKeystore {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, maxKeystore))
	return data
}

// WithoutCA returns what a template keeps of a Java store that has the CA, which is nil if the agent wrote all of it.
// It goes by the content, since a runtime may have been moved or copied.
func WithoutCA(path string) (kept []byte, hasCA bool) {
	if name := filepath.Base(path); name != storeFile && name != overrideFile {
		return nil, false
	}
	store := decodeKeystore(readKeystore(path))
	if hasCA = slices.ContainsFunc(store, keystoreEntry.isCA); !hasCA || len(store.without(keystoreEntry.isOwn)) == 0 {
		return nil, hasCA
	}
	return store.without(keystoreEntry.isCA).encode(), true
}
