package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/needs"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

func TestRefusesToRunOnAHost(t *testing.T) {
	needs.Long(t, "builds the agent")
	t.Parallel()
	output, err := exec.Command(must(buildAgent())(t)).CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 2 || !strings.Contains(string(output), "only inside a sandbox") {
		t.Errorf("got %v: %s", err, output)
	}
}

func TestSystem(t *testing.T) {
	t.Parallel()
	v := prepared(t)
	for _, c := range []struct{ name, script, want string }{
		{"user", `id -un; pwd; sudo id -un`, "user\n/home/user\nroot"},
		{"standard devices", `echo a >/dev/stdout; cat <(echo b); echo c >/dev/shm/f; cat /dev/shm/f`, "a\nb\nc"},
		{"writable places", `touch /tmp/f /usr/local/bin/f /run/lock/f; stat -c %a /tmp/f`, "644"},
		{"template's directories can be renamed", `sudo perl -e 'rename("/usr/share/doc", "/usr/share/d") or die $!'; ls -d /usr/share/d`, "/usr/share/d"},
		{"template's disk is read-only", `cat /sys/block/vda/ro`, "1"},
		{"login shell keeps PATH", `PATH=/mine:$PATH bash -lc 'echo ${PATH%%:*}'`, "/mine"},
		{"own name resolves", `getent hosts sandbox | tr -s ' '`, "127.0.1.1 sandbox"},
		{"route and resolver", `ip route show default | cut -d' ' -f3; cat /etc/resolv.conf`, guest.HostAddr + "\nnameserver " + guest.HostAddr},
		{"IPv6 on loopback alone", `ip -6 -brief address | tr -s ' ' | cut -d' ' -f1,3`, "lo ::1/128"},
		{"kernel loads modules on demand", `sudo ip link add v0 type veth peer name v1 && sudo ip link del v0 && echo loaded`, "loaded"},
		{"tap device", `sudo ip tuntap add t0 mode tap && sudo ip link del t0 && echo made`, "made"},
		{"loop device", `truncate -s 1M /tmp/disk; sudo losetup --find --show /tmp/disk; sudo losetup --detach-all`, "/dev/loop0"},
		{"UTF-8", `printf é | wc -m; printf é | sudo wc -m`, "1\n1"},
		{"no setting of the host's apt", `apt-config dump | grep -Ei '^(Acquire::(https?::|Check-)|Dir::Etc::netrc.*"/)' || echo none`, "none"},
		{"no CA of the host", `ls -A /usr/local/share/ca-certificates`, ""},
		{"no favours inherited", `nice; cat /proc/self/oom_score_adj; grep SigIgn /proc/self/status | tr -d '\t0'; ulimit -n`, "0\n0\nSigIgn:\n65536"},
		{"timer stops when idle", `sudo grep -c 'event_handler: *hrtimer_interrupt' /proc/timer_list`, "1"},
		{"orphans are reaped", `p=$(sh -c 'true & echo $!'); while [ -e /proc/$p ]; do sleep 0.1; done; echo gone`, "gone"},
		{"signals do not end the agent", `sudo sh -c 'for s in HUP INT QUIT ABRT TERM USR1 PIPE KILL; do kill -$s 1; done'; echo alive`, "alive"},
		{"a process cannot call the agent", `for p in 49982 49983; do curl -s -o /dev/null -w '%{http_code} ' http://` + guest.Addr + `:$p/health; done; true`, "000 000"},
	} {
		t.Run(c.name, func(t *testing.T) { v.expect(t, c.script, c.want) })
	}

	t.Run("environment", func(t *testing.T) {
		check(t, v.Claim(within(t), map[string]string{"A": "one $two\n'3'", "B": "old"}))
		check(t, v.AddEnv(within(t), map[string]string{"B": "new"}))
		v.expect(t, `echo "$A|$B"`, "one $two\n'3'|new")
		if err := v.AddEnv(within(t), map[string]string{"A=B": ""}); err == nil || !strings.Contains(err.Error(), `"A=B"`) {
			t.Errorf("a bad name gave %v", err)
		}
	})
	t.Run("bad identities", func(t *testing.T) {
		badCA := identity("fine")
		badCA.CA = []byte("not PEM")
		for want, id := range map[string]guest.Identity{"hostname": identity("a b"), "random bytes": {Hostname: "fine"}, "PEM": badCA} {
			if err := v.Prepare(within(t), id, nil); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want an error about %s", err, want)
			}
		}
		v.expect(t, "hostname", "sandbox")
	})
	t.Run("metrics", func(t *testing.T) {
		before := must(v.Metrics(within(t)))(t)
		v.sh(t, `head -c 8M /dev/zero >/tmp/big; sync; head -c 16M /dev/zero >/dev/shm/big`)
		after := must(v.Metrics(within(t)))(t)
		if after.CPUCount != 1 || after.CPUUsedPercent <= 0 || after.MemoryTotal > 128<<20 || after.DiskTotal > 64<<20 ||
			after.DiskUsed < before.DiskUsed+8<<20 || after.MemoryUsed < before.MemoryUsed+8<<20 {
			t.Errorf("from %+v to %+v", before, after)
		}
	})
	for line := range strings.Lines(strings.TrimSpace(v.machine.Console())) {
		if !strings.HasPrefix(line, "qemu-system") {
			t.Errorf("the console is not quiet: %s", line)
		}
	}
}

func TestClonesDiffer(t *testing.T) {
	t.Parallel()
	const script = `hostname; cat /etc/hostname /etc/machine-id /proc/sys/kernel/random/boot_id; head -c 16 /dev/urandom | base64`
	seen := map[string]bool{}
	for _, name := range []string{"first", "second"} {
		v := restore(t, "slim", smallest)
		check(t, v.Prepare(within(t), identity(name), nil))
		lines := strings.Split(v.sh(t, script), "\n")
		if len(lines) != 5 || lines[0] != name || lines[1] != name || len(lines[2]) != 32 {
			t.Fatalf("%s says %q", name, lines)
		}
		for _, line := range lines[2:] {
			if seen[line] {
				t.Errorf("both clones have %q", line)
			}
			seen[line] = true
		}
		v.remove()
	}
}

func TestClock(t *testing.T) {
	t.Parallel()
	v := prepared(t)
	for name, set := range map[string]func() error{
		"Prepare": func() error { return v.Prepare(within(t), identity("again"), nil) },
		"Claim":   func() error { return v.Claim(within(t), nil) },
	} {
		v.sh(t, `sudo date -s @1000000000`)
		// The clock lags by the time that the call took to arrive, so it is never earlier than the call.
		before := time.Now().Unix()
		check(t, set())
		got := must(strconv.ParseInt(v.sh(t, `date +%s`), 10, 64))(t)
		if after := time.Now().Unix(); got < before || got > after+1 {
			t.Errorf("after %s the guest's time is %d, and the host's %d to %d", name, got, before, after)
		}
	}
	v.expect(t, `grep 127.0.1.1 /etc/hosts`, "127.0.1.1\tagain")
}

func TestFailedBootNamesItsStep(t *testing.T) {
	t.Parallel()
	image := must(newStore(t).Image(t.Context(), "slim", nil))(t)
	blank := filepath.Join(t.TempDir(), "blank")
	check(t, os.WriteFile(blank, make([]byte, 1<<20), 0o644))
	v := launch(t, smallest, blank, func(spec vmm.Spec) (vmm.Machine, error) { return hypervisor.Boot(within(t), spec, image.Image) })
	if err := v.WaitReady(within(t), v.machine.Done()); err == nil || !strings.Contains(err.Error(), "the VM ended") {
		t.Errorf("got %v", err)
	}
	if console := v.machine.Console(); !strings.Contains(console, "mounting the root: /dev/vda") {
		t.Errorf("the console does not name the step: %s", console)
	}
}
