// Package localdir packs what has changed in a task's local/ directory, for its guest.
package localdir

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"
)

// Changes returns a tar archive of what has changed in dir since a time, or nil if nothing has and always is false.
func Changes(dir string, since time.Time, always bool) (io.ReadCloser, error) {
	root, err := openLocal(dir)
	if err != nil {
		return nil, err
	}
	names, err := changedSince(root, since)
	if err != nil || len(names) == 0 && !always {
		return nil, errors.Join(err, root.Close())
	}
	archive, feed := io.Pipe()
	go func() {
		defer root.Close()
		feed.CloseWithError(writeArchive(feed, root, names))
	}()
	return archive, nil
}

// openLocal confines all reads to dir, which must not itself be a link: secrets/ lies right beside it.
func openLocal(dir string) (*os.Root, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	opened, openedErr := root.Stat(".")
	named, namedErr := os.Lstat(dir)
	if openedErr != nil || namedErr != nil || !os.SameFile(opened, named) {
		_ = root.Close()
		return nil, fmt.Errorf("%s is not a plain directory", dir)
	}
	return root, nil
}

// changedSince goes by the inode's change time, which a rename sets and an archive cannot backdate.
func changedSince(root *os.Root, since time.Time) (names []string, err error) {
	err = fs.WalkDir(root.FS(), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		info, err := root.Lstat(name)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		if time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix()).After(since) {
			names = append(names, name)
		}
		return nil
	})
	return names, err
}

func writeArchive(w io.Writer, root *os.Root, names []string) error {
	archive := tar.NewWriter(w)
	for _, name := range names {
		if err := addEntry(archive, root, name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return archive.Close()
}

// addEntry stores a link as a link, to be resolved in the guest. It leaves out devices, sockets and FIFOs.
func addEntry(archive *tar.Writer, root *os.Root, name string) error {
	info, err := root.Lstat(name)
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
		return archive.WriteHeader(header)
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = root.Readlink(name); err != nil {
			return err
		}
		return archive.WriteHeader(header)
	case 0:
		file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		if info, err = file.Stat(); err != nil { // it may have been replaced since
			return err
		}
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		_, err = io.CopyN(archive, file, header.Size)
		return err
	default:
		return nil
	}
}
