package build

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/golden"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/recipe"
)

func TestFormats(t *testing.T) {
	report := func(release string) Report {
		return Report{
			Recipe: new(golden.From[recipe.Recipe](t, "../../recipe", release+"recipe.json")), Image: "digest",
			Settings: golden.From[guest.Settings](t, "../../guest", release+"settings.json"),
			Failure:  &Failure{Phase: "step", Step: 2, Code: fault.StartFailed, Message: "it failed", Output: []string{"a line"}},
		}
	}
	golden.Opens(t, golden.Files{
		"28a3192/ticket.json":       ticket{Tenant: "acme", KeyID: "key", Upload: "key:01234567", Expires: 1767323045},
		"28a3192/build-report.json": report("28a3192/"),
	})
	golden.Complete(t, golden.Files{
		"ticket.json":       ticket{Tenant: "acme", KeyID: "key", Upload: "key:01234567", Expires: 1767323045, Nonce: "nonce"},
		"build-report.json": report(""),
	})
}
