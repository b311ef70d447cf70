package image

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// Which image an index or an archive holds is the reader's word.
func TestTheKeyIsTheDigestOfWhatTheReaderWasGiven(t *testing.T) {
	needRoot(t)
	image := imageFor("amd64", v1.Config{}, tarOf("a"))
	r, index := newRegistry(), indexOf(image)
	r.push("r.test/index", index)
	r.push("r.test/image", image)
	for name, want := range map[string]v1.Hash{"r.test/index": must(index.Digest()), "r.test/image": must(image.Digest())} {
		if got := must(Pull(t.Context(), name, Access{Transport: r})).Key; got != want.String() {
			t.Errorf("%s has the key %q, want %s", name, got, want)
		}
	}
	path, saved := filepath.Join(t.TempDir(), "image.tar"), dockerSave(image)
	check(os.WriteFile(path, saved, 0o600))
	if got := must(OpenArchive(t.Context(), path)).Key; got != digestOf(saved) {
		t.Errorf("the archive has the key %q, want %s", got, digestOf(saved))
	}
}

func TestAReaderCannotVouchForOtherBytesThanTheImages(t *testing.T) {
	j := job{opens: 2, open: func(context.Context, part) (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader("served")), nil
	}}
	read := func(content string) string {
		return `{"Open": {"Digest": "` + digestOf([]byte(content)) + `"}}` + "\n{}\n"
	}
	serve := func(requests string) error {
		_, err := j.serve(t.Context(), strings.NewReader("{}\n"+requests+`{"Done": {}}`), io.Discard)
		return err
	}
	check(serve(read("served") + read("served")))
	wantFault(t, serve(read("named")), fault.Invalid, "does not match its digest")
	wantFault(t, serve(read("named")+read("served")), fault.Invalid, "does not match its digest")
}
