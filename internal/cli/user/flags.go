package user

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
)

func countFlag(count *int) cmdline.Flag {
	return cmdline.FuncFlag("count", func(text string) (err error) {
		*count, err = parseNumber("the count", text, 1, 1024)
		return err
	})
}

var errNotUTF8 = errors.New("not valid UTF-8, which is all that the API carries")

// pairFlag collects KEY=VALUE. A KEY alone gets its value from lookup, if there is one.
func pairFlag(pairs *map[string]string, lookup func(string) string) cmdline.Flag {
	return cmdline.FuncFlag("KEY=VALUE", func(text string) error {
		key, value, given := strings.Cut(text, "=")
		if key == "" || !given && lookup == nil {
			return errors.New("want KEY=VALUE")
		}
		if !given {
			if value = lookup(key); value == "" {
				return fmt.Errorf("%s has no value here; give one as %[1]s=VALUE", key)
			}
		}
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return errNotUTF8
		}
		if *pairs == nil {
			*pairs = map[string]string{}
		}
		(*pairs)[key] = value
		return nil
	})
}

func envFlag(a *cmdline.App, cmd *cobra.Command, env *map[string]string) {
	cmd.Flags().VarP(pairFlag(env, a.Getenv), "env", "e", "set a variable; a KEY alone copies yours (repeatable)")
}

// ruleFlag collects egress rules. A comma parts two rules, unless it may belong to methods or a path.
func ruleFlag(rules *[]string) cmdline.Flag {
	return cmdline.FuncFlag("RULE", func(text string) error {
		given := []string{text}
		if !strings.ContainsAny(text, " /") {
			given = strings.Split(text, ",")
		}
		*rules = append(*rules, given...)
		return policy.Policy{Allow: given}.Validate()
	})
}

func credentialFlag(credentials *[]model.Credential) cmdline.Flag {
	return cmdline.FuncFlag("HOST=SECRET", func(text string) error {
		host, rest, _ := strings.Cut(text, "=")
		secret, option, hasOption := strings.Cut(rest, ",")
		variable, isEnv := strings.CutPrefix(option, "env=")
		if host == "" || secret == "" || hasOption && (!isEnv || variable == "") {
			return errors.New("want HOST=SECRET or HOST=SECRET,env=VARIABLE, where SECRET is a name from 'yurt secret list'")
		}
		*credentials = append(*credentials, model.Credential{Host: host, Secret: secret, Env: variable})
		return nil
	})
}

func egressFlags(cmd *cobra.Command, egress *model.Egress) {
	flags := cmd.Flags()
	flags.Var(ruleFlag(&egress.Allow), "allow", "allow only these hosts, ranges or presets, in place of all that the pool allows (repeatable)")
	flags.Var(ruleFlag(&egress.Deny), "deny", "deny these even if allowed; '*' is no network (repeatable)")
	flags.BoolVar(&egress.Inspect, "inspect", false, "end TLS at the gateway for every host, so that each request is checked")
	flags.Var(credentialFlag(&egress.Credentials), "credential",
		"add a secret to HTTPS requests for a host; end with ,env=VARIABLE for a placeholder (repeatable)")
}

func parseNumber(name, text string, low, high int) (int, error) {
	number, err := strconv.Atoi(text)
	if err != nil || number < low || number > high {
		return 0, cmdline.Usagef("%s is %q, and must be a number from %d to %d", name, text, low, high)
	}
	return number, nil
}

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
	toggle(&l.PauseDiskOnly, "pause-disk-only", "keep only the files in a pause at the timeout or when idle")
	toggle(&l.WakeOnRequest, "wake-on-request", "when paused, resume for a request to its commands, files or ports")
}
