package template

import (
	"context"
	"crypto/sha256"
	_ "embed" // for the customize script
	_ "embed" // for the extend script
	"encoding/hex"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/interpreter"
)

// suite is the Debian release that the built-in templates are made of.
const suite = "trixie"

// customizeScript turns a fresh Debian tree into a guest's root. It is part of an image's
// key, so a change rebuilds every image. What the agent can write at boot belongs there instead.
//
//go:embed customize.sh
var customizeScript string

// dpkgOptions stay in the image, so they speed up the user's installations too.
var dpkgOptions = []string{
	"force-unsafe-io",
	"path-exclude=/usr/share/doc/*",
	"path-include=/usr/share/doc/*/copyright",
	"path-exclude=/usr/share/info/*",
	"path-exclude=/usr/share/locale/*",
	"path-exclude=/usr/share/man/*",
	"path-include=/usr/share/man/man[1-9]", // packages link their alternatives into these
	// The whole machine is disposable, so pip has no system to protect.
	"path-exclude=/usr/lib/python3*/EXTERNALLY-MANAGED",
}

var slimPackages = []string{"ca-certificates", "curl", "iproute2", "kmod", "mount", "netbase", "passwd", "procps", "sudo"}

// recipes lists each built-in template's packages, beyond apt and Debian's essential ones.
var recipes = map[string][]string{
	"slim": slimPackages,
	"base": slices.Concat(slimPackages, []string{
		"file", "fuse3", "git", "iptables", "jq", "less", "nano", "openssh-client", "patch", "ripgrep", "rsync", "tmux", "unzip", "wget", "xz-utils", "zip",
		"g++", "gcc", "libc6-dev", "make",
		"python-is-python3", "python3", "python3-dev", "python3-pip", "python3-venv",
		"nodejs", "npm",
	}),
	interpreter.Template: interpreterPackages,
	dockerTemplate:       dockerPackages,
}

// settings has those of the built-in templates that have any. They are in the key of a
// template's snapshots and not of its image, so a change costs only a boot.
var settings = map[string]guest.Settings{interpreter.Template: interpreter.Settings(), dockerTemplate: dockerSettings}

func Names() []string { return slices.Sorted(maps.Keys(recipes)) }

func Check(name string) error {
	if _, ok := recipes[name]; !ok {
		return fault.New(fault.TemplateNotFound, "unknown template %q; the templates are %s", name, strings.Join(Names(), ", "))
	}
	return nil
}

// imageEntry names the image that the template's recipe gives.
func imageEntry(name string) string {
	switch name {
	case interpreter.Template:
		return interpreterEntry()
	case dockerTemplate:
		return entryName(name, imageEntry("base"), dockerPackages, extendScript, joinDockerGroup)
	}
	return entryName(name, runtime.GOARCH, suite, recipes[name], dpkgOptions, customizeScript, bootModules)
}

// entryName names a cache entry after everything that its content depends on.
func entryName(prefix string, inputs ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %#v", formatVersion, inputs))
	return prefix + "-" + hex.EncodeToString(sum[:8])
}

//go:embed extend.sh
var extendScript string

// deriveImage copies an image to out, and has a script change the copy. The script's first argument is the root disk.
func deriveImage(ctx context.Context, from entry, out, scratch, script string, args ...string) error {
	if _, err := os.Stat("/dev/loop-control"); err != nil {
		return fmt.Errorf("this image is built on a loop device; run `modprobe loop`, or copy another node's image_dir: %w", err)
	}
	// The disk is mounted there, and holds set-user-id programs.
	if err := os.Chmod(scratch, 0o700); err != nil {
		return err
	}
	disk, quiet := filepath.Join(out, rootFile), func(string) {}
	err := runContained(ctx, from.dir, quiet, "cp", "-r", "--reflink=auto", "--no-preserve=mode", rootFile, kernelFile, modulesDir, out)
	if err != nil {
		return err
	}
	if err := runContained(ctx, scratch, quiet, append([]string{"sh", "-euc", script, "sh", disk}, args...)...); err != nil {
		return err
	}
	return os.Chmod(disk, 0o444)
}
