package e2e

import (
	"archive/tar"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// machine is a sandbox in which scripts are checked.
type machine struct {
	t     *testing.T
	stack *stack.Stack
	id    string
}

func newMachine(t *testing.T, s *stack.Stack, flags ...string) machine {
	return machine{t, s, s.Sandbox(t, append([]string{"--timeout", "2h"}, flags...)...).ID}
}

func (m machine) sh(script string) string {
	m.t.Helper()
	return m.stack.Must(m.t, "yurt", "exec", m.id, "--", "bash", "-ec", script)
}

func (m machine) expect(script, want string) {
	m.t.Helper()
	if got := m.sh(script); got != want {
		m.t.Errorf("%s\n got %q\nwant %q", script, got, want)
	}
}

func (m machine) fork() machine {
	m.id = m.stack.Must(m.t, "yurt", "fork", m.id)
	m.t.Cleanup(func() { m.stack.Run(m.t, "yurt", "kill", m.id) })
	return m
}

// systemdImage has no kernel modules and no modprobe. Docker's own unit is enabled, as Debian leaves it.
var systemdImage = fetchFor("systemd",
	debianWith(`chroot "$1" sh -c 'useradd -m -u 1000 -G docker user; echo "user ALL=NOPASSWD: ALL" >/etc/sudoers.d/user'`,
		"systemd", "libkmod2", "docker.io", "docker-cli", "bindfs", "fuse3", "iproute2", "procps", "sudo"),
	"TestSlowMachineWithSystemd", "TestSlowSystemdUnderStress")

// greeter is a unit that counts its starts.
const greeter = `[Service]
ExecStart=/bin/sh -c 'echo started >>/var/greeter; echo hello from the unit; exec sleep infinity'
`

// buildMachine builds the template "machine", whose unit greeter is enabled.
func buildMachine(t *testing.T, more ...layerEntry) poolRig {
	r := newBuildRig(t)
	image := systemdImage.image(t, v1.Config{}, append(more,
		hostFile(t, "opt/box/bin/busybox", hostProgram(t, "busybox")),
		textEntry("usr/lib/tmpfiles.d/tmp.conf", 0o644, "D /tmp 1777 root root -\n"), // as Debian 12 has it
		textEntry("tmp/note", 0o644, "kept\n"),
		textEntry("etc/modules-load.d/test.conf", 0o644, "macvlan\n"),
		textEntry("etc/systemd/system/greeter.service", 0o644, greeter),
		linkEntry(tar.TypeSymlink, "etc/systemd/system/multi-user.target.wants/greeter.service", "../greeter.service"),
	)...)
	r.build(model.BuildReady, "machine", "--archive", saveImage(t, image), "--memory", "512M", "--disk", "256M")
	return r
}

// TestSlowMachineWithSystemd also runs in `make test-firecracker`.
func TestSlowMachineWithSystemd(t *testing.T) {
	stack.Slow(t)
	t.Parallel()
	r := buildMachine(t)
	m := newMachine(t, r.stack, "--template", "machine")
	m.expect(`sudo systemctl is-active greeter docker; sudo systemctl --failed --no-legend; cat /var/greeter /proc/1/comm /sys/module/macvlan/initstate /tmp/note`,
		"active\nactive\nstarted\nsystemd\nlive\nkept")
	m.expect(`sudo sh -ec 'ip tuntap add t0 mode tap; truncate -s 1M /tmp/disk; losetup --find --show /tmp/disk; iptables -S OUTPUT'`, "/dev/loop0\n-P OUTPUT ACCEPT")
	m.sh(`mkdir real mount; bindfs --no-allow-other real mount; echo before >mount/note`)
	m.sh(`tar -C /opt/box -c bin | docker import - box
		docker run -d --name web -p 8000:80 box busybox sh -c 'echo served >index.html; exec busybox httpd -f'`)
	const started = `docker inspect -f '{{.Driver}} {{.State.Pid}}' web`
	container := m.sh(started)
	if !strings.HasPrefix(container, "overlay2 ") {
		t.Errorf("the container is %q", container)
	}

	r.stack.Must(t, "yurt", "pause", m.id)
	r.stack.Must(t, "yurt", "resume", m.id)
	m.expect(started, container)
	if got := r.page(m.id); got != "served" {
		t.Errorf("the container's port gives %q", got)
	}
	note := filepath.Join(t.TempDir(), "note")
	r.stack.Must(t, "yurt", "cp", m.id+":mount/note", note)
	if got, _ := os.ReadFile(note); string(got) != "before\n" {
		t.Errorf("the file calls read %q from a user's mount", got)
	}
	// The snapshot has the modules too.
	m.expect(`sudo sh -ec 'ip link add d0 type dummy; systemctl restart greeter; until [ $(journalctl -u greeter | grep -c hello) = 2 ]; do sleep 1; done'; cat /var/greeter`,
		"started\nstarted")
}

func TestSlowSystemdUnderStress(t *testing.T) {
	stack.Slow(t)
	t.Parallel()
	r := buildMachine(t, linkEntry(tar.TypeSymlink, "etc/systemd/system/docker.service", "/dev/null"), linkEntry(tar.TypeSymlink, "etc/systemd/system/containerd.service", "/dev/null"))
	m := newMachine(t, r.stack, "--template", "machine")

	// The id that a client is told is the one that commands see.
	pid := r.stack.Must(t, "yurt", "exec", "-d", m.id, "--", "sleep", "1000")
	m.expect(`cat /proc/`+pid+`/comm`, "sleep")
	m.expect(`sudo systemd-run --quiet --wait tail /dev/zero || echo killed`, "killed")
	m.sh(`sudo systemd-run --unit bomb -p TasksMax=200 bash -c 'f() { while :; do f & sleep 1; done; }; f'`)
	m.expect(`until [ $(cut -d' ' -f2 /sys/fs/cgroup/system.slice/bomb.service/pids.events) != 0 ]; do sleep 1; done; sudo systemctl stop bomb; echo stopped`, "stopped")
	r.stack.Run(t, "yurt", "exec", "--user", "root", m.id, "--", "bash", "-c", "kill -KILL -1")
	m.expect(`sudo systemctl restart greeter; sudo systemctl is-active greeter; cat /sys/fs/cgroup/cgroup.subtree_control | grep -ow cpu`, "active\ncpu")

	// A boot from the disk gets the node's modules, and its next snapshot has them.
	r.stack.Run(t, "yurt", "exec", m.id, "--", "sudo", "reboot")
	stack.Eventually(t, "the guest to reboot", func() error {
		if got := r.stack.Run(t, "yurt", "exec", m.id, "--", "cat", "/var/greeter"); got.Stdout != "started\nstarted\nstarted\n" {
			return errors.New(got.String())
		}
		return nil
	})
	m.fork().expect(`sudo ip link add d0 type dummy; sudo systemctl is-active greeter`, "active")

	r.build(model.BuildReady, "plain", "--from", "machine", "--no-systemd")
	newMachine(t, r.stack, "--template", "plain").expect(`pgrep -c systemd || true`, "0")
}
