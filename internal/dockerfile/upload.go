package dockerfile

import (
	"archive/tar"
	"bufio"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"runtime"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/recipe"
	"github.com/yurt-sandbox/yurt/internal/tarfile"
)

// everyItem matches the items of an upload, each of which is at NUMBER/NAME.
const everyItem = "*/*"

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

// packer writes one upload.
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
