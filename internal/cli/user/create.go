package user

import (
	"context"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
)

const (
	// slowStart is how long a create takes before a person is told why.
	slowStart = 3 * time.Second
	// cleanupTimeout bounds a call that is made on the way out.
	cleanupTimeout = 30 * time.Second
)

type createOptions struct {
	request        model.CreateRequest
	timeout        cmdline.DurationFlag
	memory, disk   cmdline.SizeFlag
	idempotencyKey string
}

// filledIn is the request with what the flags gave in other units.
func (o *createOptions) filledIn() model.CreateRequest {
	request := o.request
	request.TimeoutSeconds, request.MemoryMB, request.DiskMB = o.timeout.Seconds(), int(o.memory), int(o.disk)
	return request
}

func createFlags(a *cmdline.App, cmd *cobra.Command, o *createOptions) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.request.Template, "template", "", "the template to start from: `NAME[:TAG]` or a build's id (default: the pool's)")
	flags.Var(cmdline.TextFlag("snapshot", &o.request.Snapshot), "from", "start from this snapshot, with its processes, in place of a template")
	flags.BoolVar(&o.request.FromDisk, "from-disk", false, "boot the files of --from's snapshot afresh, without its processes")
	flags.StringVar(&o.request.Pool, "pool", "", "the `name` of the pool to take it from (default: one that fits)")
	flags.Var(&o.timeout, "timeout", "destroy the sandbox after this long, unless a command is attached (default 5m)")
	flags.Var(countFlag(&o.request.VCPUs), "cpu", "virtual CPUs")
	flags.Var(&o.memory, "memory", "memory, such as 512M or 2G")
	flags.Var(&o.disk, "disk", "writable disk, such as 10G")
	envFlag(a, cmd, &o.request.Env)
	flags.Var(pairFlag(&o.request.Metadata, nil), "metadata", "label the sandbox, for 'yurt list' (repeatable)")
	flags.BoolVar(&o.request.PublicPorts, "public-ports", false, "let anyone who knows the id reach the sandbox's ports")
	egressFlags(cmd, &o.request.Egress)
	lifecycleFlags(cmd, &o.request.Lifecycle)
}

// createSandbox starts a sandbox. If a signal comes first, it leaves none behind.
func createSandbox(ctx context.Context, a *cmdline.App, c *client.Client, o *createOptions, signals <-chan os.Signal) (model.Sandbox, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var sandbox model.Sandbox
	done := make(chan error, 1)
	go func() {
		var err error
		sandbox, err = c.Create(ctx, o.filledIn(), o.idempotencyKey)
		done <- err
	}()
	for slow := time.After(slowStart); ; {
		select {
		case err := <-done:
			return sandbox, err
		case <-slow:
			if _, watched := terminal(a.Err); watched {
				a.Warnf("no warm sandbox was ready, so one is being started; the first of a template or size takes longest")
			}
		case signal := <-signals:
			// The API gives up a create whose caller has gone, but its reply may already be on the way.
			time.AfterFunc(time.Second, cancel)
			if <-done == nil && sandbox.Start != nil {
				destroy(ctx, a, c, sandbox.ID)
			}
			return model.Sandbox{}, statusOf(signal)
		}
	}
}

// destroy cleans up, also after ctx has ended.
func destroy(ctx context.Context, a *cmdline.App, c *client.Client, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if err := c.Destroy(ctx, id); err != nil && client.Code(err) != model.CodeSandboxNotFound {
		a.Warnf("could not destroy sandbox %s, so it will run until its timeout: %s", id, err)
	}
}

func Create(a *cmdline.App) *cobra.Command {
	var o createOptions
	cmd := &cobra.Command{
		Use:   "create [flags]",
		Short: "Create a sandbox and print its id",
		Example: `  id=$(yurt create --timeout 1h --memory 2G --allow pypi)
  yurt exec $id -- pip install requests`,
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, _ []string) error {
			signals, release := catchSignals()
			sandbox, err := createSandbox(ctx, a, c, &o, signals)
			release()
			if err != nil {
				return err
			}
			return a.Show(sandbox, [][]string{{sandbox.ID}})
		}),
	}
	createFlags(a, cmd, &o)
	cmd.Flags().StringVar(&o.idempotencyKey, "idempotency-key", "", "make a repeat with this `key` give the same sandbox")
	return a.JSONFlag(cmd)
}

func Run(a *cmdline.App) *cobra.Command {
	var create createOptions
	var exec execOptions
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command in a new sandbox, then destroy it",
		Long:  "Run a command in a new sandbox, then destroy it.\n\n" + passThroughHelp,
		Example: `  yurt run -- python3 -c 'print(6 * 7)'
  yurt run --allow pypi -- pip download requests
  yurt run --credential api.github.com=github -- curl https://api.github.com/user
  yurt run -t -- bash`,
		Args: cmdline.Takes("COMMAND..."),
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, argv []string) error {
			if term, chosen := create.request.Env["TERM"]; chosen {
				exec.request.Env = map[string]string{"TERM": term}
			}
			request, err := commandRequest(a, &exec, argv)
			if err != nil {
				return err
			}
			signals, release := catchSignals()
			defer release()
			sandbox, err := createSandbox(ctx, a, c, &create, signals)
			if err != nil {
				return err
			}
			defer destroy(ctx, a, c, sandbox.ID)
			return execute(ctx, a, c, sandbox.ID, request, signals)
		}),
	}
	createFlags(a, cmd, &create)
	execFlags(cmd, &exec)
	return cmdline.PassesStatus(cmd)
}
