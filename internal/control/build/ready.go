package build

import (
	"context"
	"errors"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

// tryReadyFor is enough for a shell to miss a program. A check that waits is not waited for.
const tryReadyFor = 3 * time.Second

// missingProgram matches what bash, dash and BusyBox say of one. The status does not tell, since a check is often a pipeline.
var missingProgram = regexp.MustCompile(`^(?:/\S*/)?(?:ba|da|a)?sh: (?:(?:line )?\d+: )?(\S+): (?:command )?not found$`)

// checkCanRun tries a ready command once, before there is a server for it to find. One that lacks
// a program would fail again and again, and the build with it, but only after ten minutes.
// The try comes after the build is stored, since what it writes must not be in the template.
// It is the last use of the build's sandbox, which loses its network for it.
func (b *builder) checkCanRun(ctx context.Context, w *stepRunner) error {
	ready := b.recipe.Ready
	if len(ready) == 0 || strings.Contains(strings.Join(ready, " "), "||") { // which may be a way round a missing program
		return nil
	}
	_, _, err := tracker.Call(ctx, b.service.Tracker, b.vm(), func(n nodeapi.Node) (nodeapi.Sandbox, error) {
		return n.SetEgress(ctx, nodeapi.EgressChange{ID: b.vm().ID, Egress: policy.Request{Allow: []string{}}})
	})
	if err != nil {
		return err
	}
	process, err := w.guest.Start(ctx, envd.Command{Program: ready[0], Args: ready[1:], Env: w.Env, Dir: w.WorkDir, User: w.User, Timeout: tryReadyFor})
	if errors.Is(err, envd.ErrNoProgram) || errors.Is(err, envd.ErrNotExecutable) {
		return fault.Invalidf("the ready command cannot run: %s", fault.Public(err).Message)
	} else if err != nil {
		return err
	}
	var missing string
	stderr := &lineWriter{print: func(line []byte) {
		if match := missingProgram.FindSubmatch(line); match != nil {
			missing = printable(string(match[1]))
		}
	}}
	exit, err := process.Wait(io.Discard, stderr)
	if err == nil && exit.Code != 0 && missing != "" {
		return fault.Invalidf("the ready command cannot run, since the template has no program %.100q; install it in a step", missing)
	}
	return err
}
