package firecracker

import (
	"reflect"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/vmm/files"
)

func TestOnlyHolesInsideARegionCountAsFreed(t *testing.T) {
	const maps = `55d000000000-55d000001000 r-xp 00000000 07:00 140 /firecracker
7e0000000000-7e0000200000 rw-p c0000000 07:00 133 /memory
7e0000200000-7e0000400000 rw-p 00000000 00:00 0
7e0000400000-7e0000600000 rw-p c0400000 07:00 133 /memory
7e0000600000-7e0000700000 rw-p 00000000 00:00 0
7f0000000000-7f0000200000 rw-p 00000000 07:00 133 /memory
7f0000200000-7f0000400000 rw-p 00000000 00:00 0
7f0000400000-7f0000600000 rw-p 00000000 00:00 0
7f0000600000-7f0000800000 rw-p 00600000 07:00 133 /memory
7f0000800000-7f0000a00000 rw-s 00000000 00:0f 12 anon_inode:kvm-vcpu:0
7f0000a00000-7f0000c00000 rw-p 00a00000 07:00 133 /memory
7f0000c00000-7f0000e00000 rw-p 00000000 00:00 0
ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0 [vsyscall]
`
	want := []punched{
		{base: 0x7e0000000000 - 0xc0000000, holes: []files.Span{{Start: 0xc0200000, End: 0xc0400000}}},
		{base: 0x7f0000000000, holes: []files.Span{{Start: 0x200000, End: 0x600000}}},
	}
	if got := punchedRegions(maps, 4<<30); !reflect.DeepEqual(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
}
