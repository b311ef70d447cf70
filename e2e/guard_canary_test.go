package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/probe"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/guest"
)

func TestGuardCanaries(t *testing.T) {
	t.Parallel()
	s := stack.Shared(t)
	// Small disks are quick to read, and the two sandboxes are clones of one snapshot.
	small := []string{"--template", "slim", "--disk", "64M"}
	p, neighbour := newProber(t, s, small...), s.Sandbox(t, small...)
	onNode, nextDoor, own := "node-"+rand.Text(), "neighbour-"+rand.Text(), "own-"+rand.Text()

	for _, dir := range []string{s.DataDir, t.TempDir()} {
		if err := os.WriteFile(filepath.Join(dir, "canary"), []byte(onNode), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	listener, err := net.Listen("tcp4", ":0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go serveEach(listener, func(conn net.Conn) { fmt.Fprint(conn, onNode) })
	port := listener.Addr().(*net.TCPAddr).Port
	s.Must(t, "yurt", "exec", "--background", neighbour.ID, "--", "perl", "-MIO::Socket::INET", "-e",
		fmt.Sprintf(`$s = IO::Socket::INET->new(LocalPort => %d, Listen => 5); while ($c = $s->accept) { print $c "%s"; close $c }`, port, nextDoor))
	neighbour.Sh(t, "echo "+nextDoor+" | tee ~/canary /dev/shm/canary; sync")
	p.Sh(t, "echo "+own+" >~/canary; echo "+own+"-shm >/dev/shm/canary; sync")

	// The controls: each canary is served to those who may have it, and the search finds the guest's own.
	stack.Eventually(t, "the neighbour's server", func() error {
		if result := neighbour.Exec(t, "bash", "-c", fmt.Sprintf("cat </dev/tcp/%s/%d", guest.Addr, port)); result.Stdout != nextDoor {
			return errors.New(result.String())
		}
		return nil
	})
	wantParts(t, string(probe.Run([]probe.Try{tcpTry(fmt.Sprint(stack.NodeAddr, ":", port))})[0].Reply), onNode)

	found := p.asRoot(t, nil, "bash", "-ec", `
		for disk in /sys/block/*; do [ "$(cat $disk/size)" = 0 ] || `+probePath+` /dev/${disk##*/} "$@"; done
		while read -r _ dir type _; do
			case $type in
			overlay | ext4 | proc | sysfs | devpts | cgroup2) ;; # the disks again, or the guest's own kernel
			*) find $dir -xdev -type f -exec cat {} + ;;
			esac
		done </proc/mounts
		echo devices $(sort -u /sys/bus/virtio/devices/*/device | grep -vx -e 0x0001 -e 0x0002 -e 0x0004 -e 0x0005) end`,
		"search", onNode, nextDoor, own)
	wantParts(t, found, own+"\n", own+"-shm", "devices end") // no device but network, disk, entropy and balloon

	tries := []probe.Try{tcpTry(fmt.Sprint(stack.NodeAddr, ":", port), "hello\n"), tcpTry(fmt.Sprint("127.0.0.1:", port), "hello\n")}
	for addr := netip.MustParseAddr(guest.HostAddr); len(tries) < 8; addr = addr.Next() {
		tries = append(tries, probe.Try{To: fmt.Sprint(addr, ":", port), Send: pieces("hello\n"), Hopeless: true})
	}
	for _, result := range p.run(t, tries...) {
		found += string(result.Reply)
	}
	if strings.Contains(found, onNode) || strings.Contains(found, nextDoor) {
		t.Errorf("root found a canary:\n%s", found)
	}
}
