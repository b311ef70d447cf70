package quota

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

func TestAnUnlimitedGrantTakesNoRoomAndIsNeverRefused(t *testing.T) {
	g := Unlimited()
	defer g.Release()
	g.Keep(lifecycle.Record{ID: "i1"})
	if err := g.Take(t.Context(), "i1", 512, true); err != nil {
		t.Error(err)
	}
}
