package user

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
)

func Template(a *cmdline.App) *cobra.Command {
	cmd := &cobra.Command{Use: "template", Short: "Build and manage what sandboxes start from"}
	cmd.AddCommand(templateBuildCommand(a), templateListCommand(a), templateInspectCommand(a), templateTagCommand(a),
		templateRemoveCommand(a), templateLogsCommand(a), templateCancelCommand(a))
	return cmd
}

func templateListCommand(a *cmdline.App) *cobra.Command {
	return a.JSONFlag(&cobra.Command{
		Use:     "list [flags]",
		Aliases: []string{"ls"},
		Short:   "List templates, with a row for each tag",
		RunE: a.Shows(func(ctx context.Context, c *client.Client, _ []string) (any, [][]string, error) {
			templates, err := c.Templates().List(ctx)
			rows := [][]string{{"TEMPLATE", "TAG", "OWNER", "BUILD", "STATUS", "AGE"}}
			for _, t := range templates {
				rows = append(rows, tagRows(t)...)
			}
			return templates, rows, err
		}),
	})
}

// tagRows also shows the newest build if no tag leads to it, as when it runs or has failed.
func tagRows(t model.Template) (rows [][]string) {
	if t.BuiltIn {
		return [][]string{{t.Name, "-", ownerOf(t), "-", model.BuildReady, "-"}}
	}
	for i, b := range t.Builds {
		tags := tagsOf(t, b.ID)
		if i == 0 && tags == nil {
			tags = []string{"-"}
		}
		for _, tag := range tags {
			rows = append(rows, []string{t.Name, tag, ownerOf(t), b.ID, b.Status, format.Duration(time.Since(b.CreatedAt))})
		}
	}
	return rows
}

func ownerOf(t model.Template) string {
	switch {
	case t.BuiltIn:
		return "built-in"
	case t.Shared:
		return "shared"
	}
	return "tenant"
}

func tagsOf(t model.Template, build string) (tags []string) {
	for _, tag := range t.Tags {
		if tag.Build == build {
			tags = append(tags, tag.Tag)
		}
	}
	return tags
}

// inspected is a template, and in full the build that was asked about.
type inspected struct {
	model.Template
	Build *model.Build `json:"build,omitempty"`
}

// inspectTemplate takes a bare name for its tag "latest", or without that for its newest build.
func inspectTemplate(ctx context.Context, c *client.Client, ref string) (inspected, error) {
	t, err := c.Templates().Get(ctx, ref)
	if err != nil || len(t.Builds) == 0 {
		return inspected{Template: t}, err
	}
	id := ref
	if name, tag, _ := strings.Cut(ref, ":"); name == t.Name {
		id = t.Builds[0].ID
		if i := slices.IndexFunc(t.Tags, func(known model.Tag) bool { return known.Tag == cmp.Or(tag, "latest") }); i >= 0 {
			id = t.Tags[i].Build
		}
	}
	build, err := c.Build(ctx, id)
	return inspected{t, &build}, err
}

func templateInspectCommand(a *cmdline.App) *cobra.Command {
	return a.JSONFlag(&cobra.Command{
		Use:   "inspect [flags] NAME[:TAG]|BUILD",
		Short: "Show one build of a template in full, and list the others",
		Args:  cmdline.Takes("NAME"),
		RunE: a.Shows(func(ctx context.Context, c *client.Client, args []string) (any, [][]string, error) {
			t, err := inspectTemplate(ctx, c, args[0])
			rows := [][]string{{"Template", t.Name}, {"Owner", ownerOf(t.Template)}}
			if t.Build != nil {
				rows = append(rows, buildRows(*t.Build, tagsOf(t.Template, t.Build.ID))...)
			}
			var builds []string
			for _, b := range t.Builds {
				builds = append(builds, fmt.Sprintf("%s  %s  %-8s  %s", b.ID, format.Time(b.CreatedAt), b.Status, format.OrDash(strings.Join(tagsOf(t.Template, b.ID), ","))))
			}
			return t, append(rows, labelled("All builds", builds)...), err
		}),
	})
}

func buildRows(b model.Build, tags []string) [][]string {
	rows := [][]string{{"Build", b.ID}, {"Tags", format.OrDash(strings.Join(tags, ", "))}, {"Status", b.Status}}
	add := func(label string, values ...string) {
		if value := strings.Join(values, " "); value != "" {
			rows = append(rows, []string{label, value})
		}
	}
	if b.Failure != nil {
		rows = append(rows, labelled("Failure", append([]string{b.Failure.Message}, b.Failure.Output...))...)
	}
	add("Started", format.Time(b.CreatedAt))
	if !b.EndedAt.IsZero() {
		add("Took", format.Duration(b.EndedAt.Sub(b.CreatedAt)))
	}
	if b.Recipe != nil {
		base := b.Recipe.Base
		add("From", cmp.Or(base.Image, base.Template, base.Sandbox, "an archive"))
	}
	add("Image", b.Image)
	add("Steps", fmt.Sprintf("%d (%d cached)", b.Steps, b.CachedSteps))
	if b.Status == model.BuildReady {
		add("Size", format.Size(b.VCPUs, b.MemoryMB, b.DiskMB))
		add("Stored", format.Bytes(b.StoredBytes))
	}
	if s := b.Settings; s != nil {
		add("User", s.User)
		add("Directory", s.WorkDir)
		add("Entrypoint", s.Entrypoint...)
		add("Cmd", s.Cmd...)
		add("Start", s.Start...)
		add("Ready", s.Ready...)
		if s.Systemd {
			add("Init", "systemd")
		}
		rows = append(rows, labelled("Environment", pairsOf(s.Env))...)
	}
	return rows
}

func templateTagCommand(a *cmdline.App) *cobra.Command {
	return &cobra.Command{
		Use:   "tag NAME[:TAG]|BUILD TAG...",
		Short: "Make tags of a template lead to one of its builds",
		Example: `  yurt template tag web:staging prod      promote a build
  yurt template tag $earlier latest       roll back`,
		Args: cmdline.Takes("NAME", "TAG..."),
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, args []string) error {
			_, err := c.Templates().Tag(ctx, args[0], args[1:]...)
			return err
		}),
	}
}

func templateRemoveCommand(a *cmdline.App) *cobra.Command {
	var params model.RemoveTemplateParams
	cmd := &cobra.Command{
		Use:     "rm [flags] NAME[:TAG]|BUILD...",
		Aliases: []string{"delete"},
		Short:   "Remove templates, tags or builds",
		Long: `Remove a template with all its builds (NAME), one tag (NAME:TAG), or a build that has no tag (its id).
What a pool or a running sandbox uses is refused. Snapshots and paused sandboxes are not harmed.`,
		Args: cmdline.Takes("NAME..."),
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, refs []string) error {
			return a.Each(refs, func(ref string) error { return c.Templates().Remove(ctx, ref, params) })
		}),
	}
	cmd.Flags().BoolVar(&params.Shared, "shared", false, "remove shared ones (for the operator's tenant)")
	return cmd
}

func templateLogsCommand(a *cmdline.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs [flags] NAME[:TAG]|BUILD",
		Short: "Show a build's log, and follow it until the build ends",
		Args:  cmdline.Takes("NAME"),
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, args []string) error {
			t, err := inspectTemplate(ctx, c, args[0])
			if err != nil {
				return err
			} else if t.Build == nil {
				return fmt.Errorf("%s is a built-in template, and has no builds", t.Name)
			}
			var failed error
			_, err = c.FollowBuild(ctx, t.Build.ID, func(entry model.BuildLogEntry) {
				failed = cmp.Or(failed, a.ShowLine(entry, buildLogLine(entry)))
			})
			return cmp.Or(err, failed)
		}),
	}
	cmd.Flags().BoolVar(&a.JSON, "json", false, "print one JSON object on each line")
	return cmd
}

func templateCancelCommand(a *cmdline.App) *cobra.Command {
	return &cobra.Command{
		Use:   "cancel BUILD...",
		Short: "Stop builds that are running",
		RunE: a.WithClient(func(ctx context.Context, c *client.Client, ids []string) error {
			return a.Each(ids, func(id string) error { return c.CancelBuild(ctx, id) })
		}),
	}
}
