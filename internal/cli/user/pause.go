package user

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
)

func Pause(a *cmdline.App) *cobra.Command {
	var diskOnly bool
	cmd := &cobra.Command{
		Use:        "pause [flags] ID...",
		SuggestFor: []string{"suspend", "hibernate"},
		Short:      "Save sandboxes and free their resources",
		Long: `Save sandboxes, with their running processes, and free their CPU and memory.
A paused sandbox has no timeout: it stays until 'yurt resume' or 'yurt kill'.`,
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, ids []string) error {
			pause := c.Pause
			if diskOnly {
				pause = c.PauseDiskOnly
			}
			return a.Each(ids, func(id string) error {
				_, err := pause(ctx, id)
				return err
			})
		}),
	}
	cmd.Flags().BoolVar(&diskOnly, "disk-only", false, "keep its files and not its processes, so that a resume boots it")
	return cmd
}

func Resume(a *cmdline.App) *cobra.Command {
	var timeout cmdline.DurationFlag
	var request model.ResumeRequest
	cmd := &cobra.Command{
		Use:        "resume [flags] ID...",
		SuggestFor: []string{"unpause", "wake"},
		Short:      "Continue paused sandboxes",
		Long:       "Continue paused sandboxes, with their ids, processes, files and policies. Network connections do not survive a pause.",
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, ids []string) error {
			if timeout != 0 {
				request.TimeoutSeconds = new(timeout.Seconds())
			}
			return a.Each(ids, func(id string) error {
				_, err := c.Resume(ctx, id, request)
				return err
			})
		}),
	}
	cmd.Flags().Var(&timeout, "timeout", "how long from now it runs (default: as long as when it was created)")
	cmd.Flags().BoolVar(&request.FromDisk, "from-disk", false, "boot its files afresh, without its processes, as when no node can load its snapshot")
	return cmd
}

func Fork(a *cmdline.App) *cobra.Command {
	var (
		request model.ForkRequest
		timeout cmdline.DurationFlag
	)
	cmd := &cobra.Command{
		Use:        "fork [flags] ID|SNAPSHOT",
		SuggestFor: []string{"clone"},
		Short:      "Copy a sandbox or a snapshot into new sandboxes, and print their ids",
		Long: `Copy a running or paused sandbox, or a snapshot, into new sandboxes whose processes run on.
Each succeeds or fails alone: the ids of those that started are printed, and the status is 1 if any did not.`,
		Example: `  for try in $(yurt fork $id -n 3); do yurt exec $try -- ./attempt.sh; done`,
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, args []string) error {
			request.From, request.TimeoutSeconds = args[0], timeout.Seconds()
			forked, err := c.Fork(ctx, request)
			if err != nil {
				return err
			}
			return showForks(a, forked.Forks)
		}),
	}
	cmd.Flags().VarP(countFlag(&request.Count), "count", "n", "how many to make (default 1)")
	cmd.Flags().Var(&timeout, "timeout", "how long each runs (default 5m)")
	cmd.Flags().Var(pairFlag(&request.Metadata, nil), "metadata", "label each, over the source's labels (repeatable)")
	lifecycleFlags(cmd, &request.Lifecycle)
	return a.JSONFlag(cmd)
}

func showForks(a *cmdline.App, forks []model.Fork) error {
	var result error
	var ids [][]string
	started := []model.Sandbox{}
	for i, fork := range forks {
		if fork.Sandbox == nil {
			a.Warnf("fork %d of %d did not start: %v", i+1, len(forks), fork.Error)
			result = cmdline.ExitStatus(cmdline.StatusFailed)
			continue
		}
		if hosts := fork.DroppedHeaders; len(hosts) > 0 {
			a.Warnf("%s did not inherit the header rules for %s: another key set them, or its source no longer has them", fork.Sandbox.ID, strings.Join(hosts, ", "))
		}
		started, ids = append(started, *fork.Sandbox), append(ids, []string{fork.Sandbox.ID})
	}
	return cmp.Or(a.Show(started, ids), result)
}
