package cli

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// sizeFlag is a size in MiB, typed as 512, 512M, 1.5G or 2GiB. Every unit is a power of 1024, as in Nomad.
type sizeFlag int

var sizePattern = regexp.MustCompile(`(?i)^(\d+(?:\.\d+)?) ?(?:([mgt])i?b?)?$`)

func (s *sizeFlag) Set(text string) error {
	match := sizePattern.FindStringSubmatch(text)
	if match == nil {
		return errors.New("want a size such as 512M or 2G")
	}
	mib, err := strconv.ParseFloat(match[1], 64)
	switch strings.ToLower(match[2]) {
	case "g":
		mib *= 1 << 10
	case "t":
		mib *= 1 << 20
	}
	if err != nil || mib > math.MaxInt32 {
		return errors.New("too large")
	}
	if mib < 1 {
		return errors.New("must be at least 1M")
	}
	*s = sizeFlag(math.Ceil(mib))
	return nil
}

func (s *sizeFlag) String() string { return strconv.Itoa(int(*s)) }
func (*sizeFlag) Type() string     { return "size" }

// durationFlag is a whole number of seconds, typed as 90, 90s, 5m, 1h30m or 2d.
type durationFlag time.Duration

var durationPattern = regexp.MustCompile(`^(?:(\d{1,4})d)?([\d.hms]*)$`)

func (d *durationFlag) Set(text string) error {
	errFormat := errors.New("want a duration such as 90s, 5m, 1h30m or 2d")
	if _, err := strconv.ParseUint(text, 10, 64); err == nil {
		text += "s"
	}
	match := durationPattern.FindStringSubmatch(text)
	if match == nil || text == "" {
		return errFormat
	}
	var total time.Duration
	if match[2] != "" {
		var err error
		if total, err = time.ParseDuration(match[2]); err != nil {
			return errFormat
		}
	}
	if total > math.MaxInt32*time.Second {
		return errors.New("too long")
	}
	if days, err := strconv.Atoi(match[1]); err == nil {
		total += time.Duration(days) * 24 * time.Hour
	}
	if total < time.Second {
		return errors.New("must be at least 1s")
	}
	*d = durationFlag((total + time.Second - 1).Truncate(time.Second))
	return nil
}

func (d *durationFlag) String() string {
	if *d == 0 {
		return "0" // what pflag takes for "no default to show"
	}
	return formatDuration(time.Duration(*d))
}

func (*durationFlag) Type() string   { return "duration" }
func (d *durationFlag) seconds() int { return int(time.Duration(*d) / time.Second) }

// formatDuration gives the two largest units: 45s, 4m30s, 2h, 3d4h.
func formatDuration(d time.Duration) string {
	seconds := max(0, int64(d.Round(time.Second)/time.Second))
	pair := func(large int64, largeUnit string, small int64, smallUnit string) string {
		if small == 0 {
			return fmt.Sprintf("%d%s", large, largeUnit)
		}
		return fmt.Sprintf("%d%s%d%s", large, largeUnit, small, smallUnit)
	}
	switch minutes, hours := seconds/60, seconds/3600; {
	case hours >= 24:
		return pair(hours/24, "d", hours%24, "h")
	case hours > 0:
		return pair(hours, "h", minutes%60, "m")
	case minutes > 0:
		return pair(minutes, "m", seconds%60, "s")
	default:
		return pair(seconds, "s", 0, "")
	}
}

// formatBytes gives 512B, 1.5KiB or 64MiB.
func formatBytes(n int64) string {
	value, unit := float64(n), "B"
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if value < 1024 {
			break
		}
		value, unit = value/1024, next
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + unit
}

func formatMiB(mib int) string { return formatBytes(int64(mib) << 20) }

func formatSize(vcpus, memoryMiB, diskMiB int) string {
	return fmt.Sprintf("%d CPU, %s memory, %s disk", vcpus, formatMiB(memoryMiB), formatMiB(diskMiB))
}
