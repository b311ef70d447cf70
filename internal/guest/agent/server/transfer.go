package server

import (
	"compress/gzip"
	"context"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest/agent/proc"
)

func download(w http.ResponseWriter, r *http.Request, user proc.User) error {
	path := user.Path(r.URL.Query().Get("path"))
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0) // opening a FIFO would wait
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return invalid("%q is a directory", path)
	case !info.Mode().IsRegular():
		return invalid("%q is a device or a pipe; read it with a command", path)
	}
	w.Header().Set("Content-Disposition", mime.FormatMediaType("inline", map[string]string{"filename": info.Name()}))
	if !isVirtual(path) {
		http.ServeContent(w, r, info.Name(), info.ModTime(), file)
		return nil
	}
	// A virtual file's size means nothing, and some, such as /proc/kmsg, never end.
	defer context.AfterFunc(r.Context(), func() { _ = file.Close() })()
	sent, err := io.Copy(struct{ io.Writer }{w}, struct{ io.Reader }{file})
	if err != nil && sent > 0 {
		panic(http.ErrAbortHandler) // a clean end would pass for the whole file
	}
	return err
}

// isVirtual reports whether the kernel makes up the file's content, as under /proc and /sys.
func isVirtual(path string) bool {
	var stat syscall.Statfs_t
	return syscall.Statfs(path, &stat) == nil && stat.Blocks == 0 &&
		stat.Type != unix.RAMFS_MAGIC && stat.Type != unix.TMPFS_MAGIC // without a limit, these report no blocks either
}

type writtenFile struct {
	Name     string            `json:"name"`
	Type     string            `json:"type"`
	Path     string            `json:"path"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

func upload(w http.ResponseWriter, r *http.Request, user proc.User) error {
	metadata, err := metadataOf(r.Header)
	if err != nil {
		return err
	}
	written := []writtenFile{}
	err = eachUpload(r, func(name string, content io.Reader) error {
		if name == "" {
			return invalid("the upload names no file; give a path")
		}
		path := user.Path(name)
		written = append(written, writtenFile{Name: filepath.Base(path), Type: "file", Path: path, Metadata: metadata})
		return store(path, content, attributes{owner: user, metadata: metadata})
	})
	if err != nil {
		return afterDraining(r, err)
	}
	writeJSON(w, http.StatusOK, written)
	return nil
}

// afterDraining returns err once the client has sent everything. Most clients read no reply before
// then, and would report a broken pipe in place of the cause.
func afterDraining(r *http.Request, err error) error {
	_, _ = io.Copy(io.Discard, r.Body) // err says more than a second failure would
	return err
}

// eachUpload calls save for the one file that is the body, or for each file of a form.
func eachUpload(r *http.Request, save func(name string, content io.Reader) error) error {
	body, path := io.Reader(r.Body), r.URL.Query().Get("path")
	switch encoding := strings.ToLower(r.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
	case "gzip":
		unzipped, err := gzip.NewReader(body)
		if err != nil {
			return invalid("the upload is not gzip: %v", err)
		}
		body = unzipped
	default:
		return invalid("not supported by yurt: uploads in the encoding %q; use gzip or none", encoding)
	}
	mediaType, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if mediaType != "multipart/form-data" {
		return save(path, uploadReader{body})
	}
	form := multipart.NewReader(body, parameters["boundary"])
	for files := 0; ; {
		part, err := form.NextRawPart()
		switch {
		case err == io.EOF && files > 0: // a wrapped EOF is a form that was cut short
			return nil
		case err == io.EOF:
			return invalid(`the form has no part named "file"`)
		case err != nil:
			return invalid("reading the form: %v", err)
		case part.FormName() != "file":
			continue
		}
		name := path
		if files++; name == "" {
			name = fileNameOf(part)
		} else if files > 1 {
			return invalid("the form has several files and the query one path; leave the path out")
		}
		if err := save(name, uploadReader{part}); err != nil {
			return err
		}
	}
}

// formEscapes undoes what HTML's form encoding does to a file name.
var formEscapes = strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r", "%09", "\t")

// fileNameOf returns the whole name, where part.FileName would drop its directories.
func fileNameOf(part *multipart.Part) string {
	_, parameters, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
	return formEscapes.Replace(parameters["filename"])
}

// uploadReader blames a failed read on the request, so that it is not taken for the disk's fault
// or for the end of the file.
type uploadReader struct{ io.Reader }

func (r uploadReader) Read(buffer []byte) (int, error) {
	n, err := r.Reader.Read(buffer)
	if err != nil && !errors.Is(err, io.EOF) {
		err = invalid("the upload is broken or cut short: %v", err)
	}
	return n, err
}
