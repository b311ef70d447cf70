package install

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"text/template"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/plan"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
	"github.com/yurt-sandbox/yurt/vault"
)

const (
	// settingsPath lies outside yurt/, which the API may write.
	settingsPath  = "yurt-install/settings"
	formatVersion = "1"
	minLinkTTL    = 10 * time.Second
)

// Settings are an operator's choices. They are kept in Nomad, and hold no secret.
type Settings struct {
	// Where the clients reach Vault; by default where the operator does.
	VaultAddress   string `json:"vault_address"`
	VaultNamespace string `json:"vault_namespace,omitempty"`
	VaultCA        string `json:"vault_ca,omitempty"`      // PEM
	VaultCAFile    string `json:"vault_ca_file,omitempty"` // where the clients have it

	JWTMount string        `json:"jwt_mount"`
	KVMount  string        `json:"kv_mount"`
	PKIMount string        `json:"pki_mount"`
	LinkTTL  time.Duration `json:"link_ttl"`

	// Where Vault finds Nomad's keys, if it does not know yet.
	JWKSURL string `json:"-"`
	JWKSCA  string `json:"-"` // PEM
	// Repoint rewrites what Vault knows. It is for a Vault that serves nothing but yurt.
	Repoint bool `json:"-"`

	Store    string `json:"store"`
	NodePort int    `json:"node_port"`
	NodeJob  bool   `json:"node_job"`

	// With no replicas, the API's job is left to the operator.
	Replicas    int      `json:"replicas"`
	APIPort     int      `json:"api_port"`
	APITLS      bool     `json:"api_tls"`
	APIDriver   string   `json:"api_driver"`
	APIBinary   string   `json:"api_binary"`
	APINodePool string   `json:"api_node_pool"`
	APIArgs     []string `json:"api_args,omitempty"`
}

// Complete gives what is unset its default.
func (c Cluster) Complete(s Settings) Settings {
	s.VaultAddress, s.VaultNamespace = cmp.Or(s.VaultAddress, c.Vault.Address), cmp.Or(s.VaultNamespace, c.Vault.Namespace)
	mount := func(path, usual string) string { return cmp.Or(strings.Trim(path, "/"), usual) }
	s.JWTMount, s.KVMount, s.PKIMount = mount(s.JWTMount, "jwt-nomad"), mount(s.KVMount, "secret"), mount(s.PKIMount, "yurt-link")
	s.LinkTTL, s.NodePort, s.APIPort = cmp.Or(s.LinkTTL, vault.LinkTTL), cmp.Or(s.NodePort, 4650), cmp.Or(s.APIPort, 4640)
	s.APIDriver, s.APIBinary, s.APINodePool = cmp.Or(s.APIDriver, "exec"), cmp.Or(s.APIBinary, "yurt"), cmp.Or(s.APINodePool, "default")
	return s
}

// mountPattern keeps a path from being more than a path in a policy.
var mountPattern = regexp.MustCompile(`^[\w.-]+(/[\w.-]+)*$`)

func (s Settings) check() error {
	for _, mount := range []string{s.JWTMount, s.KVMount, s.PKIMount} {
		if !mountPattern.MatchString(mount) {
			return fmt.Errorf("%q is not the path of a mount in Vault", mount)
		}
	}
	switch {
	case s.Store == "":
		return errors.New("yurt needs a store for snapshots and templates: give --store, as s3://BUCKET/PREFIX or a directory that all nodes share")
	case strings.ContainsAny(s.Store+s.VaultAddress+s.VaultNamespace+s.VaultCAFile, "{}"):
		return errors.New("Nomad cannot read braces in a plugin's config; in a URL, write them as %7B and %7D")
	case s.LinkTTL < minLinkTTL:
		return fmt.Errorf("--link-ttl must be at least %s", minLinkTTL)
	case s.Replicas < 0:
		return errors.New("--replicas is negative")
	case min(s.NodePort, s.APIPort) < 1 || max(s.NodePort, s.APIPort) > 65534 || s.APIPort == s.NodePort || s.APIPort == s.NodePort+1:
		return errors.New("--api-port and --node-port must be different ports, and the one after --node-port must be free too")
	case s.APIDriver != "exec" && s.APIDriver != "raw_exec":
		return fmt.Errorf("--api-driver is %q; use exec or raw_exec", s.APIDriver)
	case s.Replicas > 0 && s.APIDriver == "exec" && !strings.HasPrefix(s.Store, "s3://"):
		return errors.New("under the exec driver the API cannot see a store that is a directory: use S3, or --api-driver raw_exec")
	}
	_, err := bucket.OpenWith(context.Background(), s.Store, func(context.Context) (bucket.Keys, error) { return bucket.Keys{}, nil })
	return err
}

// ErrNotInstalled means that Nomad holds no settings.
var ErrNotInstalled = errors.New("yurt is not installed on this Nomad: run `yurt install`, or name its namespace with --system-namespace")

// Settings returns those of the last install.
func (c Cluster) Settings(ctx context.Context) (s Settings, err error) {
	v, _, err := c.Nomad.Variables().Peek(settingsPath, nomadcall.Query(ctx, c.system()))
	switch {
	case err != nil:
		return s, fmt.Errorf("read the installation's settings from Nomad: %w", err)
	case v == nil:
		return s, ErrNotInstalled
	case v.Items["version"] != formatVersion:
		return s, fmt.Errorf("the installation's settings have format version %q, and this release of yurt reads version %s: use the newer yurt", v.Items["version"], formatVersion)
	}
	if err := json.Unmarshal([]byte(v.Items["value"]), &s); err != nil {
		return s, fmt.Errorf("the Variable %s in %s is damaged: %w", settingsPath, c.system(), err)
	}
	return s, nil
}

// variable plans a Variable in the namespace of yurt's own jobs.
func (p *planner) variable(path string, value any, note string) {
	text, _ := json.Marshal(value)
	have := read(p, "Variable", p.system(), path, p.Nomad.Variables().Peek)
	want := nomad.Variable{Namespace: p.system(), Path: path, Items: nomad.VariableItems{"version": formatVersion, "value": string(text)}}
	p.add(plan.Step{
		Action: plan.Decide(have != nil, have != nil && have.Items["value"] == string(text)), Name: "Variable " + path, Note: note,
		Apply: func(ctx context.Context) error {
			_, _, err := p.Nomad.Variables().Update(&want, nomadcall.Write(ctx, p.system()))
			return err
		},
	})
}

//go:embed client.hcl
var clientText string

var clientTemplate = template.Must(template.New("").Funcs(template.FuncMap{"quote": strconv.Quote}).Parse(clientText))

func (s Settings) metricsPort() int { return s.NodePort + 1 }

// ClientConfig is the HCL that every Nomad client with sandboxes needs. It is the same for all.
func (c Cluster) ClientConfig(s Settings) (string, error) {
	if err := s.check(); err != nil {
		return "", err
	}
	var text strings.Builder
	err := clientTemplate.Execute(&text, struct {
		Settings
		Namespace   string
		MetricsPort int
	}{s, c.system(), s.metricsPort()})
	return text.String(), err
}

// Port is a way through the network that yurt needs.
type Port struct {
	From string `json:"from"`
	To   string `json:"to"`
	Port string `json:"port"`
	Use  string `json:"use"`
}

// Ports lists the ways that the settings call for. All are TCP.
func (s Settings) Ports() []Port {
	protocol := "HTTP; end TLS in front of it, or use --api-tls"
	if s.APITLS {
		protocol = "HTTPS"
	}
	return []Port{
		{"callers", "API", strconv.Itoa(s.APIPort), protocol},
		{"API", "nodes", strconv.Itoa(s.NodePort), "mutual TLS"},
		{"Prometheus", "nodes", strconv.Itoa(s.metricsPort()), "metrics, with no login"},
		{"Prometheus", "API", "dynamic", "the Nomad service yurt-api-metrics"},
		{"API, nodes", "Vault", "its own", s.VaultAddress},
		{"API, nodes", "the store", "its own", s.Store},
		{"Vault", "Nomad", "its own", "the keys that sign workload identities"},
	}
}
