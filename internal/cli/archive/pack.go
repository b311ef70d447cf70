// Package archive moves directory trees between this machine and tar streams, for yurt cp.
// A stream to unpack comes from a guest, so it is treated as hostile.
package archive

import (
	"archive/tar"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/yurt-sandbox/yurt/internal/tarfile"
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
