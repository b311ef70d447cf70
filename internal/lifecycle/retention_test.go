package lifecycle

import (
	"testing"
	"time"
)

func TestParseRetention(t *testing.T) {
	for text, want := range map[string]time.Duration{"0": 0, "0d": 0, "7d": DefaultRetention, "90m": 90 * time.Minute, "3650d": maxRetention} {
		if got, err := ParseRetention(text); got != want || err != nil {
			t.Errorf("%q gives %s, %v; want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"", "7", "-1h", "-1d", "1.5d", "a week", "3651d", "65535d", "99999999999d"} {
		if got, err := ParseRetention(text); err == nil {
			t.Errorf("%q gives %s, want an error", text, got)
		}
	}
}

func TestRebootsAreBounded(t *testing.T) {
	now := time.Now()
	var reboots []time.Time
	for i := range MaxReboots {
		var allowed bool
		if reboots, allowed = CountReboot(reboots, now); !allowed {
			t.Fatalf("reboot %d is refused", i+1)
		}
	}
	if _, allowed := CountReboot(reboots, now.Add(RebootWindow-time.Second)); allowed {
		t.Error("a boot loop goes on")
	}
	if recent, allowed := CountReboot(reboots, now.Add(RebootWindow)); !allowed || len(recent) != 1 {
		t.Errorf("a reboot long after the others gives %v, %v", recent, allowed)
	}
}
