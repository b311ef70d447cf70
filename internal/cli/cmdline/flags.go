package cmdline

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/cli/format"
)

// Flag is the value of a flag that may be repeated, and that hands each text to a function.
type Flag struct {
	kind string
	set  func(string) error
}

// FuncFlag returns a Flag that calls set. The help shows kind as the name of its value.
func FuncFlag(kind string, set func(string) error) Flag { return Flag{kind, set} }

func (f Flag) Set(text string) error { return f.set(text) }
func (f Flag) Type() string          { return f.kind }
func (Flag) String() string          { return "" }

// TextFlag refuses an empty value, which would pass for the flag's absence. Most often it is an unset variable.
func TextFlag(kind string, value *string) Flag {
	return FuncFlag(kind, func(text string) error {
		if *value = text; text == "" {
			return errors.New("it is empty")
		}
		return nil
	})
}

// SizeFlag is a size in MiB, typed as 512, 512M, 1.5G or 2GiB. Every unit is a power of 1024, as in Nomad.
type SizeFlag int

var sizePattern = regexp.MustCompile(`(?i)^(\d+(?:\.\d+)?) ?(?:([mgt])i?b?)?$`)

func (s *SizeFlag) Set(text string) error {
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
	*s = SizeFlag(math.Ceil(mib))
	return nil
}

func (s *SizeFlag) String() string { return strconv.Itoa(int(*s)) }
func (*SizeFlag) Type() string     { return "size" }

// DurationFlag is a whole number of seconds, typed as 90, 90s, 5m, 1h30m or 2d.
type DurationFlag time.Duration

var durationPattern = regexp.MustCompile(`^(?:(\d{1,4})d)?([\d.hms]*)$`)

func (d *DurationFlag) Set(text string) error {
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
	*d = DurationFlag((total + time.Second - 1).Truncate(time.Second))
	return nil
}

func (d *DurationFlag) String() string {
	if *d == 0 {
		return "0" // what pflag takes for "no default to show"
	}
	return format.Duration(time.Duration(*d))
}

func (*DurationFlag) Type() string   { return "duration" }
func (d *DurationFlag) Seconds() int { return int(time.Duration(*d) / time.Second) }
