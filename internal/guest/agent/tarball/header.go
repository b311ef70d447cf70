// Package tarball copies a guest's files to and from a tar with nothing lost: owners, devices, hard links and extended attributes.
package tarball

import (
	"archive/tar"
	"errors"
	"io/fs"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Attribute starts the key of a header's record that holds an extended attribute.
const Attribute = "SCHILY.xattr."

// Header describes the file at root+name, where name starts with a slash.
func Header(root, name string, info fs.FileInfo) (header *tar.Header, err error) {
	var target string
	if info.Mode().Type() == fs.ModeSymlink {
		if target, err = os.Readlink(root + name); err != nil {
			return nil, err
		}
	}
	if header, err = tar.FileInfoHeader(unnamed{info}, target); err != nil {
		return nil, err
	}
	if header.Name = name[1:]; info.IsDir() {
		header.Name += "/"
	}
	header.Format, header.AccessTime, header.ChangeTime = tar.FormatPAX, time.Time{}, time.Time{}
	header.PAXRecords, err = attributes(root + name)
	return header, err
}

// unnamed spares each file a look into /etc/passwd.
type unnamed struct{ fs.FileInfo }

func (unnamed) Uname() (string, error) { return "", nil }
func (unnamed) Gname() (string, error) { return "", nil }

// attributes reads a file's extended attributes, such as its capabilities, as a tar has them.
func attributes(path string) (map[string]string, error) {
	names, err := readSized(func(to []byte) (int, error) { return unix.Llistxattr(path, to) })
	if errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	}
	records := map[string]string{}
	for name := range strings.SplitSeq(names, "\x00") {
		if err == nil && name != "" {
			records[Attribute+name], err = readSized(func(to []byte) (int, error) { return unix.Lgetxattr(path, name, to) })
		}
	}
	if err != nil {
		return nil, &fs.PathError{Op: "read the attributes of", Path: path, Err: err}
	}
	return records, nil
}

// readSized calls a function of the kernel's that tells the size when it is given no buffer.
func readSized(read func([]byte) (int, error)) (string, error) {
	size, err := read(nil)
	if err != nil || size == 0 {
		return "", err
	}
	buffer := make([]byte, size)
	size, err = read(buffer)
	return string(buffer[:max(size, 0)]), err
}
