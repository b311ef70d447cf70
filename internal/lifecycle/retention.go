package lifecycle

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	day = 24 * time.Hour
	// DefaultRetention is how long yurt keeps a crashed sandbox, and what an ended one leaves.
	DefaultRetention = 7 * day
	maxRetention     = 3650 * day

	// MaxReboots is how often a guest is booted again within RebootWindow, so that a boot loop stops.
	MaxReboots = 5
	// RebootWindow is the period over which reboots are counted.
	RebootWindow = time.Hour
)

// ParseRetention reads a number of days, such as "7d", or a Go duration.
func ParseRetention(text string) (time.Duration, error) {
	retention, err := time.ParseDuration(text)
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		var days uint64
		days, err = strconv.ParseUint(number, 10, 16)
		retention = time.Duration(days) * day
	}
	if err != nil || retention < 0 || retention > maxRetention {
		return 0, fmt.Errorf(`%.32q is no retention; give a time from "0" to "3650d", such as "7d" or "12h"`, text)
	}
	return retention, nil
}

// KeptUntil is when the snapshots that an end spares are deleted. It is zero if the end spares none.
func KeptUntil(why Reason, end time.Time, retention time.Duration) time.Time {
	if why == Killed || retention == 0 {
		return time.Time{}
	}
	return end.Add(retention)
}

// Spares reports whether an unnamed snapshot outlives its sandbox's end, until KeptUntil.
// After an end that nobody intended, an automatic snapshot may be the only copy of the work.
func Spares(why Reason, askedFor bool) bool { return askedFor || !why.intended() }

// CountReboot adds a reboot to the earlier ones, and reports whether the guest is to be booted again.
// If not, the count starts anew for whoever resumes the sandbox.
func CountReboot(earlier []time.Time, at time.Time) (recent []time.Time, allowed bool) {
	recent = slices.DeleteFunc(slices.Clone(earlier), func(t time.Time) bool { return at.Sub(t) >= RebootWindow })
	if len(recent) >= MaxReboots {
		return nil, false
	}
	return append(recent, at), true
}
