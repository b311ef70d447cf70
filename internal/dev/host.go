//go:build linux

package dev

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/firecracker"
	"github.com/yurt-sandbox/yurt/internal/vmm/qemu"
)

const qemuWarning = "QEMU's emulation is slow and NO SECURITY BOUNDARY: use it to try and test yurt, not for code that you distrust"

var errNeedsRoot = errors.New("yurt dev needs root, to make the network namespaces, cgroups and mounts of VMs: run it with sudo")

// host is what a stack uses of the machine.
type host struct {
	yurt, plugin, agent, nomad, vault string

	vmm     vmm.VMM
	vmmInfo vmm.Info
}

// Prerequisites checks what a stack needs of this machine. It changes nothing on it.
func Prerequisites(ctx context.Context) []Prerequisite {
	root := Prerequisite{Name: "root", Found: "this user is root"}
	if os.Geteuid() != 0 {
		root = Prerequisite{Name: "root", Warning: errNeedsRoot.Error()}
	}
	_, found := inspectHost(ctx, "auto")
	for i, p := range found {
		switch {
		case p.Err == nil && (p.Name == "nomad" || p.Name == "vault"):
			found[i].Found, found[i].Err = versionOf(ctx, p.Found)
		case p.Err != nil && p.Name == "vmm" && os.Geteuid() != 0 && !errors.Is(p.Err, vmm.ErrAbsent):
			found[i] = Prerequisite{Name: p.Name, Warning: "only root can check it: run `sudo yurt doctor`"}
		}
	}
	return append([]Prerequisite{root}, found...)
}

// inspectHost looks for everything, so that the user learns of all that is missing at once.
func inspectHost(ctx context.Context, vmmChoice string) (h host, found []Prerequisite) {
	var err error
	if h.yurt, err = os.Executable(); err == nil {
		err = extendPath(filepath.Dir(h.yurt))
	}
	if err != nil {
		return h, []Prerequisite{{Name: "yurt", Err: err}}
	}
	program := func(name, fix string) string {
		path, err := exec.LookPath(name)
		if err != nil {
			err = fmt.Errorf("%s is not on PATH: %s", name, fix)
		}
		found = append(found, Prerequisite{Name: name, Found: path, Err: err})
		return path
	}
	const build, install = "`make build` puts it beside yurt", "install it, or run `make setup` in yurt's source tree"
	h.plugin, h.agent = program("nomad-driver-yurt", build), program("yurt-guest", build)
	h.nomad, h.vault = program("nomad", install), program("vault", install)
	found = append(found, h.chooseVMM(ctx, vmmChoice))
	// This only warns, since templates that are built need none of those tools.
	if err := template.Prerequisites(); err != nil {
		return h, append(found, Prerequisite{Name: "templates", Warning: err.Error()})
	}
	return h, append(found, Prerequisite{Name: "templates", Found: "the tools that build them are installed"})
}

// extendPath lets this process and its children find what stands beside yurt, what `make setup`
// installed for a yurt in bin/, and system tools, whatever sudo has made of PATH.
func extendPath(beside string) error {
	dirs := []string{beside, os.Getenv("PATH"), "/usr/sbin", "/sbin"}
	if tools := filepath.Join(beside, "..", ".cache", "bin"); exists(tools) && exists(filepath.Join(beside, "..", "go.mod")) {
		dirs = append(dirs, tools)
	}
	return os.Setenv("PATH", strings.Join(dirs, ":"))
}

// chooseVMM takes QEMU for auto only where Firecracker could never run. A Firecracker that is
// merely missing or broken is an error, so nobody is left with the weaker VMM by accident.
func (h *host) chooseVMM(ctx context.Context, choice string) Prerequisite {
	p := Prerequisite{Name: "vmm"}
	kvm := vmm.HasKVM() && exists("/dev/kvm")
	switch {
	case choice == "firecracker" || (choice == "auto" && kvm):
		h.vmm = firecracker.New(firecracker.Config{})
	case choice == "qemu":
		h.vmm, p.Warning = qemu.New(qemu.Config{}), qemuWarning
	default:
		h.vmm, p.Warning = qemu.New(qemu.Config{}), "this machine has no KVM, which Firecracker needs. "+qemuWarning
	}
	if h.vmmInfo, p.Err = h.vmm.Probe(ctx); p.Err == nil {
		p.Found = h.vmmInfo.Name + " " + h.vmmInfo.Version
	} else if p.Warning == "" {
		p.Err = fmt.Errorf("%w (--vmm qemu runs without Firecracker, and without its isolation)", p.Err)
	}
	return p
}

func versionOf(ctx context.Context, program string) (string, error) {
	out, err := exec.CommandContext(ctx, program, "version").Output()
	if err != nil {
		return "", fmt.Errorf("`%s version` fails (%w): install it again", program, err)
	}
	words := strings.Fields(string(out))
	return strings.Join(words[:min(2, len(words))], " ") + " at " + program, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
