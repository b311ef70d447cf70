package stack

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/dev"
)

// MetricsURL is the base of /metrics, /healthz and /readyz on the node's plugin.
func (n *Node) MetricsURL(t testing.TB) string {
	t.Helper()
	info, _, err := n.stack.Nomad.Nodes().Info(n.ID, nil)
	must(t, err)
	if info.Attributes["driver.yurt.metrics"] == "" {
		t.Fatalf("%s serves no metrics", n.Name)
	}
	return "http://" + info.Attributes["driver.yurt.metrics"]
}

// MetricsURL is the base of /metrics, /healthz and /readyz on the first replica of the API.
func (s *Stack) MetricsURL(t testing.TB) string { return s.ReplicaMetricsURL(t, 0) }

// ReplicaMetricsURL is MetricsURL for any replica.
func (s *Stack) ReplicaMetricsURL(t testing.TB, replica int) string {
	t.Helper()
	state, err := dev.LoadState(s.DataDir)
	must(t, err)
	port := state.Ports.APIMetrics
	if replica > 0 {
		port = state.Ports.MoreAPIs[replica-1].APIMetrics
	}
	return fmt.Sprintf("http://127.0.0.1:%d", port)
}

// Metrics is one scrape: each series, as it was written, with its value.
type Metrics map[string]float64

// Scrape reads the metrics under a MetricsURL.
func Scrape(t testing.TB, base string) Metrics {
	t.Helper()
	reply, err := (&http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true}}).Get(base + "/metrics")
	must(t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if must(t, err); reply.StatusCode != http.StatusOK {
		t.Fatalf("%s/metrics: %s: %s", base, reply.Status, text)
	}
	metrics := Metrics{}
	for line := range strings.Lines(string(text)) {
		if cut := strings.LastIndexByte(line, ' '); !strings.HasPrefix(line, "#") && cut > 0 {
			metrics[line[:cut]], err = strconv.ParseFloat(strings.TrimSpace(line[cut:]), 64)
			must(t, err)
		}
	}
	return metrics
}

// Sum adds up the series of a metric that have all the labels, each written as name="value".
func (m Metrics) Sum(name string, labels ...string) (sum float64) {
	for series, value := range m {
		own, has, _ := strings.Cut(series, "{")
		matches := own == name
		for _, label := range labels {
			matches = matches && strings.Contains(","+has, ","+label)
		}
		if matches {
			sum += value
		}
	}
	return sum
}
