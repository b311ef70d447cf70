package claim

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/control/pool"
)

func TestWarmSlotsAreGivenUpOnlyIfThatIsEnough(t *testing.T) {
	spares := []*pool.Slot{{AllocID: "a"}, {AllocID: "b"}, {AllocID: "c"}}
	held := map[string]size{"a": {200, 512}, "b": {200, 512}, "c": {200, 1024}}
	for need, want := range map[size]int{{100, 100}: 0, {200, 1100}: 1, {200, 1200}: 2, {700, 200}: 3, {200, 2200}: 0} {
		if got := pickVictims(spares, held, size{100, 100}, need); len(got) != want {
			t.Errorf("for %+v, %d slots are given up, want %d", need, len(got), want)
		}
	}
}
