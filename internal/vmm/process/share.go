//go:build linux

package process

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sync/singleflight"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
)

// SharedPath is where a VM keeps, in one of its directories, a file that it shares with the others of that vmm.Source.Share.
func SharedPath(dir, share, name string) string {
	return filepath.Join(dir, fmt.Sprintf("%x.%s", sha256.Sum256([]byte(share)), name))
}

var unpacking singleflight.Group

// UnpackShared decrypts a layer to a SharedPath, or links to the file that another VM has at that place. So the
// file system counts the file's users, and frees it with the last. Nobody may write to the file.
func UnpackShared(ctx context.Context, spec vmm.Spec, path string, from *layer.Reader) error {
	for !linkToSibling(spec, path) {
		mine := false
		_, err, _ := unpacking.Do(filepath.Base(path), func() (any, error) {
			if mine = true; linkToSibling(spec, path) {
				return nil, nil
			}
			unfinished := path + ".new"
			if err := files.Unpack(ctx, unfinished, from); err != nil {
				return nil, err
			}
			// Any VMM's user may read it, and its directory keeps others out.
			return nil, errors.Join(os.Chmod(unfinished, 0o644), os.Rename(unfinished, path))
		})
		if mine {
			return err
		}
	}
	return nil
}

// linkToSibling looks only at the VMs in the ledger, since a power cut may have torn the files of earlier ones.
func linkToSibling(spec vmm.Spec, path string) bool {
	place, _ := filepath.Rel(spec.Dir, path)
	siblings, _ := Below(filepath.Dir(spec.Dir)) // with none, the VM makes a copy of its own
	for _, sibling := range siblings {
		if os.Link(filepath.Join(sibling.Dir, place), path) == nil {
			return true
		}
	}
	return false
}
