package e2b

import (
	"cmp"
	"encoding/json"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/api/internal/rest"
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

const defaultLogLimit = 1000

var levels = []string{"debug", "info", "warn", "error"}

type logEntry struct {
	Timestamp time.Time `json:"timestamp"`
	Level     string    `json:"level"`
	Message   string    `json:"message"`
	Fields    struct{}  `json:"fields"`
}

type logLine struct {
	Timestamp time.Time `json:"timestamp"`
	Line      string    `json:"line"` // a JSON object
}

// logEntries returns the entries from a time in milliseconds, which the parameter named from holds.
func (a sandboxAPI) logEntries(c call, from string) ([]logEntry, error) {
	query := c.URL.Query()
	direction, level := cmp.Or(query.Get("direction"), "forward"), slices.Index(levels, cmp.Or(query.Get("level"), "debug"))
	if level < 0 || (direction != "forward" && direction != "backward") {
		return nil, fault.New(fault.Invalid, "direction must be forward or backward, and level one of %s", strings.Join(levels, ", "))
	}
	first, last := int64(0), int64(math.MaxInt64)
	var fromErr error
	if direction == "backward" {
		last, fromErr = c.number(from, last)
	} else {
		first, fromErr = c.number(from, first)
	}
	limit, limitErr := c.number("limit", defaultLogLimit)
	if err := cmp.Or(fromErr, limitErr); err != nil {
		return nil, err
	}
	events, err := a.sandboxes.Logs(c.Context(), c.caller, c.id())
	if err != nil {
		return nil, err
	}
	entries := []logEntry{}
	for _, event := range events {
		at := event.Time.UnixMilli()
		if first <= at && at <= last && slices.Index(levels, event.Level) >= level && strings.Contains(event.Message, query.Get("search")) {
			entries = append(entries, logEntry{Timestamp: timestamp(event.Time), Level: event.Level, Message: event.Message})
		}
	}
	if direction == "backward" {
		slices.Reverse(entries)
	}
	return entries[:min(int64(len(entries)), limit)], nil
}

func (a sandboxAPI) logsV1(c call) error {
	entries, err := a.logEntries(c, "start")
	lines := rest.Map(entries, func(entry logEntry) logLine {
		line, _ := json.Marshal(map[string]string{"level": entry.Level, "message": entry.Message, "logger": "yurt"}) // strings always encode
		return logLine{entry.Timestamp, string(line)}
	})
	return c.reply(http.StatusOK, map[string]any{"logs": lines, "logEntries": entries}, err)
}

func (a sandboxAPI) logsV2(c call) error {
	entries, err := a.logEntries(c, "cursor")
	return c.reply(http.StatusOK, map[string]any{"logs": entries}, err)
}
