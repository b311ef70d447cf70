// Package archive moves directory trees between this machine and tar streams, for yurt cp.
// A stream to unpack comes from a guest, so it is treated as hostile.
package archive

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

// Skipped is told of each entry that is neither a file, a directory nor a link, and so is left out.
type Skipped func(name string)

// Pack writes the file or tree at source as a tar stream in which it is called name.
// The name "." packs only what is in a directory. If source is itself a link, it is followed; links below it are kept.
func Pack(w io.Writer, source, name string, skipped Skipped) error {
	source, err := filepath.EvalSymlinks(source)
	if err != nil {
		return err
	}
	tw := tar.NewWriter(w)
	err = filepath.WalkDir(source, func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		relative, err := filepath.Rel(source, file)
		if err != nil {
			return err
		}
		packedName := path.Join(name, filepath.ToSlash(relative))
		if packedName == "." {
			return nil
		}
		if entry.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
			skipped(file)
			return nil
		}
		return packEntry(tw, file, packedName, entry)
	})
	if err != nil {
		return err
	}
	return tw.Close()
}

func packEntry(tw *tar.Writer, file, name string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	// The header is built by hand so that this machine's user and group names stay here.
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
	switch {
	case info.IsDir():
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
		return tw.WriteHeader(header)
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(file)
		if err != nil {
			return err
		}
		header.Typeflag, header.Linkname = tar.TypeSymlink, filepath.ToSlash(target)
		return tw.WriteHeader(header)
	}

	content, err := os.Open(file)
	if err != nil {
		return err
	}
	defer content.Close()
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if err := tw.WriteHeader(header); err != nil {
		return err
	}
	if _, err = io.CopyN(tw, content, header.Size); errors.Is(err, io.EOF) {
		return fmt.Errorf("%s shrank while it was being copied", file)
	}
	return err
}
