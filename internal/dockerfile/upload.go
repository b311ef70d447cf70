package dockerfile

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"compress/bzip2"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"runtime"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/yurt-sandbox/yurt/internal/recipe"
	"github.com/yurt-sandbox/yurt/internal/tarfile"
)

// fixedTime keeps a fresh checkout from missing the cache. It is not 1970, which ZIP files, and so Python's wheels, cannot hold.
var fixedTime = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// Upload is what one COPY or ADD copies, as a tar archive. It depends on the files' names, modes and content alone.
type Upload struct {
	Size int64

	context *buildContext
	items   []item
}

// item is a file or a directory at path in the context, or with no path a heredoc.
type item struct {
	name, path, text string
	unpack           bool
}

// Open reads the files again. If they have changed since Parse, the archive does not match its digest.
func (u *Upload) Open() io.ReadCloser {
	reader, writer := io.Pipe()
	go func() {
		buffered := bufio.NewWriterSize(writer, 64<<10)
		_, err := u.write(buffered)
		writer.CloseWithError(cmp.Or(err, buffered.Flush()))
	}()
	return reader
}

type counter struct{ total *int64 }

func (c counter) Write(p []byte) (int, error) {
	*c.total += int64(len(p))
	return len(p), nil
}

func (u *Upload) measure() (name recipe.Upload, flattened bool, err error) {
	sum := sha256.New()
	flattened, err = u.write(io.MultiWriter(sum, counter{&u.Size}))
	return recipe.Upload(fmt.Sprintf("sha256:%x", sum.Sum(nil))), flattened, err
}

type packer struct {
	tar tarfile.Packer
	// flattened says that an unpacked archive had owners or special bits, which a copy does not keep.
	flattened bool
}

func (u *Upload) write(to io.Writer) (flattened bool, err error) {
	p := &packer{tar: tarfile.Packer{Out: tar.NewWriter(to), Edit: normalize, Other: refuseSpecial}}
	packAll := func(v view) error {
		p.tar.Files = v
		for i, item := range u.items {
			if err := p.item(fmt.Sprint(i), item); err != nil {
				return err
			}
		}
		return p.tar.Out.Close()
	}
	if u.context == nil {
		return false, packAll(view{})
	}
	err = u.context.open(packAll)
	return p.flattened, err
}

func (p *packer) item(number string, i item) error {
	name := number + "/" + i.name
	if i.path == "" {
		return p.tar.Add(&tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: int64(len(i.text)), ModTime: fixedTime}, strings.NewReader(i.text))
	}
	info, err := p.tar.Files.Lstat(i.path)
	switch {
	case err != nil:
		return err
	case info.IsDir(): // only its content is copied
		name = number + "/dir"
	case i.unpack && info.Mode().IsRegular():
		if was, err := p.unpack(number+"/dir", i.path); was || err != nil {
			return err
		}
	}
	return p.tar.AddTree(name, i.path)
}

// normalize takes out of a header what differs between two checkouts of the same files.
func normalize(header *tar.Header) {
	header.ModTime = fixedTime
	if header.Typeflag == tar.TypeSymlink {
		header.Mode = 0o777
	} else if runtime.GOOS == "windows" { // it has no such modes, and Docker gives this one
		header.Mode = 0o755
	}
}

func refuseSpecial(from string, kind fs.FileMode) error {
	if kind == fs.ModeSocket { // Docker leaves those out too
		return nil
	}
	return invalid("%.200q is not a file, a directory or a link; add it to .dockerignore", from)
}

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
