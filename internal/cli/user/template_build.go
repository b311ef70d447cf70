package user

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
	"github.com/yurt-sandbox/yurt/internal/recipe"
)

func templateBuildCommand(a *cmdline.App) *cobra.Command {
	var request model.BuildRequest
	var source buildSource
	var memory, disk cmdline.SizeFlag
	cmd := &cobra.Command{
		Use:   "build [flags] NAME[:TAG] [DIR]",
		Short: "Build a template, and print the build's id",
		Long: `Build a template from the Dockerfile in DIR, which is "." by default, and print the build's id.
With --image, --archive, --from or --sandbox no Dockerfile is read, unless DIR or --file is given too:
the flag then takes the place of its last FROM.

The log goes to standard error. The tags move only if the build succeeds. Ctrl-C cancels it.`,
		Example: `  yurt template build web --allow pypi --start 'python3 app.py' --ready 'curl -fs localhost:8000'
  yurt template build node:22 --image node:22-alpine
  yurt template build tuned --sandbox $id
  yurt run --template web -- curl localhost:8000`,
		Args: cmdline.Takes("NAME", "[DIR]"),
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, args []string) error {
			request.Template, request.MemoryMB, request.DiskMB = args[0], int(memory), int(disk)
			if len(args) > 1 {
				source.dir = args[1]
			}
			plan, uploads, err := planBuild(a, source)
			if err != nil {
				return err
			}
			if request.Recipe, err = recipe.Recast[model.Recipe](plan); err != nil {
				return err
			}
			if err := sendUploads(ctx, a, c, uploads); err != nil {
				return err
			}
			build, err := runBuild(ctx, a, c, request)
			if err != nil {
				return err
			}
			return showOutcome(a, build)
		}),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	sourceFlags(a, cmd, &source)
	flags.StringSliceVarP(&request.Tags, "tag", "t", nil, "give the build this `tag` (repeatable; default: latest)")
	flags.BoolVar(&request.NoCache, "no-cache", false, "run every step")
	flags.BoolVar(&request.Shared, "shared", false, "let every tenant use it (for the operator's tenant)")
	flags.StringVar(&request.Pool, "pool", "", "the `name` of the pool whose placement and policy the build gets")
	flags.Var(countFlag(&request.VCPUs), "cpu", "virtual CPUs of the build, and by default of its sandboxes")
	flags.Var(&memory, "memory", "memory, likewise, such as 512M or 2G")
	flags.Var(&disk, "disk", "writable disk, likewise, such as 10G")
	egressFlags(cmd, &request.Egress)
	return a.JSONFlag(cmd)
}

// sendUploads passes over what an earlier build has sent.
func sendUploads(ctx context.Context, a *cmdline.App, c *client.Client, uploads []buildUpload) error {
	for _, upload := range uploads {
		if there, err := c.Templates().HasUpload(ctx, string(upload.name)); err != nil {
			return err
		} else if there {
			continue
		}
		content, err := upload.open()
		if err != nil {
			return err
		}
		fmt.Fprintf(a.Err, "Sending %s for %s\n", format.Bytes(upload.size), format.Printable(upload.purpose))
		err = c.Templates().Upload(ctx, string(upload.name), content)
		content.Close()
		if err != nil {
			return fmt.Errorf("sending the files for %s: %w", upload.purpose, err)
		}
	}
	return nil
}

// runBuild runs a build to its end. A signal cancels it, and a second one only ends this process.
func runBuild(ctx context.Context, a *cmdline.App, c *client.Client, request model.BuildRequest) (model.Build, error) {
	signals, release := catchSignals()
	defer release()
	following, stop := untilSignal(ctx, signals)
	defer stop()
	context.AfterFunc(following, release)
	// A signal does not cut this call short, since only its reply says what to cancel.
	started, err := c.StartBuild(ctx, request)
	if err != nil {
		return started, err
	}
	fmt.Fprintf(a.Err, "Building %s as %s\n", format.Printable(request.Template), format.Printable(started.ID))
	build, err := c.FollowBuild(following, started.ID, func(entry model.BuildLogEntry) {
		if entry.Level != "error" { // showOutcome gives it
			fmt.Fprintln(a.Err, format.Printable(buildLogLine(entry)))
		}
	})
	if err == nil {
		return build, nil
	}
	status, interrupted := errors.AsType[cmdline.ExitStatus](context.Cause(following))
	if !interrupted {
		return build, fmt.Errorf("%w\nThe build may go on; see 'yurt template logs %s'.", err, started.ID) //nolint:staticcheck // The second line is a sentence.
	}
	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	if err := c.CancelBuild(ctx, started.ID); err != nil {
		a.Warnf("could not cancel the build: %s", err)
	} else {
		a.Warnf("cancelled the build")
	}
	return build, status
}

func buildLogLine(entry model.BuildLogEntry) string {
	prefix := ""
	if entry.Output {
		prefix = "  | " // so that no command's line passes for yurt's
	} else if entry.Level != "info" {
		prefix = entry.Level + ": "
	}
	return prefix + strings.ReplaceAll(entry.Message, "\t", "    ")
}

// showOutcome prints no id for a build that failed, so that no script goes on to use it.
func showOutcome(a *cmdline.App, build model.Build) error {
	if a.JSON || build.Status == model.BuildReady {
		if err := a.Show(build, [][]string{{build.ID}}); err != nil || build.Status == model.BuildReady {
			return err
		}
	}
	if build.Failure == nil {
		return fmt.Errorf("build %s is %s", build.ID, build.Status)
	}
	return errors.New(build.Failure.Message)
}
