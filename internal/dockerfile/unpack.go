package dockerfile

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"errors"
	"io"
	"path"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// unpack writes the entries of a tar archive under dir. As with Docker, a file is one by its content and not its name.
func (p *packer) unpack(dir, from string) (isArchive bool, err error) {
	file, err := p.tar.Files.Open(from)
	if err != nil {
		return false, err
	}
	defer file.Close()
	archive, header := openArchive(file)
	if header == nil {
		return false, nil
	}
	if err := p.tar.Add(&tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o755, ModTime: fixedTime}, nil); err != nil {
		return true, err
	}
	for ; err == nil; header, err = archive.Next() {
		if err := p.member(dir, header, archive); err != nil {
			return true, invalid("in the archive %.200q: %v", from, err)
		}
	}
	if !errors.Is(err, io.EOF) {
		return true, invalid("the archive %.200q is damaged: %v", from, err)
	}
	return true, nil
}

func (p *packer) member(dir string, in *tar.Header, content io.Reader) error {
	name := path.Join("/", in.Name) // ".." does not lead above the destination
	out := &tar.Header{Typeflag: in.Typeflag, Name: dir + name, Mode: in.Mode & 0o777, ModTime: in.ModTime}
	switch in.Typeflag {
	case tar.TypeXGlobalHeader:
		return nil
	case tar.TypeReg, tar.TypeGNUSparse:
		out.Typeflag, out.Size = tar.TypeReg, in.Size
	case tar.TypeLink:
		out.Linkname = dir + path.Join("/", in.Linkname)
	case tar.TypeSymlink:
		out.Linkname = in.Linkname
	case tar.TypeDir:
	default:
		return invalid("%.200q is not a file, a directory or a link; COPY the archive and RUN tar", in.Name)
	}
	if name == "/" {
		return nil
	}
	p.flattened = p.flattened || in.Uid != 0 || in.Gid != 0 || in.Mode&0o7000 != 0
	return p.tar.Add(out, content)
}

// openArchive returns the first header too, or nil if the file is no archive.
func openArchive(file io.Reader) (*tar.Reader, *tar.Header) {
	buffered := bufio.NewReader(file)
	start, _ := buffered.Peek(6)
	var plain io.Reader = buffered
	var err error
	switch {
	case bytes.HasPrefix(start, []byte("\x1f\x8b\x08")):
		plain, err = gzip.NewReader(buffered)
	case bytes.HasPrefix(start, []byte("BZh")):
		plain = bzip2.NewReader(buffered)
	case bytes.HasPrefix(start, []byte("\xfd7zXZ\x00")):
		plain, err = xz.NewReader(buffered)
	case bytes.HasPrefix(start, []byte("\x28\xb5\x2f\xfd")):
		plain, err = zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1)) // no goroutine, so nothing to close
	}
	if err != nil {
		return nil, nil
	}
	archive := tar.NewReader(plain)
	header, _ := archive.Next()
	return archive, header
}
