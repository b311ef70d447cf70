// Package doctor is `yurt doctor`, which checks a machine and an installation, and names the fix for each failure.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/operator"
	"github.com/yurt-sandbox/yurt/internal/dev"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

// finding is the outcome of one check. The detail of a failure names its fix.
type finding struct {
	Name   string `json:"name"`
	Status string `json:"status"`
	Detail string `json:"detail"`
}

const statusOK = "ok"

func passed(name, detail string) finding    { return finding{name, statusOK, detail} }
func warned(name, detail string) finding    { return finding{name, "warning", detail} }
func failed(name string, err error) finding { return finding{name, "failed", err.Error()} }

func (f finding) failure() bool { return f.Status == "failed" }

func Command(a *cmdline.App) *cobra.Command {
	var trial sandboxTrial
	var noSandbox bool
	var namespace string
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this machine and the installation, and say how to fix what fails",
		Long: `Check what 'yurt dev' needs of this machine. Exit with 1 if a check fails.

Where NOMAD_ADDR is set, also check Nomad, Vault, the nodes, yurt's own jobs, and every tenant's
policies, roles and keys. Where YURT_ADDR is set, also check the API, its way to Nomad, Vault, the
nodes and the store, and the pools and snapshots of the key's tenant; then run a command in a real sandbox.

With --egress, leave the rest out, and let root in that sandbox try to get round its network
policy. The tries go only to addresses and names that are reserved for examples.`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			hasAPI := a.Getenv("YURT_ADDR") != ""
			if !hasAPI && trial != (sandboxTrial{}) {
				return cmdline.Usagef(`--egress and --pool need an API: set YURT_ADDR and YURT_TOKEN, or for yurt dev run: eval "$(yurt env)"`)
			}
			if noSandbox && trial != (sandboxTrial{}) {
				return cmdline.Usagef("--egress and --pool need the sandbox that --no-sandbox leaves out")
			}
			var findings []finding
			if !trial.egress {
				findings = append(machineFindings(dev.Prerequisites(ctx), hasAPI), clusterFindings(ctx, a, namespace)...)
			}
			if hasAPI {
				findings = append(findings, apiFindings(ctx, a, trial, noSandbox)...)
			} else {
				findings = append(findings, warned("api", "YURT_ADDR is not set, so none was checked; for yurt dev, run: eval \"$(yurt env)\""))
			}
			return printFindings(a, findings)
		},
	}
	cmd.Flags().BoolVar(&trial.egress, "egress", false, "check that a sandbox's network policy holds against root")
	cmd.Flags().StringVar(&trial.pool, "pool", "", "take the sandbox from this `pool`")
	cmd.Flags().BoolVar(&noSandbox, "no-sandbox", false, "start no sandbox")
	operator.SystemNamespaceFlag(a, cmd, &namespace)
	return a.JSONFlag(cmd)
}

func printFindings(a *cmdline.App, findings []finding) error {
	var rows [][]string
	for _, f := range findings {
		rows = append(rows, []string{f.Status, f.Name, strings.ReplaceAll(f.Detail, "\n", "; ")})
	}
	err := a.Show(findings, rows)
	if err == nil && slices.ContainsFunc(findings, finding.failure) {
		return cmdline.ExitStatus(cmdline.StatusFailed)
	}
	return err
}

// machineFindings does not fail a machine that has an API to talk to, since it may be meant as a client only.
func machineFindings(prerequisites []dev.Prerequisite, hasAPI bool) (findings []finding) {
	for _, p := range prerequisites {
		switch {
		case p.Err != nil && hasAPI:
			findings = append(findings, warned(p.Name, "only for yurt dev: "+p.Err.Error()))
		case p.Err != nil:
			findings = append(findings, failed(p.Name, p.Err))
		case p.Warning != "":
			findings = append(findings, warned(p.Name, strings.TrimPrefix(p.Found+": "+p.Warning, ": ")))
		default:
			findings = append(findings, passed(p.Name, p.Found))
		}
	}
	return findings
}

// apiFindings leaves out the checks that a failure has made pointless.
func apiFindings(ctx context.Context, a *cmdline.App, trial sandboxTrial, noSandbox bool) []finding {
	addr := a.Getenv("YURT_ADDR")
	c, err := client.New(addr, a.Getenv("YURT_TOKEN"))
	if err != nil {
		return []finding{failed("api", fmt.Errorf("YURT_ADDR: %w", err))}
	}
	asking, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	caller, err := c.Whoami(asking)
	findings := []finding{passed("api", addr)}
	switch {
	case client.Code(err) == string(fault.Unauthenticated):
		return append(findings, failed("key", fmt.Errorf("%w; set YURT_TOKEN to a key of this API, for a tenant that `yurt tenant create` has set up", err)))
	case err != nil:
		return []finding{failed("api", fmt.Errorf("%w; start `sudo yurt dev` and run `yurt env` again, or correct YURT_ADDR", err))}
	}
	findings = append(findings, passed("key", fmt.Sprintf("%s of tenant %s", caller.KeyID, caller.Tenant)))
	if !trial.egress {
		asking, cancel := context.WithTimeout(ctx, 2*time.Minute)
		defer cancel()
		ofReplica := replicaFindings(asking, c)
		findings = slices.Concat(findings, ofReplica, poolFindings(asking, c), snapshotFindings(asking, c))
		if !noSandbox && slices.ContainsFunc(ofReplica, finding.failure) { // the create could take minutes to fail
			return append(findings, warned("sandbox", "not tried; mend what has failed first"))
		}
	}
	if noSandbox {
		return findings
	}
	return append(findings, trial.findings(ctx, c)...)
}

// sandboxTrial is the checks that need a real sandbox.
type sandboxTrial struct {
	pool   string
	egress bool
}

func (t sandboxTrial) findings(ctx context.Context, c *client.Client) []finding {
	const name, hint = "sandbox", "`nomad job status` shows the pools, and `nomad node status -verbose` each node's driver"
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	started := time.Now()
	sandbox, err := c.Create(ctx, model.CreateRequest{Pool: t.pool, TimeoutSeconds: 300, Metadata: map[string]string{"purpose": "yurt doctor"}}, "")
	if err != nil {
		return []finding{failed(name, fmt.Errorf("creating one: %w; %s", err, hint))}
	}
	var output strings.Builder
	exit, err := c.Run(ctx, sandbox.ID, model.CommandRequest{Command: []string{"uname", "-sr"}}, &output, &output)
	took := time.Since(started).Round(time.Millisecond)
	if err == nil && exit.Code != 0 {
		err = fmt.Errorf("uname ended with status %d", exit.Code)
	}
	var guards []finding
	if err == nil && t.egress {
		guards, err = egressFindings(ctx, c, sandbox.ID)
	}
	ending, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	err = errors.Join(err, c.Destroy(ending, sandbox.ID))
	itself := passed(name, fmt.Sprintf("ran %.40s on %s, in %s", strings.TrimSpace(output.String()), sandbox.VMM, took))
	if err != nil {
		itself = failed(name, fmt.Errorf("using %s: %w; `nomad alloc status %s` shows its events", sandbox.ID, err, sandbox.AllocID))
	} else if sandbox.VMM != "firecracker" {
		itself = warned(name, itself.Detail+": only Firecracker is a security boundary")
	}
	return append([]finding{itself}, guards...)
}
