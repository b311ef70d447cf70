// Package archive moves directory trees between this machine and tar streams, for yurt cp.
// A stream to unpack comes from a guest, so it is treated as hostile.
package archive

import (
	"archive/tar"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/tarfile"
)

// Unpack extracts a tar stream into root. Nothing outside root is created, changed or linked to by a hard link,
// whatever the stream says and whatever links root already holds. As with cp, modes pass through the umask,
// and a directory that exists keeps its own. Owners and the setuid, setgid and sticky bits are dropped.
func Unpack(root *os.Root, r io.Reader, skipped Skipped) error {
	u := unpacker{root: root, skipped: skipped, files: map[string]bool{}}
	tr := tar.NewReader(r)
	for {
		header, err := tr.Next()
		if errors.Is(err, io.EOF) {
			return u.finishDirectories()
		}
		if err != nil {
			return fmt.Errorf("reading the archive: %w", err)
		}
		if err := u.entry(header, tr); err != nil {
			return err
		}
	}
}

type unpacker struct {
	root    *os.Root
	skipped Skipped
	// files are the regular files made so far. Only they may be the target of a hard link.
	files map[string]bool
	made  []directory
}

type directory struct {
	name     string
	mode     fs.FileMode
	modified time.Time
}

func (u *unpacker) entry(header *tar.Header, content io.Reader) error {
	name := filepath.Clean(filepath.FromSlash(header.Name))
	if !filepath.IsLocal(name) {
		return fmt.Errorf("refusing %q: it lies outside the destination", header.Name)
	}
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	if err := u.root.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		return err
	}
	mode := fs.FileMode(header.Mode & 0o777)
	switch header.Typeflag {
	case tar.TypeDir:
		return u.directory(directory{name, mode, header.ModTime})
	case tar.TypeReg:
		u.files[name] = true
		return WriteFile(u.root, name, mode, header.ModTime, content)
	case tar.TypeSymlink:
		if err := vacate(u.root, name); err != nil {
			return err
		}
		delete(u.files, name)
		return u.root.Symlink(filepath.FromSlash(header.Linkname), name)
	case tar.TypeLink:
		target := filepath.Clean(filepath.FromSlash(header.Linkname))
		if !u.files[target] || target == name {
			return fmt.Errorf("refusing %q: it is a hard link to %q, which is not a file of the archive", header.Name, header.Linkname)
		}
		if err := vacate(u.root, name); err != nil {
			return err
		}
		return u.root.Link(target, name)
	default:
		u.skipped(header.Name)
		return nil
	}
}

func (u *unpacker) directory(dir directory) error {
	// The directory stays writable until all of its entries are unpacked.
	err := u.root.Mkdir(dir.name, dir.mode|0o700)
	if err == nil {
		u.made = append(u.made, dir)
		return nil
	}
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	if info, err := u.root.Lstat(dir.name); err != nil || !info.IsDir() {
		return fmt.Errorf("cannot overwrite %s with a directory", dir.name)
	}
	return nil
}

func (u *unpacker) finishDirectories() error {
	for _, dir := range slices.Backward(u.made) {
		info, err := u.root.Stat(dir.name)
		if err != nil {
			return err
		}
		if err := u.root.Chtimes(dir.name, time.Time{}, dir.modified); err != nil {
			return err
		}
		if err := u.root.Chmod(dir.name, info.Mode().Perm()&dir.mode); err != nil {
			return err
		}
	}
	return nil
}

// WriteFile makes a new file in root. What had that name is never written through, and is replaced
// only once all of the content has arrived.
func WriteFile(root *os.Root, name string, mode fs.FileMode, modified time.Time, content io.Reader) error {
	if info, err := root.Lstat(name); err == nil && info.IsDir() {
		return errDirectoryInTheWay(name)
	}
	partial := filepath.Join(filepath.Dir(name), PartialPrefix+rand.Text())
	file, err := root.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode.Perm())
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", filepath.Join(root.Name(), name), errors.Unwrap(err))
	}
	_, err = io.Copy(file, content)
	if err = errors.Join(err, file.Close(), root.Chtimes(partial, time.Time{}, modified)); err == nil {
		err = root.Rename(partial, name)
	}
	if err != nil {
		_ = root.Remove(partial)
	}
	return err
}

// PartialPrefix begins the name of a file that is still arriving.
const PartialPrefix = ".yurt-partial-"

func errDirectoryInTheWay(name string) error {
	return fmt.Errorf("cannot overwrite the directory %s with a file", name)
}

// vacate frees a name for a link. Like cp, it never removes a directory.
func vacate(root *os.Root, name string) error {
	info, err := root.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.IsDir():
		return errDirectoryInTheWay(name)
	}
	return root.Remove(name)
}

// Skipped is told of each entry that is neither a file, a directory nor a link, and so is left out.
type Skipped func(name string)

// Pack writes the file or tree at source as a tar stream in which it is called name.
// The name "." packs only what is in a directory. If source is itself a link, it is followed; links below it are kept.
func Pack(w io.Writer, source, name string, skipped Skipped) error {
	source, err := filepath.EvalSymlinks(source)
	if err != nil {
		return err
	}
	packer := tarfile.Packer{
		Out: tar.NewWriter(w), Files: hostFiles{},
		Edit: func(header *tar.Header) {
			header.Format = tar.FormatPAX // which keeps times to the nanosecond
			if header.Typeflag == tar.TypeDir {
				header.Name += "/"
			}
		},
		Other: func(from string, _ fs.FileMode) error {
			skipped(filepath.FromSlash(from))
			return nil
		},
	}
	if err := packer.AddTree(path.Clean(name), filepath.ToSlash(source)); err != nil {
		return err
	}
	return packer.Out.Close()
}

type hostFiles struct{}

func (hostFiles) Lstat(name string) (fs.FileInfo, error) { return os.Lstat(name) }
func (hostFiles) Readlink(name string) (string, error)   { return os.Readlink(name) }
func (hostFiles) Open(name string) (*os.File, error)     { return os.Open(name) }
func (hostFiles) List(dir string) ([]fs.DirEntry, error) { return os.ReadDir(dir) }
