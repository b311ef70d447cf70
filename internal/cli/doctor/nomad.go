package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/cli/format"
	"github.com/yurt-sandbox/yurt/internal/cli/operator"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/install"
)

// manyEvaluations is about what one create a second leaves in Nomad's default 24 hours.
const manyEvaluations = 200_000

// nomadFinding also reports whether NOMAD_TOKEN is a management token.
func nomadFinding(ctx context.Context, c *nomad.Client) (_ finding, management bool) {
	const name = "nomad"
	q := nomadcall.Query(ctx, "")
	var leader string
	if _, err := c.Raw().Query("/v1/status/leader", &leader, q); err != nil {
		return failed(name, fmt.Errorf("%w; start Nomad, or correct NOMAD_ADDR and NOMAD_CACERT", err)), false
	} else if leader == "" {
		return failed(name, errors.New("its servers have no leader; bring most of them back")), false
	}
	token, _, err := c.ACLTokens().Self(q)
	switch {
	case err == nil && token.AccessorID == "acls-disabled", err != nil && strings.Contains(err.Error(), "ACL support disabled"):
		return failed(name, errors.New("ACLs are off, so anybody who reaches Nomad can make API keys; turn them on in every agent's acl block")), false
	case err != nil:
		return failed(name, fmt.Errorf("%w; set NOMAD_TOKEN to an operator's token", err)), false
	case token.AccessorID == "anonymous":
		return failed(name, errors.New("NOMAD_TOKEN is not set; give it an operator's token")), false
	}
	if err := install.CheckNomad(ctx, c); err != nil && !operator.RefusedByNomad(err) {
		return failed(name, err), false
	}
	var evaluations nomad.EvalCountResponse
	all := nomadcall.Query(ctx, nomad.AllNamespacesNamespace)
	if _, err := c.Raw().Query("/v1/evaluations/count", &evaluations, all); err == nil && evaluations.Count > manyEvaluations {
		return warned(name, fmt.Sprintf("its servers hold %d evaluations, since those of an ended sandbox stay for batch_eval_gc_threshold; "+
			`set that to "1h" in each server block, as docs/operating/scale.md explains`, evaluations.Count)), token.Type == "management"
	}
	return passed(name, "its leader is "+leader+", and ACLs are on"), token.Type == "management"
}

func nodeFindings(ctx context.Context, c *nomad.Client) []finding {
	stubs, _, err := c.Nodes().List(nomadcall.Query(ctx, ""))
	switch {
	case operator.RefusedByNomad(err):
		return []finding{warned("nodes", "not checked, since NOMAD_TOKEN may not read them; use a token with the role yurt-operator")}
	case err != nil:
		return []finding{failed("nodes", fmt.Errorf("%w; the log of Nomad's leader has the cause", err))}
	}
	return judgeNodes(stubs)
}

// judgeNodes gives one finding for all, and one more for each thing that is wrong with some.
func judgeNodes(stubs []*nomad.NodeListStub) []finding {
	troubled, versions := map[finding][]string{}, map[string]bool{}
	total, open := 0, 0
	for _, stub := range stubs {
		driver := stub.Drivers["yurt"]
		if driver == nil {
			continue
		}
		total++
		trouble, takesWork := judgeNode(stub, driver)
		if trouble != (finding{}) {
			troubled[trouble] = append(troubled[trouble], stub.Name)
		}
		for _, advice := range hostFindings(driver.Attributes) {
			troubled[advice] = append(troubled[advice], stub.Name)
		}
		if takesWork {
			open++
			versions[driver.Attributes["driver.yurt.version"]] = true
		}
	}
	plugins := strings.Join(slices.Sorted(maps.Keys(versions)), " and ")
	all := passed("nodes", fmt.Sprintf("%d of %d take sandboxes, with plugin %s", open, total, plugins))
	switch {
	case total == 0:
		all = failed("nodes", errors.New("no Nomad client has loaded the plugin; install it, and add the client HCL that `yurt install --plan` prints"))
	case open == 0:
		all = failed("nodes", fmt.Errorf("none of the %d takes sandboxes; mend one of those below, or add one", total))
	case len(versions) > 1:
		all = warned("nodes", all.Detail+"; finish the upgrade")
	}
	var findings []finding
	for trouble, names := range troubled {
		slices.Sort(names)
		trouble.Detail = format.Some(names) + ": " + trouble.Detail
		findings = append(findings, trouble)
	}
	slices.SortFunc(findings, func(a, b finding) int { return strings.Compare(a.Detail, b.Detail) })
	return append([]finding{all}, findings...)
}

// hostFindings are a node's own, on how its host is set up for Firecracker. Most are an operator's to weigh.
func hostFindings(attributes map[string]string) (findings []finding) {
	for name, text := range attributes {
		switch topic, isAdvice := strings.CutPrefix(name, "driver.yurt.advice."); {
		case !isAdvice:
		case topic == "seccomp" || topic == "userfaultfd":
			findings = append(findings, failed("host", errors.New(text)))
		default:
			findings = append(findings, warned("host", text))
		}
	}
	return findings
}

func judgeNode(stub *nomad.NodeListStub, driver *nomad.DriverInfo) (trouble finding, takesWork bool) {
	const name = "node"
	switch {
	case stub.Status != nomad.NodeStatusReady:
		return warned(name, stub.Status+"; start its Nomad client, or if it is gone for good run `nomad system gc`"), false
	case !driver.Detected: // such as a machine without KVM, which may be meant for other work
		return warned(name, driver.HealthDescription), false
	case !driver.Healthy:
		return failed(name, errors.New(driver.HealthDescription)), false
	case driver.Attributes["driver.yurt.endpoint"] == "":
		return failed(name, errors.New("the API cannot reach it; give its plugin an endpoint block, as `yurt install --plan` shows")), false
	case stub.Drain || stub.SchedulingEligibility != nomad.NodeSchedulingEligible:
		return warned(name, "drained or ineligible; `nomad node eligibility -enable` puts it back to work"), false
	case driver.Attributes["driver.yurt.store_full"] == "true":
		return failed(name, errors.New("its snapshot store is full, so pauses and snapshots fail; delete snapshots or paused sandboxes, or grow the store's file system")), true
	case strings.Contains(driver.HealthDescription, "passed over"):
		return warned(name, driver.HealthDescription+"; mend or remove that release in its vmm_dir"), true
	}
	return finding{}, true
}
