// Package tarfile packs files and directory trees of this machine into a tar archive.
// Unlike tar.Writer.AddFS, it stores no owner's name or id, and takes names that are not UTF-8.
package tarfile

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

// Files is where a Packer reads. List returns the entries of a directory that are to be packed, in order.
type Files interface {
	Lstat(name string) (fs.FileInfo, error)
	Readlink(name string) (string, error)
	Open(name string) (*os.File, error)
	List(dir string) ([]fs.DirEntry, error)
}

// Packer adds to an archive. It keeps symbolic links as they are.
type Packer struct {
	Out   *tar.Writer
	Files Files
	// Edit may change the header of each file, directory and link.
	Edit func(*tar.Header)
	// Other is told of anything else, such as a socket, which is left out. An error ends the packing.
	Other func(from string, kind fs.FileMode) error
}

// AddTree packs the file or the tree at from under another name. The name "." packs only what is in a directory.
func (p Packer) AddTree(name, from string) error {
	info, err := p.Files.Lstat(from)
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	var content *os.File
	var children []fs.DirEntry
	switch info.Mode().Type() {
	case 0:
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		if content, err = p.Files.Open(from); err == nil {
			defer content.Close()
		}
	case fs.ModeSymlink:
		header.Linkname, err = p.Files.Readlink(from)
		header.Typeflag, header.Linkname = tar.TypeSymlink, filepath.ToSlash(header.Linkname)
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
		children, err = p.Files.List(from)
	default:
		return p.Other(from, info.Mode().Type())
	}
	if p.Edit(header); err == nil && name != "." {
		err = p.Add(header, content)
	}
	for _, child := range children {
		if err == nil {
			err = p.AddTree(path.Join(name, child.Name()), filepath.ToSlash(filepath.Join(from, child.Name())))
		}
	}
	return err
}

// Add writes one entry, with header.Size bytes of content.
func (p Packer) Add(header *tar.Header, content io.Reader) error {
	if err := p.Out.WriteHeader(header); err != nil || header.Size == 0 {
		return err
	}
	_, err := io.CopyN(p.Out, content, header.Size)
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%s shrank while it was being copied", header.Name)
	} else if err != nil {
		return fmt.Errorf("cannot copy all of %q: %w", path.Base(header.Name), err)
	}
	return nil
}
