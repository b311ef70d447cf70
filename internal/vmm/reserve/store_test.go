//go:build linux

package reserve

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
	"github.com/yurt-sandbox/yurt/internal/vmm/looptest"
	"github.com/yurt-sandbox/yurt/internal/vmm/volume"
)

func TestAStoreDoesNotFillItsFileSystem(t *testing.T) {
	root := looptest.New(t, "ext4", 96*mib)
	plain, err := bucket.Open(t.Context(), filepath.Join(root, "not", "yet"))
	if err != nil {
		t.Fatal(err)
	}
	dir := StoreDir(bucket.Dir(plain))
	if dir.Full() || !dir.Takes(mib) || dir.Takes(96*mib) {
		t.Error("an empty store misjudges its room")
	}
	store := dir.Guarded(plain)
	for i := 0; err == nil; i++ {
		err = store.Put(t.Context(), fmt.Sprint("a/", i), make([]byte, 4*mib))
	}
	if free, _, _ := volume.Usage(root); !strings.Contains(err.Error(), "store is full") || !dir.Full() || free < 31*mib {
		t.Errorf("it left %d MiB, is full: %t, and said %v", free/mib, dir.Full(), err)
	}
	if err := store.Put(t.Context(), "a/note", []byte("deleted")); err != nil {
		t.Errorf("a full store takes no note: %v", err)
	}
	if elsewhere := StoreDir(""); elsewhere.Full() || !elsewhere.Takes(1<<50) {
		t.Error("a store of unknown size is taken for full")
	}
}
