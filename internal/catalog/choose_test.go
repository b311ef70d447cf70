package catalog

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/interpreter"
)

func TestTheInterpreterGetsEnoughMemory(t *testing.T) {
	n := newTenancy(t)
	n.register(n.parsePool())
	n.register(n.parsePool(`name = "big"`, "memory = 2048"))
	expect := func(pool string, asked, want int) {
		t.Helper()
		order := Order{Tenant: n.name, Pool: pool, Shape: Shape{Template: interpreter.Template, MemoryMiB: asked}}
		jobs := must(n.replica().jobs.fresh(t.Context()))(t)
		if p := must(choosePool(jobs, []string{interpreter.Template}, order))(t); p.shape.MemoryMiB != want {
			t.Errorf("%+v gets %d MiB, want %d", order, p.shape.MemoryMiB, want)
		}
	}
	expect("", 0, interpreter.MemoryMiB)
	expect("", 600, 600)
	expect("big", 0, 2048)
	n.register(n.parsePool(`name = "own"`, `template = "code-interpreter-v1"`, "memory = 700"))
	expect("", 0, 700)
}
