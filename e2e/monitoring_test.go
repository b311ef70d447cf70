package e2e

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// traceCollector takes what an OpenTelemetry collector would.
type traceCollector struct {
	mu    sync.Mutex
	raw   []byte
	spans map[string]*tracepb.Span // by id
}

func (c *traceCollector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var batch tracepb.TracesData // the same on the wire as an export request
	body, err := io.ReadAll(r.Body)
	if err != nil || r.URL.Path != "/v1/traces" || proto.Unmarshal(body, &batch) != nil {
		http.Error(w, "that is not OTLP", http.StatusBadRequest)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.raw = append(c.raw, body...)
	for _, resource := range batch.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			for _, span := range scope.Spans {
				c.spans[hex.EncodeToString(span.SpanId)] = span
			}
		}
	}
}

// has returns nil if some span has these ancestors, the outermost first. Each name need only begin a span's.
func (c *traceCollector) has(names ...string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, span := range c.spans {
		left := names
		for ; span != nil && len(left) > 0; span = c.spans[hex.EncodeToString(span.ParentSpanId)] {
			if strings.HasPrefix(span.Name, left[len(left)-1]) {
				left = left[:len(left)-1]
			}
		}
		if len(left) == 0 {
			return nil
		}
	}
	return fmt.Errorf("none of %d spans has the line %q", len(c.spans), names)
}

// wantPhases returns a context whose call must report these phases, and no more time than it took.
func wantPhases(t *testing.T, want ...string) context.Context {
	reported := false
	t.Cleanup(func() {
		if !reported {
			t.Errorf("no call reported %q", want)
		}
	})
	return client.WithPhases(t.Context(), func(phases []client.Phase) {
		reported = true
		sums := map[string]time.Duration{}
		for _, p := range phases {
			sums[p.Name] = p.Took
			if strings.HasPrefix(p.Name, "node.") {
				sums["the node's"] += p.Took
			} else if p.Name != "total" {
				sums["the API's"] += p.Took
			}
		}
		t.Logf("%v", phases)
		lacks := slices.ContainsFunc(want, func(name string) bool { return sums[name] == 0 })
		if lacks || sums["the API's"] > sums["total"] || sums["the node's"] > sums["the API's"] {
			t.Errorf("want the phases %q, within the total; got %v", want, phases)
		}
	})
}

// TestMonitoring watches one installation work, and then breaks its parts for the doctor to find.
func TestMonitoring(t *testing.T) {
	t.Parallel()
	traces := &traceCollector{spans: map[string]*tracepb.Span{}}
	collector := httptest.NewServer(traces)
	t.Cleanup(collector.Close)
	s := stack.Start(t, stack.Options{Warm: 1, Template: "slim", S3: true, Env: []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL, "OTEL_BSP_SCHEDULE_DELAY=200"}})
	c, ofAPI, ofNode := s.Client(t), s.MetricsURL(t), s.Nodes[0].MetricsURL(t)
	await := func(base, name string, want float64, labels ...string) {
		t.Helper()
		stack.Eventually(t, name, func() error {
			if got := stack.Scrape(t, base).Sum(name, labels...); got != want {
				return fmt.Errorf("with %q it is %v, and should be %v", labels, got, want)
			}
			return nil
		})
	}
	check := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}

	const private = "a-users-own-words"
	await(ofAPI, "yurt_pool_slots", 1, `stage="warm"`, `pool="yurt-base"`)
	box, err := c.Create(wantPhases(t, "claim", "record", "node.check_key", "node.thaw_vm", "node.wake_guest"),
		model.CreateRequest{Env: map[string]string{"WORDS": private}, Metadata: map[string]string{"words": private}}, "")
	check(nil, err)
	check(c.Run(t.Context(), box.ID, model.CommandRequest{Command: []string{"bash", "-c", "echo >/dev/tcp/" + private + ".invalid/80"}}, io.Discard, io.Discard))
	check(c.Snapshot(wantPhases(t, "snapshot", "node.freeze_vm", "node.capture_vm", "node.upload"), box.ID, model.SnapshotRequest{}))
	check(c.Pause(wantPhases(t, "pause", "node.upload", "node.stop_vm"), box.ID))
	await(ofAPI, "yurt_sandboxes", 1, `state="paused"`)
	check(c.Resume(wantPhases(t, "claim", "node.fetch_snapshot", "node.resume_vm", "node.wake_guest"), box.ID, model.ResumeRequest{}))
	if _, err := c.Create(t.Context(), model.CreateRequest{Pool: private}, ""); err == nil {
		t.Error("there is a pool that nobody made")
	}

	t.Run("metrics", func(t *testing.T) {
		await(ofNode, "yurt_node_sandboxes", 1, `state="running"`, `tenant="default"`)
		stack.Eventually(t, "the gateway has reported", func() error {
			if stack.Scrape(t, ofNode).Sum("yurt_node_egress_decisions_total") == 0 {
				return errors.New("no egress decision is counted")
			}
			return nil
		})
		api, node := stack.Scrape(t, ofAPI), stack.Scrape(t, ofNode)
		for what, is := range map[string][2]float64{
			"creates":           {api.Sum("yurt_http_requests_total", `route="POST /v1/sandboxes"`, `code="201"`), 1},
			"claims":            {api.Sum("yurt_claims_total", `tenant="default"`), 2},
			"failed claims":     {api.Sum("yurt_claim_failures_total"), 1},
			"keepers":           {api.Sum("yurt_keeper"), 1},
			"nodes":             {api.Sum("yurt_nodes", `state="up"`), 1},
			"snapshots":         {node.Sum("yurt_node_snapshots_total", `outcome="ok"`), 2},
			"what is ready":     {api.Sum("yurt_api_ready") + node.Sum("yurt_node_ready"), 2},
			"the other's gauge": {api.Sum("yurt_node_ready") + node.Sum("yurt_api_ready"), 0},
		} {
			if is[0] != is[1] {
				t.Errorf("%s: got %v, want %v", what, is[0], is[1])
			}
		}
		now := float64(time.Now().Unix())
		for what, value := range map[string]float64{
			"calls to Nomad":           api.Sum("yurt_dependency_calls_total", `dependency="nomad"`, `outcome="ok"`),
			"calls to Vault":           node.Sum("yurt_dependency_calls_total", `dependency="vault"`, `outcome="ok"`),
			"calls to the store":       node.Sum("yurt_dependency_calls_total", `dependency="store"`, `outcome="ok"`),
			"the keeper's rounds":      api.Sum("yurt_keeper_round_seconds_count", `outcome="ok"`),
			"the disk":                 node.Sum("yurt_node_disk_free_bytes"),
			"the plugin's descriptors": node.Sum("process_open_fds"),
			"the API's certificate":    api.Sum("yurt_link_certificate_expiry_timestamp_seconds") - now,
			"the node's certificate":   node.Sum("yurt_link_certificate_expiry_timestamp_seconds") - now,
		} {
			if value <= 0 {
				t.Errorf("%s: got %v", what, value)
			}
		}
		if all := fmt.Sprint(api, node); strings.Contains(all, private) || strings.Contains(all, box.ID) {
			t.Errorf("a label holds a user's words, or a sandbox's id: %s", all)
		}
	})

	t.Run("probes", func(t *testing.T) {
		for url, want := range map[string]int{
			s.Addr + "/healthz": 200, s.Addr + "/readyz": 200, s.Addr + "/metrics": 404,
			ofAPI + "/healthz": 200, ofAPI + "/readyz": 200, ofNode + "/healthz": 200, ofNode + "/readyz": 200,
		} {
			if got := statusAt(t, url); got != want {
				t.Errorf("%s: got %d, want %d", url, got, want)
			}
		}
	})

	t.Run("traces", func(t *testing.T) {
		for _, line := range [][]string{
			{"POST /v1/sandboxes", "call claim", "node claim", "thaw_vm", box.VMM + " "},
			{"POST /v1/sandboxes", "node claim", "check_key", "vault "},
			{"POST /v1/sandboxes", "record", "nomad PUT"},
			{"POST /v1/sandboxes/{id}/pause", "node pause", "upload", "store put"},
			{"POST /v1/sandboxes/{id}/resume", "node claim", "resume_vm", box.VMM + " "},
			{"start sandbox", "restore_vm", box.VMM + " "},
		} {
			stack.Eventually(t, "a trace", func() error { return traces.has(line...) })
		}
		traces.mu.Lock()
		defer traces.mu.Unlock()
		for text, want := range map[string]bool{box.ID: true, "yurt-api": true, "yurt-node": true, private: false, s.Key: false} {
			if bytes.Contains(traces.raw, []byte(text)) != want {
				t.Errorf("whether the traces hold %q should be %t", text, want)
			}
		}
	})

	testDoctorFindsFaults(t, s)
}

func statusAt(t *testing.T, url string) int {
	t.Helper()
	reply, err := http.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	return reply.StatusCode
}
