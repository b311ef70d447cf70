package image

import (
	"archive/tar"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

func dockerSave(images ...v1.Image) []byte {
	var out bytes.Buffer
	named := map[name.Reference]v1.Image{}
	for i, image := range images {
		named[must(name.NewTag(fmt.Sprint("app:", i)))] = image
	}
	check(tarball.MultiRefWrite(named, &out))
	return out.Bytes()
}

func ociLayout(t *testing.T, index v1.ImageIndex) []byte {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	check(archive.AddFS(os.DirFS(string(must(layout.Write(t.TempDir(), index))))))
	check(archive.Close())
	return out.Bytes()
}

func unpackArchive(t *testing.T, data []byte) (string, error) {
	path := filepath.Join(t.TempDir(), "image.tar")
	check(os.WriteFile(path, data, 0o600))
	image, err := OpenArchive(t.Context(), path)
	if err != nil {
		return "", err
	}
	d, err := diskOf(t, image)
	if err != nil {
		return "", err
	}
	return image.Settings.User + " " + d.list(), nil
}

func TestArchives(t *testing.T) {
	needRoot(t)
	first := tarOf("a=right", "b")
	image := imageFor("amd64", v1.Config{User: "app"}, first, tarOf(".wh.b"))
	other := imageFor("arm64", v1.Config{})
	saved, oci := dockerSave(image), ociLayout(t, indexOf(other, image))
	linked := tarOf(`manifest.json=[{"Config": "c.json", "Layers": ["2/layer.tar", "3/layer.tar"]}]`, "c.json="+string(must(image.RawConfigFile())),
		"1/layer.tar="+string(first), "2/layer.tar->../1/layer.tar", "3/layer.tar="+string(tarOf(".wh.b")))
	for i, data := range [][]byte{saved, gzipped(saved), oci, gzipped(oci), linked} {
		if got, err := unpackArchive(t, data); got != "app a=right" {
			t.Errorf("archive %d: got %q, %v", i, got, err)
		}
	}
	for want, data := range map[string][]byte{
		"not `docker export`":           tarOf("bin/sh"),
		"damaged or cut short":          gzipped(saved)[:200],
		"several images":                dockerSave(image, other),
		"layer 1 of the image: the con": bytes.ReplaceAll(saved, []byte("right"), []byte("wrong")),
		"does not match its digest":     bytes.ReplaceAll(saved, []byte(`"User":"app"`), []byte(`"User":"bad"`)),
		`lacks "../../etc/passwd"`:      tarOf(`manifest.json=[{"Config": "../../etc/passwd"}]`),
		`lacks "loop"`:                  tarOf(`manifest.json=[{"Config": "loop"}]`, "loop->loop"),
	} {
		_, err := unpackArchive(t, data)
		wantFault(t, err, fault.Invalid, want)
	}
}
