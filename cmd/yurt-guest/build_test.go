package main

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/cgroup"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/image"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// export returns the guest's changes, and the names of all in them but directories.
func (v *vm) export(t *testing.T) (changes []byte, names []string) {
	t.Helper()
	reply := must(v.Export(within(t)))(t)
	defer reply.Close()
	changes = must(io.ReadAll(reply))(t)
	archive := tar.NewReader(bytes.NewReader(changes))
	for header, err := archive.Next(); err != io.EOF; header, err = archive.Next() {
		if check(t, err); header.Typeflag != tar.TypeDir {
			names = append(names, header.Name)
		}
	}
	return changes, names
}

func TestAGuestsChangesBecomeATemplate(t *testing.T) {
	t.Parallel()
	ca, _ := newCA(t)
	id := identity("builder")
	id.CA = ca
	v := restore(t, "slim", smallest)
	check(t, v.Prepare(within(t), id, nil))
	if _, names := v.export(t); len(names) > 0 {
		t.Errorf("a guest that did nothing exports %q", names)
	}
	v.sh(t, "touch .wh.name")
	failed := must(v.Export(within(t)))(t)
	if _, err := io.ReadAll(failed); err == nil || !strings.Contains(err.Error(), "/home/user/.wh.name") {
		t.Errorf("an export that failed gave %v", err)
	}
	v.sh(t, `sudo sh -ec 'echo 10.1.1.1 db >>/etc/hosts; sed -i 1iPATH=/bin /etc/profile; rm /usr/bin/bash .wh.name .sudo*
		mkdir /run/app; cd /run/app; echo data >a; ln a b; chown 7:8 a; chmod 2750 a; head -c 8M /dev/zero >big'`)
	check(t, must(v.Export(within(t)))(t).Close())
	changes, built := v.export(t)
	if want := []string{"etc/hosts", "etc/profile", "run/app/a", "run/app/b", "run/app/big", "usr/bin/.wh.bash"}; !slices.Equal(built, want) {
		t.Errorf("exported %q, want %q", built, want)
	}
	v.remove()

	top := must(os.OpenFile(filepath.Join(t.TempDir(), "top"), os.O_CREATE|os.O_RDWR, 0o644))(t)
	defer top.Close()
	check(t, image.WriteTop(t.Context(), bytes.NewReader(changes), top, 1<<30))
	store := newStore(t)
	slim := must(store.Snapshot(t.Context(), "slim", smallest, template.Room{}, nil))(t)
	snapshot := must(store.SnapshotOf(t.Context(), template.Build{
		Owner: "tenant", RootID: slim.ImageID, Root: slim.BaseDisk, TopID: "top", Top: top.Name(),
		Settings: guest.Settings{
			User: "4321:77", WorkDir: "/srv/app", Env: map[string]string{"PATH": "/mine:/usr/bin"},
			Start: []string{"sh", "-c", "mkfifo ask; exec >ask; echo $(id -u) $(cat /etc/hostname)"},
			Ready: []string{"test", "-p", "ask"},
		},
	}, smallest, template.Room{Limits: cgroup.Limits{CPUs: 2, MemoryMiB: smallest.MemoryMiB + 64}}, nil))(t)
	v = launch(t, smallest, snapshot.BaseDisk, func(spec vmm.Spec) (vmm.Machine, error) {
		spec.TopDisk = snapshot.TopDisk
		return hypervisor.Restore(within(t), spec, snapshot.Dir)
	})
	freeze, _, err := v.envd.Read(within(t), "", "/sys/fs/cgroup/user/cgroup.freeze")
	check(t, err)
	if got := string(must(io.ReadAll(freeze))(t)); got != "1\n" {
		t.Errorf("before it has an identity, a clone's cgroup.freeze is %q", got)
	}
	check(t, v.Prepare(within(t), identity("clone"), nil))

	// As E2B's SDKs send it, though the template has no bash and its profile sets PATH.
	const script = `id -G; pwd; echo $PATH; cat ask; rm ask; stat -c '%a %u:%g %h' /run/app/b; grep -v localhost /etc/hosts`
	var output strings.Builder
	must(must(v.envd.Start(within(t), envd.Command{Program: "/bin/bash", Args: []string{"-l", "-c", script}}))(t).Wait(&output, &output))(t)
	if want := "77\n/srv/app\n/mine:/usr/bin\n4321 clone\n2750 7:8 2\n127.0.1.1\tclone\n10.1.1.1 db\n"; output.String() != want {
		t.Errorf("got %q\nwant %q", output.String(), want)
	}
	if _, again := v.export(t); !slices.Equal(again, built) {
		t.Errorf("a guest of the template exports %q, want %q", again, built)
	}
}
