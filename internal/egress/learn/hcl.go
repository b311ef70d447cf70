package learn

import (
	"fmt"
	"strings"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
)

// HCL returns a policy as the egress block of a task's config. A job cannot hold header rules, so they are left out.
func HCL(p policy.Policy) string {
	var out strings.Builder
	out.WriteString("egress {\n")
	writeList(&out, "allow", p.Allow)
	if len(p.Deny) > 0 {
		writeList(&out, "deny", p.Deny)
	}
	if p.Inspect {
		out.WriteString("inspect = true\n")
	}
	for _, c := range p.Credentials {
		fmt.Fprintf(&out, "\ncredential {\nhost = %s\nsecret = %s\n", quote(c.Host), quote(c.Secret))
		if c.Env != "" {
			fmt.Fprintf(&out, "env = %s\n", quote(c.Env))
		}
		out.WriteString("}\n")
	}
	out.WriteString("}\n")
	return string(hclwrite.Format([]byte(out.String())))
}

func writeList(out *strings.Builder, name string, rules []string) {
	if len(rules) == 0 {
		fmt.Fprintf(out, "%s = []\n", name)
		return
	}
	fmt.Fprintf(out, "%s = [\n", name)
	for _, text := range rules {
		fmt.Fprintf(out, "%s,\n", quote(text))
	}
	out.WriteString("]\n")
}

// quote also escapes HCL's "${" and "%{", since a guest chose the paths in a learned policy.
func quote(text string) []byte { return hclwrite.TokensForValue(cty.StringVal(text)).Bytes() }
