package server

import (
	"archive/tar"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/yurt-sandbox/yurt/internal/guest/agent/proc"
)

// unpack writes a tar archive into a directory, for the user. With envd.ExactHeader, entries keep their owners and all their mode.
func unpack(w http.ResponseWriter, r *http.Request, user proc.User) error {
	u := unpacker{tar.NewReader(r.Body), user.Path(r.URL.Query().Get("path")), user, isExact(w, r)}
	if err := u.extract(); err != nil {
		return afterDraining(r, err)
	}
	w.WriteHeader(http.StatusNoContent)
	return afterDraining(r, nil) // an archive ends in padding
}

type unpacker struct {
	archive *tar.Reader
	dir     string
	user    proc.User
	exact   bool
}

func (u unpacker) owner(header *tar.Header) proc.User {
	if u.exact {
		return proc.User{UID: header.Uid, GID: header.Gid}
	}
	return u.user
}

func (u unpacker) mode(header *tar.Header) fs.FileMode {
	if u.exact {
		return header.FileInfo().Mode() &^ fs.ModeType
	}
	return fs.FileMode(header.Mode).Perm()
}

func (u unpacker) extract() error {
	if err := makeDirs(u.dir, u.user); err != nil {
		return err
	}
	var dirs []*tar.Header
	for {
		header, err := u.archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return invalid("reading the archive: %v", err)
		}
		if !filepath.IsLocal(header.Name) {
			return invalid("the archive's entry %q leads out of the directory", header.Name)
		}
		if err := u.extractEntry(header); err != nil {
			return err
		}
		if header.Typeflag == tar.TypeDir && filepath.Clean(header.Name) != "." {
			dirs = append(dirs, header)
		}
	}
	for _, header := range slices.Backward(dirs) { // last, since filling a directory changes its time
		if err := u.restoreAttributes(header); err != nil {
			return err
		}
	}
	return nil
}

func (u unpacker) extractEntry(header *tar.Header) error {
	path, user := filepath.Join(u.dir, header.Name), u.owner(header)
	switch header.Typeflag {
	case tar.TypeXGlobalHeader:
		return nil
	case tar.TypeDir:
		return makeDirs(path, user)
	case tar.TypeReg:
		attrs := attributes{owner: user, mode: new(u.mode(header))}
		if header.ModTime.Unix() > 0 {
			attrs.modified = header.ModTime
		}
		return store(path, uploadReader{u.archive}, attrs)
	case tar.TypeSymlink:
		return storeLink(path, user, func(name string) error {
			return cmp.Or(os.Symlink(header.Linkname, name), os.Lchown(name, user.UID, user.GID))
		})
	case tar.TypeLink:
		if !filepath.IsLocal(header.Linkname) {
			return invalid("the archive's entry %q is a hard link out of the directory", header.Name)
		}
		return storeLink(path, user, func(name string) error { return os.Link(filepath.Join(u.dir, header.Linkname), name) })
	}
	return invalid("the archive's entry %q is not a file, a directory or a link", header.Name)
}

func storeLink(path string, user proc.User, create func(name string) error) error {
	if err := makeDirs(filepath.Dir(path), user); err != nil {
		return err
	}
	return replace(path, func(name string) error {
		err := create(name)
		if err == nil {
			_ = syscall.Rmdir(path) // only an empty directory gives way, and a rename would not remove it
		}
		return err
	})
}

// restoreAttributes gives a directory its mode and time.
func (u unpacker) restoreAttributes(header *tar.Header) error {
	path := filepath.Join(u.dir, header.Name)
	if isVirtual(path) {
		return nil
	}
	if err := os.Chmod(path, u.mode(header)); err != nil || header.ModTime.Unix() <= 0 {
		return err
	}
	return os.Chtimes(path, header.ModTime, header.ModTime)
}
