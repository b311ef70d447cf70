package cli

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
)

func init() {
	register(groupSandboxes, runCommand)
	register(groupSandboxes, createCommand)
}

const (
	// slowStart is how long a create takes before a person is told why.
	slowStart = 3 * time.Second
	// cleanupTimeout bounds a call that is made on the way out.
	cleanupTimeout = 30 * time.Second
)

type createOptions struct {
	request        model.CreateRequest
	timeout        durationFlag
	memory, disk   sizeFlag
	idempotencyKey string
}

// filledIn is the request with what the flags gave in other units.
func (o *createOptions) filledIn() model.CreateRequest {
	request := o.request
	request.TimeoutSeconds, request.MemoryMB, request.DiskMB = o.timeout.seconds(), int(o.memory), int(o.disk)
	return request
}

func (a *App) createFlags(cmd *cobra.Command, o *createOptions) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.request.Template, "template", "", "the template to start from: `NAME[:TAG]` or a build's id (default: the pool's)")
	flags.Var(textFlag("snapshot", &o.request.Snapshot), "from", "start from this snapshot, with its processes, in place of a template")
	flags.BoolVar(&o.request.FromDisk, "from-disk", false, "boot the files of --from's snapshot afresh, without its processes")
	flags.StringVar(&o.request.Pool, "pool", "", "the `name` of the pool to take it from (default: one that fits)")
	flags.Var(&o.timeout, "timeout", "destroy the sandbox after this long, unless a command is attached (default 5m)")
	flags.Var(countFlag(&o.request.VCPUs), "cpu", "virtual CPUs")
	flags.Var(&o.memory, "memory", "memory, such as 512M or 2G")
	flags.Var(&o.disk, "disk", "writable disk, such as 10G")
	a.envFlag(cmd, &o.request.Env)
	flags.Var(pairFlag(&o.request.Metadata, nil), "metadata", "label the sandbox, for 'yurt list' (repeatable)")
	flags.BoolVar(&o.request.PublicPorts, "public-ports", false, "let anyone who knows the id reach the sandbox's ports")
	egressFlags(cmd, &o.request.Egress)
	lifecycleFlags(cmd, &o.request.Lifecycle)
}

// create starts a sandbox. If a signal comes first, it leaves none behind.
func (a *App) create(ctx context.Context, c *client.Client, o *createOptions, signals <-chan os.Signal) (model.Sandbox, error) {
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
				a.warnf("no warm sandbox was ready, so one is being started; the first of a template or size takes longest")
			}
		case signal := <-signals:
			// The API gives up a create whose caller has gone, but its reply may already be on the way.
			time.AfterFunc(time.Second, cancel)
			if <-done == nil && sandbox.Start != nil {
				a.destroy(ctx, c, sandbox.ID)
			}
			return model.Sandbox{}, statusOf(signal)
		}
	}
}

// destroy cleans up, also after ctx has ended.
func (a *App) destroy(ctx context.Context, c *client.Client, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if err := c.Destroy(ctx, id); err != nil && client.Code(err) != model.CodeSandboxNotFound {
		a.warnf("could not destroy sandbox %s, so it will run until its timeout: %s", id, err)
	}
}

func createCommand(a *App) *cobra.Command {
	var o createOptions
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "create [flags]",
		Short: "Create a sandbox and print its id",
		Example: `  id=$(yurt create --timeout 1h --memory 2G --allow pypi)
  yurt exec $id -- pip install requests`,
		Args: takes(),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			signals, release := catchSignals()
			sandbox, err := a.create(ctx, c, &o, signals)
			release()
			if err != nil {
				return err
			}
			if asJSON {
				return a.printJSON(sandbox)
			}
			_, err = fmt.Fprintln(a.Out, sandbox.ID)
			return err
		}),
	}
	a.createFlags(cmd, &o)
	cmd.Flags().StringVar(&o.idempotencyKey, "idempotency-key", "", "make a repeat with this `key` give the same sandbox")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func runCommand(a *App) *cobra.Command {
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
		Args: takes("COMMAND..."),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, argv []string) error {
			if term, chosen := create.request.Env["TERM"]; chosen {
				exec.request.Env = map[string]string{"TERM": term}
			}
			request, err := a.commandRequest(&exec, argv)
			if err != nil {
				return err
			}
			signals, release := catchSignals()
			defer release()
			sandbox, err := a.create(ctx, c, &create, signals)
			if err != nil {
				return err
			}
			defer a.destroy(ctx, c, sandbox.ID)
			return a.execute(ctx, c, sandbox.ID, request, signals)
		}),
	}
	a.createFlags(cmd, &create)
	execFlags(cmd, &exec)
	return passesStatus(cmd)
}
