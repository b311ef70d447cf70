package driver

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/yurt-sandbox/yurt/internal/egress"
	"github.com/yurt-sandbox/yurt/internal/egress/gatewayd"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/firecracker"
	"github.com/yurt-sandbox/yurt/internal/vmm/qemu"
	"github.com/yurt-sandbox/yurt/plugin"
	"github.com/yurt-sandbox/yurt/vault"
)

const (
	defaultDataDir = "/var/lib/yurt"
	guestAgentName = "yurt-guest"
	defaultCacheMB = 10240
)

// pluginConfig is the config block of `plugin "yurt"` in a Nomad client's configuration.
type pluginConfig struct {
	DataDir    string           `codec:"data_dir"`
	ImageDir   string           `codec:"image_dir"`
	VMM        string           `codec:"vmm"`
	VMMDir     string           `codec:"vmm_dir"`
	VMMVersion string           `codec:"vmm_version"`
	GuestAgent string           `codec:"guest_agent"`
	Endpoint   *endpointConfig  `codec:"endpoint"`
	Vault      *vaultConfig     `codec:"vault"`
	Egress     *gatewayConfig   `codec:"egress"`
	Disk       *diskConfig      `codec:"disk"`
	Snapshots  *storeConfig     `codec:"snapshots"`
	Telemetry  *telemetryConfig `codec:"telemetry"`

	SystemNamespace string `codec:"system_namespace"`
}

// diskConfig limits each disk of each VM, and what each tenant keeps on the node's.
type diskConfig struct {
	MBPerSecond   int `codec:"mb_per_second"`
	OpsPerSecond  int `codec:"ops_per_second"`
	TenantQuotaMB int `codec:"tenant_quota_mb"`
}

func (c diskConfig) rate() vmm.DiskRate {
	return vmm.DiskRate{BytesPerSecond: int64(cmp.Or(c.MBPerSecond, 256)) << 20, OpsPerSecond: int64(cmp.Or(c.OpsPerSecond, 20_000))}
}

type storeConfig struct {
	Store   string `codec:"store"`
	CacheMB int    `codec:"cache_mb"`
}

type endpointConfig struct {
	Listen    string `codec:"listen" required:"true"`
	Advertise string `codec:"advertise"`
	CAFile    string `codec:"ca_file"`
	CertFile  string `codec:"cert_file"`
	KeyFile   string `codec:"key_file"`
}

type vaultConfig struct {
	Address   string `codec:"address" required:"true"`
	CAFile    string `codec:"ca_file"`
	Namespace string `codec:"namespace"`
	JWTMount  string `codec:"jwt_mount"`
	KVMount   string `codec:"kv_mount"`
	PKIMount  string `codec:"pki_mount"`
}

type gatewayConfig struct {
	AllowPrivate    []string `codec:"allow_private"`
	Resolvers       []string `codec:"resolvers"`
	UpstreamCAFile  string   `codec:"upstream_ca_file"`
	UpstreamProxy   string   `codec:"upstream_proxy"`
	TLSPassthrough  []string `codec:"tls_passthrough"`
	MaxConnections  int      `codec:"max_connections"`
	DNSPerSecond    int      `codec:"dns_per_second"`
	MaxHeaderKB     int      `codec:"max_header_kb"`
	BandwidthMbit   int      `codec:"bandwidth_mbit"`
	AuditMB         int      `codec:"audit_mb"`
	GatewayCPUs     int      `codec:"gateway_cpus"`
	GatewayMemoryMB int      `codec:"gateway_memory_mb"`
}

func parsePluginConfig(raw plugin.Config) (config pluginConfig, err error) {
	if err := raw.Decode(&config); err != nil {
		return config, fmt.Errorf("read the plugin's config: %w", err)
	}
	config.DataDir = cmp.Or(config.DataDir, defaultDataDir)
	config.ImageDir = cmp.Or(config.ImageDir, template.DefaultImageDir)
	config.VMM = cmp.Or(config.VMM, firecracker.Name)
	config.VMMDir = cmp.Or(config.VMMDir, filepath.Join(config.DataDir, "vmm"))
	config.SystemNamespace = cmp.Or(config.SystemNamespace, vault.SystemNamespace)
	config.Egress = cmp.Or(config.Egress, &gatewayConfig{})
	config.Disk = cmp.Or(config.Disk, &diskConfig{})
	config.Telemetry = cmp.Or(config.Telemetry, &telemetryConfig{})
	config.Snapshots = cmp.Or(config.Snapshots, &storeConfig{})
	config.Snapshots.Store = cmp.Or(config.Snapshots.Store, filepath.Join(config.DataDir, "store"))
	config.Snapshots.CacheMB = cmp.Or(config.Snapshots.CacheMB, defaultCacheMB)

	if _, known := vmms[config.VMM]; !known {
		return config, fmt.Errorf(`vmm is %q; use "firecracker", or "qemu" for development without KVM`, config.VMM)
	}
	if !filepath.IsAbs(config.DataDir) || !filepath.IsAbs(config.ImageDir) || !filepath.IsAbs(config.VMMDir) {
		return config, errors.New("data_dir, image_dir and vmm_dir must be absolute paths")
	}
	if g := config.Egress; min(g.MaxConnections, g.DNSPerSecond, g.MaxHeaderKB, g.BandwidthMbit, g.AuditMB, g.GatewayCPUs, g.GatewayMemoryMB) < 0 {
		return config, errors.New("a limit in the egress block is negative; leave it out to get the default")
	}
	if d := config.Disk; min(d.MBPerSecond, d.OpsPerSecond, d.TenantQuotaMB) < 0 || d.MBPerSecond > 1<<20 || max(d.OpsPerSecond, d.TenantQuotaMB) > 1<<30 {
		return config, errors.New("a limit in the disk block is negative, or more than any disk does; leave it out to get the default")
	}
	if config.Snapshots.CacheMB < 0 {
		return config, errors.New("snapshots.cache_mb is negative; leave it out to get the default")
	}
	if err := config.Telemetry.validate(); err != nil {
		return config, err
	}
	if config.Endpoint != nil {
		return config, config.Endpoint.validate(config.Vault != nil)
	}
	return config, nil
}

func (e endpointConfig) validate(hasVault bool) error {
	_, port, err := net.SplitHostPort(e.Listen)
	if number, tooHigh := strconv.ParseUint(port, 10, 16); err != nil || tooHigh != nil || number == 0 {
		return fmt.Errorf(`endpoint.listen is %q; give an address and a port, such as "10.0.0.5:4650"`, e.Listen)
	}
	if e.needsAddress() && (e.hasFiles() || !hasVault) {
		return fmt.Errorf("endpoint.listen is %q, which the API cannot dial; set endpoint.advertise to this node's address and port", e.Listen)
	}
	if _, _, err := net.SplitHostPort(e.advertised()); err != nil {
		return fmt.Errorf(`endpoint.advertise is %q; give an address and a port, such as "10.0.0.5:4650"`, e.Advertise)
	}
	if e.hasFiles() && (e.CAFile == "" || e.CertFile == "" || e.KeyFile == "") {
		return errors.New("endpoint needs all of ca_file, cert_file and key_file, or none to take its certificate from Vault")
	}
	if !e.hasFiles() && !hasVault {
		return errors.New("endpoint needs a certificate; add a vault block, or give ca_file, cert_file and key_file")
	}
	return nil
}

// hasFiles is false if the node job is to bring the certificate.
func (e endpointConfig) hasFiles() bool { return e.CAFile != "" || e.CertFile != "" || e.KeyFile != "" }

// needsAddress reports whether the config leaves open where the API is to dial.
func (e endpointConfig) needsAddress() bool {
	host, _, _ := net.SplitHostPort(e.Listen)
	return e.Advertise == "" && (host == "" || net.ParseIP(host).IsUnspecified())
}

func (e endpointConfig) advertised() string { return cmp.Or(e.Advertise, e.Listen) }

func (v vaultConfig) client() vault.Config {
	return vault.Config{Address: v.Address, CACert: v.CAFile, Namespace: v.Namespace, JWTMount: v.JWTMount, KVMount: v.KVMount, PKIMount: v.PKIMount}
}

func (c pluginConfig) gatewayProcesses() gatewayd.Settings {
	g := c.Egress
	config := egress.NodeConfig{
		AllowPrivate: g.AllowPrivate, Resolvers: g.Resolvers, UpstreamCA: g.UpstreamCAFile, UpstreamProxy: g.UpstreamProxy,
		TLSPassthrough: g.TLSPassthrough,
		Limits: egress.Limits{
			Connections: g.MaxConnections, DNSPerSecond: g.DNSPerSecond, HeaderBytes: g.MaxHeaderKB << 10,
			BytesPerSecond: g.BandwidthMbit * 1_000_000 / 8, AuditBytes: int64(g.AuditMB) << 20,
		},
	}
	if c.Endpoint != nil {
		_, port, _ := net.SplitHostPort(c.Endpoint.Listen)
		number, _ := strconv.ParseUint(port, 10, 16)
		config.ClosedPorts = []uint16{uint16(number)}
	}
	if c.Telemetry.port() != 0 {
		config.ClosedPorts = append(config.ClosedPorts, c.Telemetry.port())
	}
	settings := gatewayd.Settings{Node: config, CPUs: g.GatewayCPUs, MemoryMiB: g.GatewayMemoryMB}
	if c.Vault != nil {
		settings.Vault = new(c.Vault.client())
	}
	return settings
}

// guestAgent finds the binary that becomes each guest's first process.
func (c pluginConfig) guestAgent() (string, error) {
	candidates := []string{c.GuestAgent}
	if c.GuestAgent == "" {
		self, _ := os.Executable()
		candidates = []string{filepath.Join(filepath.Dir(self), guestAgentName), guestAgentName}
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s was not found; install %s on PATH, or set guest_agent to its path", candidates[len(candidates)-1], guestAgentName)
}

// vmms has the VMMs that the driver knows. A program's name that is joined to no directory is looked up on PATH.
var vmms = map[string]vmm.Kind{
	firecracker.Name: {
		Programs: []string{"firecracker", "jailer"},
		Open: func(dir string) vmm.VMM {
			return firecracker.New(firecracker.Config{Binary: filepath.Join(dir, "firecracker"), Jailer: filepath.Join(dir, "jailer")})
		},
	},
	qemu.Name: {
		Programs: []string{"qemu-system-x86_64"},
		Open: func(dir string) vmm.VMM {
			return qemu.New(qemu.Config{Binary: filepath.Join(dir, "qemu-system-x86_64")})
		},
	},
}
