package control

import (
	"bytes"
	"errors"
	"hash/maphash"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// OwnFiles writes what the agent puts in a guest's files, and remembers it so that an export can leave it out.
// It assumes nothing of the image: what stands in a file's way is replaced. It is not safe for concurrent use.
type OwnFiles struct {
	changes []*os.File
	files   map[string]*ownFile    // by a path that has no link in it
	dirs    map[string]fingerprint // those that were made for files, likewise
	seed    maphash.Seed
}

// ownFile is a file with lines of the agent's.
type ownFile struct {
	// parts are what the agent wrote. Each is whole lines.
	parts []string
	// first is the file without them, when the agent had first written to it.
	first fingerprint
	was   origin
}

type fingerprint struct {
	content        uint64
	mode, uid, gid uint32
}

// origin is what a file was before the agent wrote to it.
type origin int

const (
	absent    origin = iota
	inherited        // the root disk's, or nothing that is worth keeping
	users            // of a template's build, or of a command
)

// keeping says whose lines stay in a file beside the agent's.
type keeping int

const (
	keepNone keeping = iota
	keepUsers
	keepAll
)

// NewOwnFiles takes the layers that lie over the root disk.
func NewOwnFiles(changes []*os.File) *OwnFiles {
	return &OwnFiles{changes: changes, files: map[string]*ownFile{}, dirs: map[string]fingerprint{}, seed: maphash.MakeSeed()}
}

// Replace makes text the whole file.
func (o *OwnFiles) Replace(path string, mode fs.FileMode, text string) error {
	return o.put(path, mode, keepNone, text)
}

// Lead puts parts, in place of the last call's, before the lines that the user gave the file.
// The root disk's lines go, since they are those of the host that built the image.
func (o *OwnFiles) Lead(path string, parts ...string) error {
	return o.put(path, 0o644, keepUsers, parts...)
}

// Add puts parts, in place of the last call's, before all that the file has. It follows links.
func (o *OwnFiles) Add(path string, parts ...string) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return o.put(path, 0o644, keepAll, parts...)
}

// AddInHome is Add for a file below a user's home, whose owner gets what is new. Since root must not write
// where a user points, it does nothing if a link or the like is in the way. Nor does it make the home.
func (o *OwnFiles) AddInHome(home, name string, parts ...string) error {
	home, _ = filepath.EvalSymlinks(home)
	info, err := os.Stat(home)
	if err != nil || !info.IsDir() {
		return nil
	}
	path := filepath.Join(home, name)
	var missing []string
	for at, want := path, fs.FileMode(0); at != home; at, want = filepath.Dir(at), fs.ModeDir {
		if found, err := os.Lstat(at); err != nil {
			missing = append(missing, at)
		} else if found.Mode().Type() != want {
			return nil
		}
	}
	if err := o.put(path, 0o600, keepAll, parts...); err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	for _, made := range missing {
		if err := os.Lchown(made, int(owner.Uid), int(owner.Gid)); err != nil {
			return err
		}
		if dir, isDir := o.dirs[made]; isDir {
			dir.uid, dir.gid = owner.Uid, owner.Gid
			o.dirs[made] = dir
		} else if file := o.files[made]; file != nil {
			file.first.uid, file.first.gid = owner.Uid, owner.Gid
		}
	}
	return nil
}

// makeDir is MakeDir that remembers what it made. It returns the path without links.
func (o *OwnFiles) makeDir(path string) (string, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return filepath.EvalSymlinks(path)
	}
	parent, err := o.makeDir(filepath.Dir(path))
	if err != nil {
		return "", err
	}
	path = filepath.Join(parent, filepath.Base(path))
	if err := MakeDir(path, 0o755); err != nil {
		return "", err
	}
	info, err := os.Stat(path)
	if err == nil {
		o.dirs[path] = o.fingerprint(nil, info)
	}
	return path, err
}

func (o *OwnFiles) put(path string, mode fs.FileMode, keep keeping, parts ...string) error {
	dir, err := o.makeDir(filepath.Dir(path))
	if err != nil {
		return err
	}
	path = filepath.Join(dir, filepath.Base(path))
	info, err := os.Lstat(path)
	regular := err == nil && info.Mode().IsRegular()
	file, known := o.files[path]
	if !known {
		file = &ownFile{was: absent, parts: parts} // an earlier boot from this disk may have written them
		if regular && keep != keepNone && o.changed(path) {
			file.was = users
		} else if err == nil {
			file.was = inherited
		}
	}
	var rest []byte
	switch {
	case !regular:
		err = os.RemoveAll(path)
	case keep == keepAll, keep == keepUsers && (known || file.was == users):
		rest, err = file.rest(path)
	}
	if err != nil {
		return err
	}
	content := []byte(strings.Join(parts, ""))
	if info, err = overwrite(path, append(content, rest...), mode); err != nil {
		return err
	}
	if file.parts = parts; !known {
		file.first, o.files[path] = o.fingerprint(rest, info), file
	}
	return nil
}

func (o *OwnFiles) changed(path string) bool {
	return slices.ContainsFunc(o.changes, func(layer *os.File) bool {
		return unix.Fstatat(int(layer.Fd()), "."+path, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW) == nil
	})
}

func (o *OwnFiles) fingerprint(content []byte, info fs.FileInfo) fingerprint {
	stat := info.Sys().(*syscall.Stat_t)
	return fingerprint{maphash.Bytes(o.seed, content), stat.Mode, stat.Uid, stat.Gid}
}

// rest reads the file without the agent's parts.
func (f *ownFile) rest(path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	content = append([]byte("\n"), content...) // so that every line follows one
	for _, part := range f.parts {
		content = bytes.Replace(content, []byte("\n"+part), []byte("\n"), 1)
	}
	return content[1:], err
}

// overwrite frees no block first, so a full disk does not cost the file.
func overwrite(path string, content []byte, mode fs.FileMode) (fs.FileInfo, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, mode)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if _, err := file.Write(content); err != nil {
		return nil, err
	}
	if err := file.Truncate(int64(len(content))); err != nil {
		return nil, err
	}
	return file.Stat()
}

// MakeDir makes a directory, with its parents, unless the path leads to one. It replaces a file or a dangling link.
func MakeDir(path string, mode fs.FileMode) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil
	}
	if parent := filepath.Dir(path); parent != path {
		if err := MakeDir(parent, 0o755); err != nil {
			return err
		}
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(os.Mkdir(path, mode), os.Chmod(path, mode))
}
