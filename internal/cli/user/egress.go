package user

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
)

func Egress(a *cmdline.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "egress",
		Short: "See and change what a sandbox may reach",
		Long: `See and change what a sandbox may reach. A rule is a preset (pypi, npm, github, debian) or

  [METHOD,... ]HOST[:PORT][/PATH[*]]

where HOST is a name, *.name, an address, a CIDR range or *. Deny beats allow.`,
	}
	cmd.AddCommand(egressShowCommand(a), egressSetCommand(a), egressLogCommand(a), egressExplainCommand(a), egressLearnCommand(a))
	return cmd
}

func egressRows(e model.Egress) [][]string {
	if len(e.Allow) == 0 && len(e.Credentials) == 0 {
		e.Allow = []string{"(nothing)"}
	}
	var credentials, inspect []string
	for _, c := range e.Credentials {
		text := c.Host + "=" + c.Secret
		if c.Env != "" {
			text += ",env=" + c.Env
		}
		credentials = append(credentials, text)
	}
	if e.Inspect {
		inspect = []string{"every host"}
	}
	return slices.Concat(labelled("Allow", e.Allow), labelled("Deny", e.Deny), labelled("Inspect", inspect), labelled("Credential", credentials))
}

func egressShowCommand(a *cmdline.App) *cobra.Command {
	return a.JSONFlag(&cobra.Command{
		Use:   "show [flags] ID",
		Short: "Show the policy in force",
		RunE: a.Shows(func(ctx context.Context, c *client.Client, args []string) (any, [][]string, error) {
			egress, err := c.Egress(ctx, args[0])
			return egress, egressRows(egress), err
		}),
	})
}

func egressSetCommand(a *cmdline.App) *cobra.Command {
	var egress model.Egress
	var reset bool
	cmd := &cobra.Command{
		Use:   "set [flags] ID",
		Short: "Change the policy, and cut the connections that it no longer allows",
		Long: `Change the policy of a running sandbox, and show the result.

With --allow, the flags replace the whole policy. Without it, the policy in force stays:
--deny and --inspect add to it, and --credential replaces the sandbox's credentials.`,
		Example: `  yurt egress set $id --allow pypi --allow 'GET example.com/docs/*'
  yurt egress set $id --deny '*'`,
		RunE: a.Shows(func(ctx context.Context, c *client.Client, args []string) (any, [][]string, error) {
			given := egress.Inspect || len(egress.Allow)+len(egress.Deny)+len(egress.Credentials) > 0
			if given == reset {
				return nil, nil, cmdline.Usagef("give either a policy (--allow, --deny, --inspect, --credential) or --reset")
			}
			result, err := c.SetEgress(ctx, args[0], egress)
			return result, egressRows(result), err
		}),
	}
	egressFlags(cmd, &egress)
	cmd.Flags().BoolVar(&reset, "reset", false, "go back to the pool's policy")
	return a.JSONFlag(cmd)
}

func egressLogCommand(a *cmdline.App) *cobra.Command {
	var denied bool
	cmd := &cobra.Command{
		Use:   "log [flags] ID",
		Short: "Show the gateway's decisions, for up to a day after the sandbox ended",
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, args []string) error {
			decisions, err := c.EgressLog(ctx, args[0])
			if err != nil {
				return err
			}
			defer warnOfGaps(a, decisions)
			if denied {
				decisions = slices.Clone(decisions)
				decisions = slices.DeleteFunc(decisions, func(d model.Decision) bool { return d.Verdict == string(audit.Allow) })
			}
			rows := [][]string{{"TIME", "VERDICT", "PROTOCOL", "DESTINATION", "RULE", "SECRET", "REASON"}}
			for _, d := range decisions {
				if d.Omitted > 0 {
					d.Host, d.Reason = cmp.Or(d.Host, "(other hosts)"), fmt.Sprintf("%d from this time on, counted but not listed", d.Omitted)
				}
				rows = append(rows, []string{
					format.Time(d.Time), d.Verdict, format.OrDash(d.Protocol), format.OrDash(format.Destination(d)),
					format.OrDash(d.Rule), format.OrDash(strings.Join(d.Secrets, ",")), format.OrDash(d.Reason),
				})
			}
			return a.Show(decisions, rows)
		}),
	}
	cmd.Flags().BoolVar(&denied, "denied", false, "only what was denied or failed")
	return a.JSONFlag(cmd)
}

// warnOfGaps repeats what a log says of its own gaps, which would be lost among its lines.
func warnOfGaps(a *cmdline.App, log []model.Decision) {
	omitted, full := 0, false
	for _, d := range log {
		omitted, full = omitted+d.Omitted, full || d.Rule == audit.RuleFull
		if d.Rule == audit.RuleGap {
			a.Warnf("%s", d.Reason)
		}
	}
	if full {
		a.Warnf("the log is incomplete: it filled up, and has only counts for %d later decisions; the node's egress.audit_mb sets its size", omitted)
	}
}

func egressExplainCommand(a *cmdline.App) *cobra.Command {
	var method string
	cmd := &cobra.Command{
		Use:     "explain [flags] ID URL",
		Short:   "Say what the gateway would do with a request, without making it",
		Example: "  yurt egress explain $id https://pypi.org/simple/\n  yurt egress explain $id --method POST https://example.com/upload",
		RunE: a.Shows(func(ctx context.Context, c *client.Client, args []string) (any, [][]string, error) {
			d, err := c.ExplainEgress(ctx, args[0], strings.ToUpper(method), args[1])
			rows := [][]string{
				{"Verdict", d.Verdict}, {"Request", format.Destination(d)}, {"Protocol", d.Protocol}, {"Address", d.Address},
				{"Rule", d.Rule}, {"Reason", d.Reason}, {"Secret", strings.Join(d.Secrets, ",")},
			}
			return d, slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" }), err
		}),
	}
	cmd.Flags().StringVarP(&method, "method", "X", http.MethodGet, "the request's `method`")
	return a.JSONFlag(cmd)
}

func egressLearnCommand(a *cmdline.App) *cobra.Command {
	return a.JSONFlag(&cobra.Command{
		Use:   "learn [flags] ID",
		Short: "Print the narrowest policy that allows what a sandbox did",
		Long: `Print the narrowest policy that allows what a sandbox did, as HCL for a job or as JSON for the API.
It has methods and paths where the gateway could read the requests, which --inspect makes everywhere.`,
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, args []string) error {
			learned, err := c.Inspect().LearnEgress(ctx, args[0])
			if err != nil {
				return err
			}
			if learned.Incomplete {
				a.Warnf("the sandbox's log is incomplete, so this may lack some of what it did; 'yurt egress log %s' says why", args[0])
			}
			if learned.LeftOut > 0 {
				a.Warnf("this leaves out %d of the requests: no rule can name them exactly, or the policy is full; add wider rules for them by hand", learned.LeftOut)
			}
			if a.JSON {
				return a.PrintJSON(learned.Egress)
			}
			_, err = fmt.Fprint(a.Out, learned.HCL)
			return err
		}),
	})
}
