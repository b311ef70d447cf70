package guest

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// Settings is what a template says about its guest, beside the files. It is stored with each build.
type Settings struct {
	// Env, User and WorkDir are the defaults of every command. User may be a name, a uid, or either with ":group".
	Env     map[string]string `json:"env,omitempty"`
	User    string            `json:"user,omitempty"`
	WorkDir string            `json:"work_dir,omitempty"`
	// Entrypoint and Cmd are an image's. A job that names the image and no command runs them.
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`
	// Start is started, and Ready is run until it succeeds, before the guest is snapshotted. Each is a program and its arguments.
	Start []string `json:"start,omitempty"`
	Ready []string `json:"ready,omitempty"`
	// Systemd has the template's systemd start its services, before Start.
	Systemd bool `json:"systemd,omitempty"`
}

// SystemdPaths are where a template may have systemd.
var SystemdPaths = []string{"/usr/lib/systemd/systemd", "/lib/systemd/systemd"}

// Launches reports whether any process runs before the guest is snapshotted.
func (s Settings) Launches() bool { return s.Systemd || len(s.Start)+len(s.Ready) > 0 }

// MaxLaunchOutput is how much a LaunchReport has of each command's output.
const MaxLaunchOutput = 1200

type (
	LaunchRequest struct {
		Start    []string      `json:"start,omitempty"`
		Ready    []string      `json:"ready,omitempty"`
		Patience time.Duration `json:"patience"`
		Systemd  bool          `json:"systemd,omitempty"`
	}
	// LaunchReport answers RouteLaunch. Ready is about the last try.
	LaunchReport struct {
		Start Outcome `json:"start"`
		Ready Outcome `json:"ready"`
		// Systemd says why systemd did not come up.
		Systemd string `json:"systemd,omitempty"`
	}
	// Outcome is how a command has done so far.
	Outcome struct {
		Exit   *Exit  `json:"exit,omitempty"` // nil while it runs
		Output []byte `json:"output,omitempty"`
	}
)

func (o Outcome) Failed() bool { return o.Exit != nil && o.Exit.Code != 0 }

func (o Outcome) Succeeded() bool { return o.Exit != nil && o.Exit.Code == 0 }

// Configure makes the settings' environment, user and directory the defaults of commands and file calls.
func (c *Client) Configure(ctx context.Context, settings Settings) error {
	return c.call(ctx, RouteConfigure, settings, nil)
}

// Launch starts the settings' Start in the background, and runs Ready until it succeeds or patience ends.
// If either fails, the error is a fault.StartFailed. Start may exit with 0, as one does that leaves a daemon.
func (c *Client) Launch(ctx context.Context, settings Settings, patience time.Duration) error {
	var report LaunchReport
	request := LaunchRequest{Start: settings.Start, Ready: settings.Ready, Patience: patience, Systemd: settings.Systemd}
	if err := c.call(ctx, RouteLaunch, request, &report); err != nil {
		return err
	}
	start := "the start command " + report.Start.describe(settings.Start)
	switch {
	case report.Systemd != "":
		return fault.New(fault.StartFailed, "systemd did not come up: %s; mend or disable what it waits for, or build with --no-systemd", printable(report.Systemd))
	case report.Start.Failed():
		return fault.New(fault.StartFailed, "%s", start)
	case len(settings.Ready) == 0 || report.Ready.Succeeded():
		return nil
	}
	message := fmt.Sprintf("not ready after %s: the ready command %s", patience, report.Ready.describe(settings.Ready))
	if len(settings.Start) > 0 {
		message += "\n" + start
	}
	return fault.New(fault.StartFailed, "%s", message)
}

func (o Outcome) describe(argv []string) string {
	state := "is still running"
	if o.Exit != nil {
		state = fmt.Sprint("exited with status ", o.Exit.Code)
		if o.Exit.OOM {
			state += ", out of memory"
		}
	}
	var output strings.Builder
	for line := range strings.Lines(string(o.Output)) {
		output.WriteString("\n  " + printable(line))
	}
	if output.Len() == 0 {
		return fmt.Sprintf("%.200q %s, with no output", strings.Join(argv, " "), state)
	}
	return fmt.Sprintf("%.200q %s; its output ends with:%s", strings.Join(argv, " "), state, output.String())
}
