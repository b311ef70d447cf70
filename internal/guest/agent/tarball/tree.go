package tarball

import (
	"archive/tar"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Pack writes what is in root, but for sockets.
func Pack(to io.Writer, root string) error {
	archive, linked := tar.NewWriter(to), map[uint64]string{}
	err := filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == root || info.Mode().Type() == fs.ModeSocket {
			return err
		}
		header, err := Header(root, path[len(root):], info)
		if err != nil {
			return err
		}
		if stat := info.Sys().(*syscall.Stat_t); stat.Nlink > 1 && !info.IsDir() {
			if first, seen := linked[stat.Ino]; seen {
				return archive.WriteHeader(&tar.Header{Typeflag: tar.TypeLink, Name: header.Name, Linkname: first})
			}
			linked[stat.Ino] = header.Name
		}
		if err := archive.WriteHeader(header); err != nil || header.Size == 0 {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		_, err = io.Copy(archive, file)
		return err
	})
	return cmp.Or(err, archive.Close())
}

// Unpack fills an empty directory with what Pack wrote. It trusts the archive, which is the guest's own.
func Unpack(from io.Reader, root string) error {
	var dirs []*tar.Header
	for archive := tar.NewReader(from); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err == nil {
			err = create(root, header, archive)
		}
		if err != nil {
			return err
		}
		if header.Typeflag == tar.TypeDir {
			dirs = append(dirs, header) // what is put in it would change its time
		} else if header.Typeflag != tar.TypeLink {
			if err := describe(root, header); err != nil {
				return err
			}
		}
	}
	for _, header := range slices.Backward(dirs) {
		if err := describe(root, header); err != nil {
			return err
		}
	}
	return nil
}

var nodeTypes = map[byte]uint32{tar.TypeChar: unix.S_IFCHR, tar.TypeBlock: unix.S_IFBLK, tar.TypeFifo: unix.S_IFIFO}

func create(root string, header *tar.Header, content io.Reader) error {
	path := filepath.Join(root, header.Name)
	switch header.Typeflag {
	case tar.TypeDir:
		return os.Mkdir(path, 0o700)
	case tar.TypeLink:
		return os.Link(filepath.Join(root, header.Linkname), path)
	case tar.TypeSymlink:
		return os.Symlink(header.Linkname, path)
	case tar.TypeReg:
		file, err := os.Create(path)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return errors.Join(err, file.Close())
	}
	return unix.Mknod(path, nodeTypes[header.Typeflag], int(unix.Mkdev(uint32(header.Devmajor), uint32(header.Devminor))))
}

// describe sets the owner first, since that clears set-user-id bits and capabilities.
func describe(root string, header *tar.Header) error {
	path := filepath.Join(root, header.Name)
	err := os.Lchown(path, header.Uid, header.Gid)
	if header.Typeflag != tar.TypeSymlink {
		err = errors.Join(err, unix.Chmod(path, uint32(header.Mode&0o7777)))
	}
	for key, value := range header.PAXRecords {
		if name, is := strings.CutPrefix(key, Attribute); is {
			err = errors.Join(err, unix.Lsetxattr(path, name, []byte(value), 0))
		}
	}
	modified := unix.NsecToTimespec(header.ModTime.UnixNano())
	return errors.Join(err, unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW))
}
