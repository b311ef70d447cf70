package driver

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/plugin"
)

const (
	defaultTemplate = "base"
	defaultDiskMB   = 4096
	minDiskMB       = 64
	maxDiskMB       = 1 << 20

	// identityFile is where Nomad writes `identity { name = "yurt_egress" }`, in the task's directory.
	identityFile    = "secrets/nomad_yurt_egress.jwt"
	keyIdentityFile = "secrets/nomad_yurt_snapshots.jwt"
	// The job meta that makes a task a slot, as the task's environment has it.
	poolVariable     = "NOMAD_META_yurt_pool"
	revisionVariable = "NOMAD_META_yurt_revision"
	buildVariable    = "NOMAD_META_yurt_build"
)

type taskConfig struct {
	Template    string        `codec:"template"`
	Image       string        `codec:"image"`
	ImageSecret string        `codec:"image_secret"`
	Command     string        `codec:"command"`
	Args        []string      `codec:"args"`
	WorkDir     string        `codec:"work_dir"`
	VCPUs       int           `codec:"vcpus"`
	DiskMB      int           `codec:"disk_mb"`
	Ports       []string      `codec:"ports"`
	Egress      *egressConfig `codec:"egress"`

	FromSnapshot string           `codec:"from_snapshot"`
	Snapshots    *snapshotsConfig `codec:"snapshots"`
	Pause        *pauseConfig     `codec:"pause"`

	Node *nodeConfig `codec:"node"`
}

type egressConfig struct {
	Allow       []string           `codec:"allow"`
	Deny        []string           `codec:"deny"`
	Inspect     bool               `codec:"inspect"`
	Credentials []credentialConfig `codec:"credential"`
}

type credentialConfig struct {
	Host   string `codec:"host" required:"true"`
	Secret string `codec:"secret" required:"true"`
	Env    string `codec:"env"`
}

// translate turns a task into a sandbox, or says what in the job is wrong.
func translate(task plugin.Task, node plugin.Node) (sandbox.Spec, sandbox.Workload, error) {
	var config taskConfig
	if err := task.Config.Decode(&config); err != nil {
		return sandbox.Spec{}, sandbox.Workload{}, fmt.Errorf("read the task's config, whose numbers must be whole: %w", err)
	}
	ports, portsErr := config.ports(task.Ports)
	spec := sandbox.Spec{
		Tenant: task.Namespace, JobID: task.JobID, AllocID: task.AllocID, Task: task.Name, OwnerDir: task.AllocDir,
		Pool: task.Env[poolVariable], Revision: task.Env[revisionVariable],
		Template: cmp.Or(config.Template, config.Image, defaultTemplate), Build: task.Env[buildVariable],
		Image: config.Image, ImageSecret: config.ImageSecret,
		VCPUs: cmp.Or(config.VCPUs, vcpusFor(task, node)), CPUMHz: task.CPUMHz, Cores: task.Cores,
		MemoryMB: task.MemoryMB, DiskMB: cmp.Or(config.DiskMB, defaultDiskMB),
		Egress: config.policy(), Ports: ports, User: task.User,
		IdentityFile:    ifExists(filepath.Join(task.Dir(), identityFile)),
		KeyIdentityFile: ifExists(filepath.Join(task.Dir(), keyIdentityFile)), FromSnapshot: config.FromSnapshot,
		LocalDir: filepath.Join(task.Dir(), "local"),
		Stdout:   ifExists(task.Stdout), Stderr: ifExists(task.Stderr),
	}
	var lifecycleErr error
	spec.Lifecycle, lifecycleErr = config.lifecycle(spec.Pool != "")
	recoveryErr := config.recovery(task, &spec)
	work := sandbox.Workload{Env: guestEnv(task)}
	if config.hasCommand() {
		work.Command = &guest.Task{Command: config.Command, Args: config.Args, User: task.User, Dir: config.WorkDir}
	}
	return spec, work, errors.Join(
		config.checkImage(), checkSize(spec), config.checkCommand(spec), checkHonoured(task), portsErr, spec.Egress.Validate(),
		lifecycleErr, recoveryErr,
	)
}

// vcpusFor gives the guest enough processors to use all that the task has reserved.
func vcpusFor(task plugin.Task, node plugin.Node) int {
	if task.Cores != "" {
		return strings.Count(task.Cores, ",") + 1
	}
	if node.CoreMHz <= 0 {
		return 1
	}
	return min(max(1, (task.CPUMHz+node.CoreMHz-1)/node.CoreMHz), vmm.MaxVCPUs)
}

func checkSize(spec sandbox.Spec) error {
	switch {
	case spec.MemoryMB < sandbox.MinMemoryMB:
		return fmt.Errorf("%d MB of memory is too little for a microVM; set resources.memory to at least %d, of which the VMM takes %d",
			spec.MemoryMB, sandbox.MinMemoryMB, sandbox.OverheadMB)
	case spec.VCPUs < 1 || spec.VCPUs > vmm.MaxVCPUs:
		return fmt.Errorf("vcpus is %d; a guest has from 1 to %d", spec.VCPUs, vmm.MaxVCPUs)
	case spec.DiskMB < minDiskMB || spec.DiskMB > maxDiskMB:
		return fmt.Errorf("disk_mb is %d; give from %d to %d", spec.DiskMB, minDiskMB, maxDiskMB)
	}
	return nil
}

func (c taskConfig) checkImage() error {
	switch {
	case c.Image != "" && (c.Template != "" || c.FromSnapshot != ""):
		return errors.New("a sandbox starts from one thing; keep one of image, template and from_snapshot")
	case c.Image == "" && c.ImageSecret != "":
		return errors.New("image_secret needs an image")
	}
	return nil
}

// hasCommand is true also of args or work_dir alone, which go with an image's own command.
func (c taskConfig) hasCommand() bool { return c.Command != "" || len(c.Args) > 0 || c.WorkDir != "" }

func (c taskConfig) checkCommand(spec sandbox.Spec) error {
	switch {
	case c.Command == "" && c.Image == "" && (len(c.Args) > 0 || c.WorkDir != ""):
		return errors.New("args and work_dir need a command")
	case c.hasCommand() && spec.Pool != "":
		return errors.New("a pool's task runs no command of its own; remove command, and run commands through the API")
	case spec.Pool != "" && spec.User != "":
		return errors.New("a pool's task has no user; remove it, and name the user with each command")
	}
	return nil
}

// checkHonoured refuses the parts of a job that Nomad leaves to the driver and that a microVM cannot have.
func checkHonoured(task plugin.Task) error {
	switch {
	case task.MemoryMaxMB > task.MemoryMB:
		return errors.New("a microVM's memory is fixed; remove resources.memory_max and set resources.memory")
	case task.HasDevices:
		return errors.New("a microVM takes no host devices; remove the device block")
	case task.HasDNS:
		return errors.New("the gateway answers a guest's DNS; remove the dns block, and set egress.resolvers in the plugin's config")
	}
	return nil
}

// ports maps all of the group's ports, unless the config picks some by label.
func (c taskConfig) ports(offered []plugin.Port) ([]sandbox.Port, error) {
	for _, label := range c.Ports {
		if !slices.ContainsFunc(offered, func(p plugin.Port) bool { return p.Label == label }) {
			return nil, fmt.Errorf("ports names %q, which the group's network block does not have", label)
		}
	}
	var ports []sandbox.Port
	for _, p := range offered {
		if c.Ports != nil && !slices.Contains(c.Ports, p.Label) {
			continue
		}
		if guest.IsAgentPort(p.To) {
			return nil, fmt.Errorf("port %q leads to guest port %d, which belongs to yurt's agent; choose another", p.Label, p.To)
		}
		ports = append(ports, sandbox.Port{Listen: net.JoinHostPort(p.HostIP, strconv.Itoa(p.HostPort)), To: p.To})
	}
	return ports, nil
}

func (c taskConfig) policy() policy.Policy {
	if c.Egress == nil {
		return policy.Policy{}
	}
	p := policy.Policy{Allow: c.Egress.Allow, Deny: c.Egress.Deny, Inspect: c.Egress.Inspect}
	for _, credential := range c.Egress.Credentials {
		p.Credentials = append(p.Credentials, policy.Credential(credential))
	}
	return p
}

func ifExists(path string) string {
	if _, err := os.Lstat(path); err != nil {
		return ""
	}
	return path
}

var (
	// tokenVariable matches the variables in which Nomad hands a task its tokens.
	tokenVariable = regexp.MustCompile(`^(VAULT_TOKEN|NOMAD_TOKEN|CONSUL_TOKEN|CONSUL_HTTP_TOKEN)(_.*)?$`)
	// hostOnlyVariables name directories and sockets that the guest does not have.
	hostOnlyVariables = []string{"NOMAD_SECRETS_DIR", "NOMAD_ALLOC_DIR", "NOMAD_UNIX_ADDR"}
	// tokenFiles are where Nomad writes the same tokens, in the task's directory.
	tokenFiles = []string{"secrets/nomad_token", "secrets/nomad_*.jwt", "secrets/vault_token", "private/vault_token", "secrets/consul_token"}
)

// guestEnv is the task's environment without its tokens, under their own names or any other.
func guestEnv(task plugin.Task) map[string]string {
	tokens := tokensOf(task)
	env := map[string]string{}
	for name, value := range task.Env {
		holdsToken := slices.ContainsFunc(tokens, func(token string) bool { return strings.Contains(value, token) })
		if !holdsToken && !tokenVariable.MatchString(name) && !slices.Contains(hostOnlyVariables, name) {
			env[name] = value
		}
	}
	return env
}

func tokensOf(task plugin.Task) []string {
	var tokens []string
	for name, value := range task.Env {
		if tokenVariable.MatchString(name) {
			tokens = append(tokens, value)
		}
	}
	dir := os.DirFS(task.Dir())
	for _, pattern := range tokenFiles {
		names, _ := fs.Glob(dir, pattern)
		for _, name := range names {
			if content, err := fs.ReadFile(dir, name); err == nil {
				tokens = append(tokens, strings.TrimSpace(string(content)))
			}
		}
	}
	// Something shorter is a job's own setting, such as NOMAD_TOKEN_TTL=1, and would match by chance.
	const shortestToken = 20
	return slices.DeleteFunc(tokens, func(token string) bool { return len(token) < shortestToken })
}
