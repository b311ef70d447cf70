package e2b

import (
	"cmp"
	"math"
	"net/http"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

type metric struct {
	Timestamp     time.Time `json:"timestamp"`
	TimestampUnix int64     `json:"timestampUnix"`
	CPUCount      int       `json:"cpuCount"`
	CPUUsedPct    float64   `json:"cpuUsedPct"`
	MemUsed       int64     `json:"memUsed"`
	MemCache      int64     `json:"memCache"`
	MemTotal      int64     `json:"memTotal"`
	DiskUsed      int64     `json:"diskUsed"`
	DiskTotal     int64     `json:"diskTotal"`
}

func metricOf(s nodeapi.Sample) metric {
	return metric{
		Timestamp: timestamp(s.Time), TimestampUnix: s.Time.Unix(), CPUCount: s.CPUs, CPUUsedPct: s.CPUPercent,
		MemUsed: s.MemoryUsed, MemCache: s.MemoryCache, MemTotal: s.MemoryTotal, DiskUsed: s.DiskUsed, DiskTotal: s.DiskTotal,
	}
}

func (a sandboxAPI) metrics(c call) error {
	start, startErr := c.number("start", 0)
	end, endErr := c.number("end", math.MaxInt64)
	if err := cmp.Or(startErr, endErr); err != nil {
		return err
	}
	samples, err := a.sandboxes.Metrics(c.Context(), c.caller, c.id())
	if err != nil && fault.CodeOf(err) != fault.SandboxPaused {
		return err
	}
	list := []metric{}
	for _, sample := range samples {
		if at := sample.Time.Unix(); start <= at && at <= end {
			list = append(list, metricOf(sample))
		}
	}
	return c.reply(http.StatusOK, list, nil)
}

// latestMetrics gives the newest sample of each of several sandboxes, and leaves out any that has ended or is paused.
func (a sandboxAPI) latestMetrics(c call) error {
	ids := c.words("sandbox_ids")
	if len(ids) > spec.MaxPageSize {
		return fault.New(fault.Invalid, "sandbox_ids can name at most %d sandboxes", spec.MaxPageSize)
	}
	latest := map[string]metric{}
	for _, id := range ids {
		samples, err := a.sandboxes.Metrics(c.Context(), c.caller, id)
		if err != nil && fault.CodeOf(unlessPaused(err)) != fault.SandboxNotFound {
			return err
		}
		if len(samples) > 0 {
			latest[id] = metricOf(samples[len(samples)-1])
		}
	}
	return c.reply(http.StatusOK, map[string]any{"sandboxes": latest}, nil)
}
