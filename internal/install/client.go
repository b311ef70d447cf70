package install

import (
	_ "embed"
	"strconv"
	"strings"
	"text/template"
)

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

// Ports lists them, all TCP.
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
