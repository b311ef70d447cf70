package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/internal/cli"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
)

func flagsPage() string {
	var page strings.Builder
	page.WriteString("# Commands and flags\n\nEach command of `yurt` on Linux, with the flags that `--help` prints. [CLI](cli.md) says how to use them.\n")
	app := &cmdline.App{Getenv: func(string) string { return "" }}
	writeCommands(&page, cli.Root(app))
	return page.String()
}

func writeCommands(page *strings.Builder, parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if cmd.Hidden {
			continue
		}
		usage := strings.TrimSpace(cmd.UseLine() + "\n" + cmd.LocalFlags().FlagUsagesWrapped(130))
		fmt.Fprintf(page, "\n## %s\n\n%s.\n\n```text\n%s\n```\n", cmd.CommandPath(), cmd.Short, usage)
		writeCommands(page, cmd)
	}
}
