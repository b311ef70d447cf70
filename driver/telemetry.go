package driver

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/telemetry/otlp"
	"github.com/yurt-sandbox/yurt/internal/version"
)

var (
	readyLevel = telemetry.Node.Levels("yurt_node_ready", "1 if the node can start sandboxes, else 0.")
	freeLevel  = telemetry.Node.Levels("yurt_node_disk_free_bytes", "Room that is left where the plugin's data_dir is.")
	sizeLevel  = telemetry.Node.Levels("yurt_node_disk_size_bytes", "The size of the file system where the plugin's data_dir is.")
)

type telemetryConfig struct {
	Listen       string `codec:"listen"`
	OTLPEndpoint string `codec:"otlp_endpoint"`
}

func (c telemetryConfig) validate() error {
	if c.Listen != "" && c.port() == 0 {
		return fmt.Errorf(`telemetry.listen is %q; give an address and a port, such as "10.0.0.5:4651"`, c.Listen)
	}
	if c.OTLPEndpoint != "" {
		if err := otlp.Check(c.OTLPEndpoint); err != nil {
			return fmt.Errorf("telemetry.otlp_endpoint: %w", err)
		}
	}
	return nil
}

// port is 0 if metrics are not served.
func (c telemetryConfig) port() uint16 {
	_, port, _ := net.SplitHostPort(c.Listen)
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return 0
	}
	return uint16(number)
}

// monitor is the node's metrics, probes and traces. They last as long as the process.
type monitor struct {
	tracing, serving bool
	lastWarning      string
	// problem is what the last fingerprint found, and nil before the first.
	problem atomic.Pointer[error]
}

func (m *monitor) ready() error {
	if problem := m.problem.Load(); problem != nil {
		return *problem
	}
	return errors.New("the plugin is still starting")
}

// openMonitor returns the address of the metrics, or "". A failure is tried
// again at the next fingerprint, and is no reason to keep sandboxes from the node.
func (n *nodeServices) openMonitor() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	m, config := &n.monitor, n.config.Telemetry
	if config == nil { // the plugin has not been configured
		return ""
	}
	var traceErr, listenErr error
	if !m.tracing {
		_, traceErr = otlp.Start("yurt-node", version.String(), config.OTLPEndpoint, n.log)
		m.tracing = traceErr == nil
	}
	if !m.serving && config.Listen != "" {
		m.measure(n.config.DataDir)
		_, listenErr = telemetry.Node.Listen(config.Listen, func() error { return nil }, m.ready, n.log)
		m.serving = listenErr == nil
	}
	if err := errors.Join(traceErr, listenErr); err != nil && err.Error() != m.lastWarning {
		m.lastWarning = err.Error()
		n.log.Error("the plugin's telemetry block does not work yet", "error", err)
	}
	if !m.serving {
		return ""
	}
	return config.Listen
}

func (m *monitor) measure(dataDir string) {
	telemetry.Announce("node", version.String())
	readyLevel.Follow(func(add telemetry.Add) { add(telemetry.Bool(m.ready() == nil)) })
	for level, blocks := range map[*telemetry.Levels]func(unix.Statfs_t) uint64{
		freeLevel: func(fs unix.Statfs_t) uint64 { return fs.Bavail },
		sizeLevel: func(fs unix.Statfs_t) uint64 { return fs.Blocks },
	} {
		level.Follow(func(add telemetry.Add) {
			if fs := (unix.Statfs_t{}); unix.Statfs(dataDir, &fs) == nil {
				add(float64(blocks(fs)) * float64(fs.Bsize))
			}
		})
	}
}
