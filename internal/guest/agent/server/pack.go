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
	"syscall"

	"github.com/yurt-sandbox/yurt/internal/guest/agent/proc"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
)

// pack sends a directory's content, or one file, as a tar archive. A link that is named is
// followed, and those inside are kept as links. Sockets, pipes and devices are left out.
//
// With envd.ExactHeader, which is for a copy between guests, entries have their owners, all their mode
// and their hard links, and what is mounted below the path is left out.
func pack(w http.ResponseWriter, r *http.Request, user proc.User) error {
	named := user.Path(r.URL.Query().Get("path"))
	root, err := filepath.EvalSymlinks(named)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/x-tar")
	buffered := bufio.NewWriterSize(w, transferChunk)
	archive := packer{tar.NewWriter(struct{ io.Writer }{buffered}), isExact(w, r), map[[2]uint64]string{}}
	err = filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist), err == nil && path == root && info.IsDir():
			return nil
		case err != nil:
			return err
		case path == root:
			return archive.add(path, filepath.Base(named), info)
		case isStaging(info.Name()) && info.IsDir():
			return fs.SkipDir
		case isStaging(info.Name()):
			return nil
		}
		name, err := filepath.Rel(root, path)
		if err != nil {
			return err
		}
		if err := archive.add(path, name, info); err != nil || !archive.exact || !info.IsDir() || !isMountPoint(path) {
			return err
		}
		return fs.SkipDir
	})
	if err != nil || archive.Close() != nil || buffered.Flush() != nil {
		panic(http.ErrAbortHandler) // a clean end would pass for the whole archive
	}
	return nil
}

// isExact also tells the caller that its wish is known.
func isExact(w http.ResponseWriter, r *http.Request) bool {
	w.Header()[envd.ExactHeader] = r.Header[envd.ExactHeader]
	return r.Header.Get(envd.ExactHeader) != ""
}

type packer struct {
	*tar.Writer
	exact bool
	// linked has, by device and inode, the first name of each file that has several.
	linked map[[2]uint64]string
}

func (p packer) header(name string, info fs.FileInfo) *tar.Header {
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	if stat := info.Sys().(*syscall.Stat_t); p.exact {
		header.Mode, header.Uid, header.Gid = int64(stat.Mode&^syscall.S_IFMT), int(stat.Uid), int(stat.Gid)
	}
	return header
}

// firstName returns the name under which a file is first packed.
func (p packer) firstName(name string, info fs.FileInfo) string {
	stat := info.Sys().(*syscall.Stat_t)
	if !p.exact || stat.Nlink < 2 {
		return name
	}
	inode := [2]uint64{stat.Dev, stat.Ino}
	p.linked[inode] = cmp.Or(p.linked[inode], name)
	return p.linked[inode]
}

func (p packer) add(path, name string, info fs.FileInfo) (err error) {
	header := p.header(name, info)
	switch {
	case info.IsDir():
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
		return p.WriteHeader(header)
	case info.Mode()&fs.ModeSymlink != 0:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(path); err != nil {
			return err
		}
		return p.WriteHeader(header)
	case !info.Mode().IsRegular():
		return nil
	}
	if first := p.firstName(name, info); first != name {
		header.Typeflag, header.Linkname = tar.TypeLink, first
		return p.WriteHeader(header)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err = file.Stat(); err != nil { // an upload may have replaced the file since it was listed
		return err
	}
	header = p.header(name, info)
	buffer := transferBuffers.Get().(*[transferChunk]byte)
	defer transferBuffers.Put(buffer)
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if isVirtual(path) { // the header needs a size, which only reading tells
		content, whole, err := fill(buffer[:], file)
		if err != nil || !whole {
			return cmp.Or(err, invalid("%q is too long to archive", path))
		}
		header.Size = int64(len(content))
		if err := p.WriteHeader(header); err != nil {
			return err
		}
		_, err = p.Write(content)
		return err
	}
	if err := p.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyBuffer(p.Writer, io.LimitReader(file, header.Size), buffer[:])
	return err
}
