package server

import (
	"archive/tar"
	"bufio"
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

// pack sends a directory's content, or one file, as a tar archive. A link that is named is
// followed, and those inside are kept as links. Sockets, pipes and devices are left out.
func pack(w http.ResponseWriter, r *http.Request, user proc.User) error {
	named := user.Path(r.URL.Query().Get("path"))
	root, err := filepath.EvalSymlinks(named)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/x-tar")
	buffered := bufio.NewWriterSize(w, transferChunk)
	archive := tar.NewWriter(struct{ io.Writer }{buffered})
	err = filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist), err == nil && path == root && info.IsDir():
			return nil
		case err != nil:
			return err
		case path == root:
			return packEntry(archive, path, filepath.Base(named), info)
		case isStaging(info.Name()) && info.IsDir():
			return fs.SkipDir
		case isStaging(info.Name()):
			return nil
		}
		name, err := filepath.Rel(root, path)
		if err != nil {
			return err
		}
		return packEntry(archive, path, name, info)
	})
	if err != nil || archive.Close() != nil || buffered.Flush() != nil {
		panic(http.ErrAbortHandler) // a clean end would pass for the whole archive
	}
	return nil
}

func packEntry(archive *tar.Writer, path, name string, info fs.FileInfo) (err error) {
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	switch {
	case info.IsDir():
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
		return archive.WriteHeader(header)
	case info.Mode()&fs.ModeSymlink != 0:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(path); err != nil {
			return err
		}
		return archive.WriteHeader(header)
	case !info.Mode().IsRegular():
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err = file.Stat(); err != nil { // an upload may have replaced the file since it was listed
		return err
	}
	header.Mode, header.ModTime = int64(info.Mode().Perm()), info.ModTime()
	buffer := transferBuffers.Get().(*[transferChunk]byte)
	defer transferBuffers.Put(buffer)
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if isVirtual(path) { // the header needs a size, which only reading tells
		content, whole, err := fill(buffer[:], file)
		if err != nil || !whole {
			return cmp.Or(err, invalid("%q is too long to archive", path))
		}
		header.Size = int64(len(content))
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		_, err = archive.Write(content)
		return err
	}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyBuffer(archive, io.LimitReader(file, header.Size), buffer[:])
	return err
}

// unpack writes a tar archive into a directory, for the user.
func unpack(w http.ResponseWriter, r *http.Request, user proc.User) error {
	if err := extract(tar.NewReader(r.Body), user.Path(r.URL.Query().Get("path")), user); err != nil {
		return afterDraining(r, err)
	}
	w.WriteHeader(http.StatusNoContent)
	return afterDraining(r, nil) // an archive ends in padding
}

func extract(archive *tar.Reader, dir string, user proc.User) error {
	if err := makeDirs(dir, user); err != nil {
		return err
	}
	var dirs []*tar.Header
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return invalid("reading the archive: %v", err)
		}
		if !filepath.IsLocal(header.Name) {
			return invalid("the archive's entry %q leads out of the directory", header.Name)
		}
		if err := extractEntry(archive, header, dir, user); err != nil {
			return err
		}
		if header.Typeflag == tar.TypeDir && filepath.Clean(header.Name) != "." {
			dirs = append(dirs, header)
		}
	}
	for _, header := range slices.Backward(dirs) { // last, since filling a directory changes its time
		if err := restoreAttributes(filepath.Join(dir, header.Name), header); err != nil {
			return err
		}
	}
	return nil
}

func extractEntry(archive *tar.Reader, header *tar.Header, dir string, user proc.User) error {
	path := filepath.Join(dir, header.Name)
	switch header.Typeflag {
	case tar.TypeXGlobalHeader:
		return nil
	case tar.TypeDir:
		return makeDirs(path, user)
	case tar.TypeReg:
		attrs := attributes{owner: user, mode: new(fs.FileMode(header.Mode).Perm())}
		if header.ModTime.Unix() > 0 {
			attrs.modified = header.ModTime
		}
		return store(path, uploadReader{archive}, attrs)
	case tar.TypeSymlink:
		return storeLink(path, user, func(name string) error {
			return cmp.Or(os.Symlink(header.Linkname, name), os.Lchown(name, user.UID, user.GID))
		})
	case tar.TypeLink:
		if !filepath.IsLocal(header.Linkname) {
			return invalid("the archive's entry %q is a hard link out of the directory", header.Name)
		}
		return storeLink(path, user, func(name string) error { return os.Link(filepath.Join(dir, header.Linkname), name) })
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
func restoreAttributes(path string, header *tar.Header) error {
	if isVirtual(path) {
		return nil
	}
	if err := os.Chmod(path, fs.FileMode(header.Mode).Perm()); err != nil || header.ModTime.Unix() <= 0 {
		return err
	}
	return os.Chtimes(path, header.ModTime, header.ModTime)
}
