package dockerfile

import (
	"archive/tar"
	"bufio"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/recipe"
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
	view
	out *tar.Writer
	// flattened says that an unpacked archive had owners or special bits, which a copy does not keep.
	flattened bool
}

func (u *Upload) write(to io.Writer) (flattened bool, err error) {
	p := &packer{out: tar.NewWriter(to)}
	packAll := func(v view) error {
		p.view = v
		for i, item := range u.items {
			if err := p.item(fmt.Sprint(i), item); err != nil {
				return err
			}
		}
		return p.out.Close()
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
		return p.put(&tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: int64(len(i.text)), ModTime: fixedTime}, strings.NewReader(i.text))
	}
	info, err := p.root.Lstat(i.path)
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
	return p.tree(name, i.path, info)
}

func (p *packer) tree(name, from string, info fs.FileInfo) error {
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: fixedTime}
	if runtime.GOOS == "windows" { // it has no such modes, and Docker gives this one
		header.Mode = 0o755
	}
	switch info.Mode().Type() {
	case 0:
		file, err := p.root.Open(from)
		if err != nil {
			return err
		}
		defer file.Close()
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		return p.put(header, file)
	case fs.ModeSymlink:
		target, err := p.root.Readlink(from)
		header.Typeflag, header.Linkname, header.Mode = tar.TypeSymlink, filepath.ToSlash(target), 0o777
		return cmp.Or(err, p.put(header, nil))
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
		return p.directory(header, from)
	case fs.ModeSocket: // as with Docker
		return nil
	}
	return invalid("%.200q is not a file, a directory or a link; add it to .dockerignore", from)
}

func (p *packer) directory(header *tar.Header, from string) error {
	entries, err := p.list(from)
	if err := cmp.Or(err, p.put(header, nil)); err != nil {
		return err
	}
	for _, entry := range entries {
		child := path.Join(from, entry.Name())
		info, err := p.root.Lstat(child)
		if err != nil {
			return err
		}
		if err := p.tree(header.Name+"/"+entry.Name(), child, info); err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) put(header *tar.Header, content io.Reader) error {
	if err := p.out.WriteHeader(header); err != nil || header.Size == 0 {
		return err
	}
	if _, err := io.CopyN(p.out, content, header.Size); err != nil {
		return fmt.Errorf("cannot copy all of %q: %w", path.Base(header.Name), err)
	}
	return nil
}
