package e2e

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

const module = "github.com/yurt-sandbox/yurt/"

// layers says what may not be imported, directly or not. A pattern covers the packages below it too.
// One that starts with std/ is of the standard library.
var layers = []struct {
	from      []string
	exempt    []string // those among from for which the rule does not hold
	forbidden []string
	except    []string
	why       string
}{
	{
		from:      []string{"api", "internal/control"},
		forbidden: []string{"driver", "plugin", "internal/node", "internal/vmm", "internal/tapnet", "internal/cgroup", "internal/template", "internal/dev"},
		why:       "the API runs anywhere, and reaches VMs only through a node's endpoint",
	},
	{
		from:      []string{"internal/node", "internal/vmm", "internal/template", "internal/egress"},
		forbidden: []string{"driver", "plugin", "api", "internal/control", "github.com/hashicorp/nomad"},
		why:       "a sandbox's life on a node does not depend on who scheduled it",
	},
	{
		from:      []string{"internal/guest", "cmd/yurt-guest"},
		forbidden: []string{"api", "driver", "plugin", "vault", "internal", "github.com/hashicorp"},
		except:    []string{"internal/guest", "internal/fault", "internal/splice", "internal/atomicfile"},
		why:       "the agent runs beside hostile code, and must know nothing of the host",
	},
	{
		from:      []string{"api", "cmd", "driver", "internal", "plugin", "vault"},
		exempt:    []string{"cmd/yurt-guest", "internal/guest/agent"},
		forbidden: []string{"internal/guest/agent"},
		why:       "the agent runs only inside a VM, and the host reaches it only through its protocol",
	},
	{
		from: []string{"internal/lifecycle", "internal/spec", "internal/egress/policy"},
		// Package os cannot be forbidden here, since fmt imports it. TestLifecycleDoesNoIO covers it.
		forbidden: []string{"api", "driver", "plugin", "vault", "internal", "github.com/hashicorp", "std/net"},
		except:    []string{"internal/spec", "internal/fault", "internal/egress/policy", "internal/httpmatch", "std/net/netip", "std/net/url"},
		why:       "the rules of a sandbox's life call nobody",
	},
	{
		from:      []string{"internal/control"},
		forbidden: []string{"api"},
		why:       "the control plane serves every protocol, and knows none",
	},
	{
		from:      []string{"internal/httpmatch"},
		forbidden: []string{"api", "driver", "plugin", "vault", "internal"},
		why:       "both vault and the gateway's policy build on it",
	},
	{
		from:      []string{"vault"},
		forbidden: []string{"api", "driver", "plugin", "internal"},
		except: []string{
			"internal/atomicfile", "internal/fault", "internal/httpmatch", "internal/linkcert", "internal/needs",
			"internal/plan", "internal/snapshot/bucket", "internal/telemetry", "internal/wait",
		},
		why: "it only calls Vault, for the API and the nodes alike",
	},
	{
		from:      []string{"plugin"},
		forbidden: []string{"api", "driver", "vault", "internal"},
		why:       "it is Nomad's wire protocol, and knows nothing of VMs",
	},
	{
		from:      []string{"driver", "cmd/nomad-driver-yurt"},
		forbidden: []string{"api", "internal/cli", "internal/dev"},
		why:       "imports point from the API down to the node, and never back",
	},
	{
		from:      []string{"api/client"},
		forbidden: []string{"internal/control", "vault", "github.com/hashicorp/nomad", "github.com/hashicorp/vault"},
		why:       "programs that use the client should not have to build the server",
	},
	{
		from:      []string{"api", "cmd", "driver", "internal", "plugin", "vault"},
		forbidden: []string{"github.com/hashicorp/nomad"},
		except:    []string{"github.com/hashicorp/nomad/api"},
		why:       "Nomad's root module is under the Business Source License",
	},
}

func TestLayers(t *testing.T) {
	t.Parallel()
	deps := listPackages(t, ".Deps", "./...")
	for _, layer := range layers {
		for _, from := range layer.from {
			checked := false
			for pkg := range deps {
				if !within(pkg, from) || within(pkg, layer.exempt...) {
					continue
				}
				checked = true
				for _, dep := range deps[pkg] {
					if within(dep, layer.forbidden...) && !within(dep, layer.except...) {
						t.Errorf("%s depends on %s, but %s", pkg, dep, layer.why)
					}
				}
			}
			if !checked {
				t.Errorf("there is no package %s for a rule to hold for", from)
			}
		}
	}
}

// Neither lifecycle nor anything that it imports from outside the standard library opens a file or starts a process.
func TestLifecycleDoesNoIO(t *testing.T) {
	t.Parallel()
	for pkg, imports := range listPackages(t, ".Imports", "-deps", "./internal/lifecycle") {
		for _, imported := range imports {
			if within(imported, "std/os", "std/io/fs", "std/io/ioutil", "std/path/filepath", "std/syscall") {
				t.Errorf("%s imports %s, but the rules of a sandbox's life do no I/O", pkg, imported)
			}
		}
	}
}

// listPackages returns a field of `go list` for each package that is not of the standard library.
func listPackages(t *testing.T, field string, args ...string) map[string][]string {
	if _, err := os.Stat(stack.RepoPath("go.mod")); err != nil {
		t.Skip("this test reads the source, which is not here")
	}
	format := `{{if not .Standard}}{{.ImportPath}} {{join ` + field + ` " "}}{{end}}`
	list := exec.Command("go", append([]string{"list", "-e", "-buildvcs=false", "-f", format}, args...)...)
	list.Dir, list.Stderr = stack.RepoPath(), os.Stderr
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	listed := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		// The standard library has an internal/ too, so yurt's packages keep a mark.
		fields := strings.Fields(strings.ReplaceAll(line, module, "./"))
		listed[fields[0]] = fields[1:]
	}
	return listed
}

func within(pkg string, patterns ...string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		if standard, ok := strings.CutPrefix(pattern, "std/"); ok {
			pattern = standard
		} else if !strings.HasPrefix(pattern, "github.com/") {
			pattern = "./" + pattern
		}
		return pkg == pattern || strings.HasPrefix(pkg, pattern+"/")
	})
}
