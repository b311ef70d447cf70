package control

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

func (s *service) metrics() (guest.Metrics, error) {
	var disk unix.Statfs_t
	memory, memoryErr := ReadMemory()
	percent, cpuErr := s.cpu.usedPercent()
	if err := cmp.Or(memoryErr, cpuErr, unix.Statfs("/", &disk)); err != nil {
		return guest.Metrics{}, err
	}
	return guest.Metrics{
		CPUCount:       runtime.NumCPU(),
		CPUUsedPercent: percent,
		MemoryTotal:    memory.Total,
		MemoryUsed:     memory.Total - memory.Available,
		MemoryCache:    memory.Cached,
		DiskTotal:      disk.Blocks * uint64(disk.Bsize),
		DiskUsed:       (disk.Blocks - disk.Bfree) * uint64(disk.Bsize),
		Attached:       s.system.Attached(),
	}, nil
}

// Memory is the guest's memory in bytes.
type Memory struct{ Total, Available, Cached uint64 }

func ReadMemory() (Memory, error) {
	text, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return Memory{}, err
	}
	var memory Memory
	for name, field := range map[string]*uint64{"MemTotal": &memory.Total, "MemAvailable": &memory.Available, "Cached": &memory.Cached} {
		_, rest, _ := strings.Cut("\n"+string(text), "\n"+name+":")
		number, _, _ := strings.Cut(rest, " kB")
		kibibytes, err := strconv.ParseUint(strings.TrimSpace(number), 10, 64)
		if err != nil {
			return Memory{}, fmt.Errorf("%s in /proc/meminfo: %w", name, err)
		}
		*field = kibibytes << 10
	}
	return memory, nil
}

// cpuMeter measures between one call and the next, so that an idle guest need not wake to sample.
type cpuMeter struct {
	mu          sync.Mutex
	busy, total uint64
	percent     float64
}

func (m *cpuMeter) usedPercent() (float64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	busy, total, err := readTicks()
	if err != nil {
		return 0, err
	}
	if total > m.total {
		m.percent = min(100, 100*float64(busy-m.busy)/float64(total-m.total))
		m.busy, m.total = busy, total
	}
	return m.percent, nil
}

func readTicks() (busy, total uint64, err error) {
	const idle, iowait, columns = 3, 4, 8
	text, err := os.ReadFile("/proc/stat")
	if err != nil {
		return 0, 0, err
	}
	line, _, _ := strings.Cut(string(text), "\n")
	fields := strings.Fields(strings.TrimPrefix(line, "cpu"))
	if len(fields) < columns {
		return 0, 0, errors.New("/proc/stat has too few columns")
	}
	for column, field := range fields[:columns] {
		ticks, err := strconv.ParseUint(field, 10, 64)
		if err != nil {
			return 0, 0, fmt.Errorf("/proc/stat: %w", err)
		}
		total += ticks
		if column != idle && column != iowait {
			busy += ticks
		}
	}
	return busy, total, nil
}
