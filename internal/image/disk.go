package image

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"
)

// lostAndFound is a directory that the ext4 writer always makes.
const lostAndFound = "lost+found"

// writeDisk writes the tree that fill makes. The same tree always gives the same bytes.
// content is an empty file, which holds the files' bytes meanwhile.
func writeDisk(out, content *os.File, limit int64, fill func(*tree) error) error {
	t := newTree(content, limit)
	if err := fill(t); err != nil {
		return err
	}
	if err := t.content.Flush(); err != nil {
		return err
	}
	if e := t.root.children[lostAndFound]; e != nil && e.file == whiteout {
		e.file = &file{kind: tar.TypeDir, mode: 0o700, opaque: true}
	} else if e != nil && !e.isDir() {
		return invalid("/%s must be a directory; remove or rename it", lostAndFound)
	}

	// The ext4 writer can neither replace nor remove, so it gets each name once, and parents first.
	reader, writer := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := t.writeArchive(writer, content)
		writer.CloseWithError(err)
		written <- err
	}()
	err := tar2ext4.ConvertTarToExt4(reader, out, tar2ext4.MaximumDiskSize(limit))
	_ = reader.Close()
	if cause := <-written; cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		return cause
	}
	switch {
	case err == nil:
		return padInodeBitmaps(out)
	case isHosts(err):
		return err
	case strings.Contains(err.Error(), "disk exceeded maximum size"): // its type is not exported
		return tooLarge(limit)
	}
	return invalid("the files do not fit an ext4 disk: %.300q", err.Error())
}

func (t *tree) writeArchive(to io.Writer, content io.ReaderAt) error {
	buffered := bufio.NewWriterSize(to, 256<<10)
	archive, buffer := tar.NewWriter(buffered), make([]byte, 256<<10)
	// Paths are put together anew for each link, since all of them together could be gigabytes.
	type place struct {
		dir  *entry
		name string
	}
	first, dirNames := map[*file]place{}, map[*entry]string{}
	pathOf := func(p place) string {
		parts := []string{p.name}
		for dir := p.dir; dir != t.root; dir = dir.parent {
			parts = append(parts, dirNames[dir])
		}
		slices.Reverse(parts)
		return "/" + strings.Join(parts, "/")
	}

	var write func(e *entry, dirPath, name string) error
	write = func(e *entry, dirPath, name string) error {
		header := e.header(dirPath + name)
		if err := t.paths.take(int64(len(header.Name))); err != nil {
			return err
		}
		if e.isDir() {
			dirNames[e] = name
			header.Name += "/"
		} else if linked, seen := first[e.file]; seen {
			header = &tar.Header{Typeflag: tar.TypeLink, Name: header.Name, Linkname: pathOf(linked)}
		} else if e.file != whiteout {
			first[e.file] = place{e.parent, name}
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(archive, io.NewSectionReader(content, e.offset, header.Size), buffer); err != nil {
			return err
		}
		for _, child := range slices.Sorted(maps.Keys(e.children)) {
			if err := write(e.children[child], header.Name, child); err != nil {
				return err
			}
		}
		return nil
	}
	if err := write(t.root, "", ""); err != nil {
		return err
	}
	return cmp.Or(archive.Close(), buffered.Flush())
}

// padInodeBitmaps sets the bits past each group's last inode. The ext4 writer leaves them clear, and e2fsck calls that damage.
func padInodeBitmaps(disk *os.File) error {
	const (
		blockSize, descriptorSize     = 4096, 32
		inodeCountAt, inodesInGroupAt = 1024 + 0x00, 1024 + 0x28 // in the superblock
		inodeBitmapAt                 = 0x04                     // in a group's descriptor
	)
	var failure error
	number := func(at int64) int64 {
		var field [4]byte
		if failure == nil {
			_, failure = disk.ReadAt(field[:], at)
		}
		return int64(binary.LittleEndian.Uint32(field[:]))
	}
	inodes, perGroup := number(inodeCountAt), number(inodesInGroupAt)
	padding := bytes.Repeat([]byte{0xff}, int(blockSize-perGroup/8))
	for group := int64(0); group*perGroup < inodes && failure == nil; group++ {
		if bitmap := number(blockSize + group*descriptorSize + inodeBitmapAt); failure == nil {
			_, failure = disk.WriteAt(padding, bitmap*blockSize+perGroup/8)
		}
	}
	return failure
}
