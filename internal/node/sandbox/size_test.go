package sandbox

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

func TestAVMHasRoomForItsPageTables(t *testing.T) {
	for _, size := range []int{MinMemoryMB, 1024, 4096, 16 << 10, 256 << 10} {
		spec, older := Spec{MemoryMB: size}, size-OverheadMB
		from := func(diskOnly bool) Record {
			r := Record{Spec: spec, GuestMiB: GuestMiB(size)}
			err := r.startFrom(&source{
				Source:   vmm.Source{Memory: &layer.Reader{Layer: layer.Layer{Size: int64(older) << 20}}},
				Manifest: &snapshot.Manifest{Info: snapshot.Info{Machine: snapshot.Machine{MemoryMB: size}}}, diskOnly: diskOnly,
			})
			if err != nil {
				t.Fatal(err)
			}
			return r
		}
		for name, test := range map[string]struct {
			Record
			guest int
		}{
			"a new VM":                           {Record{Spec: spec, GuestMiB: GuestMiB(size)}, GuestMiB(size)},
			"one that the first release started": {Record{Spec: spec}, older},
			"one from its snapshot":              {from(false), older},
			"one from that snapshot's disk":      {from(true), GuestMiB(size)},
		} {
			vm := (&vm{node: new(Shared), st: &state{record: test.Record}}).spec()
			if vm.MemoryMiB != test.guest || vm.Limits.MemoryMiB-vm.MemoryMiB < 60+4*vm.MemoryMiB>>10 {
				t.Errorf("%s, of %d MB: its guest has %d MiB, and its limit is %d", name, size, vm.MemoryMiB, vm.Limits.MemoryMiB)
			}
			if test.guest == GuestMiB(size) && vm.Limits.MemoryMiB != size {
				t.Errorf("%s may use %d MiB, and Nomad has reserved %d", name, vm.Limits.MemoryMiB, size)
			}
		}
	}
}
