package user

import (
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
)

// lifecycleFlags send only what was typed, so that the rest stays as the pool, or a fork's source, has it.
func lifecycleFlags(cmd *cobra.Command, l *model.LifecycleRequest) {
	interval := func(seconds **int, name, usage string) {
		cmd.Flags().Var(cmdline.FuncFlag("duration", func(text string) (err error) {
			var d cmdline.DurationFlag
			if text != "0" && text != "0s" {
				err = d.Set(text)
			}
			*seconds = new(d.Seconds())
			return err
		}), name, usage+"; 0 is never")
	}
	toggle := func(on **bool, name, usage string) {
		cmd.Flags().VarPF(cmdline.FuncFlag("bool", func(text string) error {
			value, err := strconv.ParseBool(text)
			if *on = &value; err != nil {
				return fmt.Errorf("want --%s or --%[1]s=false", name)
			}
			return nil
		}), name, "", usage).NoOptDefVal = "true"
	}
	interval(&l.SnapshotEverySeconds, "snapshot-every", "take a snapshot this often, at least 5s apart")
	toggle(&l.PauseAtTimeout, "pause-at-timeout", "pause at the timeout, in place of being destroyed")
	interval(&l.PauseAfterIdleSeconds, "pause-after-idle", "pause after this long with no client and no traffic")
	toggle(&l.WakeOnRequest, "wake-on-request", "when paused, resume for a request to its commands, files or ports")
}

// describeLifecycle gives the settings that are on: as words for a list's cell, and as phrases.
func describeLifecycle(l model.Lifecycle) (words, phrases []string) {
	add := func(on bool, word, phrase string) {
		if on {
			words, phrases = append(words, word), append(phrases, phrase)
		}
	}
	every := format.Duration(time.Duration(l.SnapshotEverySeconds) * time.Second)
	idle := format.Duration(time.Duration(l.PauseAfterIdleSeconds) * time.Second)
	add(l.SnapshotEverySeconds > 0, "every="+every, "takes a snapshot every "+every)
	add(l.PauseAtTimeout, "pause", "pauses at its timeout")
	add(l.PauseAfterIdleSeconds > 0, "idle="+idle, "pauses when idle for "+idle)
	add(l.WakeOnRequest, "wake", "wakes on request")
	return words, phrases
}
