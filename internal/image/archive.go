package image

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path"
	"regexp"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

const (
	maxArchive      = 32 << 30 // once decompressed
	maxMembers      = 10_000
	maxAllDocuments = 16 * maxDocument
)

// archive is the members of a tar file that has an image, by path.
type archive map[string]member

type member struct {
	offset, size int64 // in the decompressed archive
	link         string
	document     []byte // if it may be JSON
}

func blobPath(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }

// readArchive finds the image in an archive, and where its layers are.
func readArchive(file *os.File) (d *description, err error) {
	a := archive{}
	if err := a.scan(file); err != nil {
		return nil, within("the image's archive", err)
	}
	if saved, found := a.find("manifest.json"); found {
		d, err = a.savedImage(saved.document)
	} else if index, found := a.find("index.json"); found {
		d, err = resolve(a, index.document)
	} else {
		err = invalid("the archive has neither manifest.json nor index.json; make it with `docker save`, and not `docker export`")
	}
	if err != nil {
		return nil, err
	}
	for i, l := range d.Layers {
		m, found := a.find(l.path)
		if !found {
			return nil, missing(l.path)
		}
		d.Layers[i].Offset, d.Layers[i].Size = m.offset, m.size
	}
	return d, nil
}

// scan notes where each member is, and keeps the documents.
func (a archive) scan(file io.Reader) error {
	plain, err := decompress(file)
	if err != nil {
		return err
	}
	defer plain.Close()
	unread := byteBudget(maxArchive)
	documents := newBudget(maxAllDocuments, "it has over %d MiB of manifests; save only one image", maxAllDocuments>>20)
	members := tar.NewReader(unread.meter(plain))
	for range maxMembers {
		header, err := members.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
		name, m := path.Join("/", header.Name), member{offset: maxArchive - unread.left, size: header.Size}
		switch {
		case max(len(header.Name), len(header.Linkname)) > maxPath:
			continue
		case header.Typeflag == tar.TypeSymlink: // to a layer that the image has twice
			m.link = path.Join(path.Dir(name), header.Linkname)
		case header.Typeflag == tar.TypeLink:
			m.link = path.Join("/", header.Linkname)
		case header.Typeflag != tar.TypeReg:
			continue
		case m.size <= maxDocument:
			if m.document, err = readDocument(members, documents); err != nil {
				return err
			}
		}
		a[name] = m
	}
	return fault.New(fault.TooLarge, "it has over %d files; make it with `docker save` of one image, and not `docker export`", maxMembers)
}

func readDocument(r io.Reader, room *budget) ([]byte, error) {
	data, err := io.ReadAll(r)
	if data := bytes.TrimSpace(data); err != nil || len(data) == 0 || data[0] != '{' && data[0] != '[' {
		return nil, err
	}
	return data, room.take(int64(len(data)))
}

func (a archive) find(name string) (m member, found bool) {
	m.link = path.Join("/", name)
	for range maxSymlinks {
		if m, found = a[m.link]; m.link == "" {
			return m, found
		}
	}
	return m, false
}

func missing(name string) error {
	return invalid("the archive lacks %.100q, which its image needs; save the image again, for linux/amd64", name)
}

func (a archive) document(which v1.Descriptor) ([]byte, error) {
	if m, _ := a.find(blobPath(which.Digest)); m.document != nil {
		return m.document, nil
	}
	return nil, missing(blobPath(which.Digest))
}

var digestInName = regexp.MustCompile(`[0-9a-f]{64}`)

func (a archive) savedImage(rawManifest []byte) (*description, error) {
	var saved []struct {
		Config string
		Layers []string
	}
	if err := json.Unmarshal(rawManifest, &saved); err != nil || len(saved) == 0 {
		return nil, invalid("the archive's manifest.json lists no image; save the image again")
	}
	for _, other := range saved {
		if other.Config != saved[0].Config {
			return nil, errSeveral
		}
	}
	config, _ := a.find(saved[0].Config)
	if config.document == nil {
		return nil, missing(saved[0].Config)
	}
	id := digestOf(config.document)
	if named := digestInName.FindString(path.Base(saved[0].Config)); !strings.HasSuffix(id, named) {
		return nil, mismatch("sha256:" + named)
	}
	layers := make([]layer, len(saved[0].Layers))
	for i, name := range saved[0].Layers {
		layers[i].path = name
	}
	return newDescription(id, config.document, layers)
}

// unpackArchived applies layers that readArchive found. They lie in any order, so a compressed archive is expanded into spare first.
func unpackArchived(file, spare *os.File, layers []layer, into *tree) error {
	start := make([]byte, len(zstdMagic))
	if _, err := file.ReadAt(start, 0); err != nil {
		return err
	}
	if isCompressed(start) {
		if err := expand(spare, file); err != nil {
			return within("the image's archive", err)
		}
		defer func() { _ = spare.Truncate(0) }() // the disk needs the room
		file = spare
	}
	for _, l := range layers {
		if err := l.unpack(io.NewSectionReader(file, l.Offset, l.Size), into); err != nil {
			return err
		}
	}
	return nil
}

func expand(to io.Writer, compressed io.Reader) error {
	plain, err := decompress(compressed)
	if err != nil {
		return err
	}
	defer plain.Close()
	_, err = io.Copy(to, byteBudget(maxArchive).meter(plain))
	return err
}
