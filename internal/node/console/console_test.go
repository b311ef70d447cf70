package console

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

func TestLastWords(t *testing.T) {
	for console, want := range map[string]struct {
		code   lifecycle.Reason
		halted bool
	}{
		"":                                   {lifecycle.Crashed, false},
		"[ 9.1] reboot: Restarting system":   {lifecycle.Rebooted, false},
		"[ 9.1] sysrq: Resetting":            {lifecycle.Rebooted, false},
		"[ 9.1] reboot: Power down":          {lifecycle.PoweredOff, true},
		"[ 9.1] reboot: System halted":       {lifecycle.PoweredOff, true},
		"reboot: Power down\nand it ran on":  {lifecycle.Crashed, false},
		"Kernel panic - not syncing\n[ 9.2]": {lifecycle.Crashed, false},
		"ERROR yurt-guest failed error=x\n[ 1.0] reboot: Restarting system": {lifecycle.Crashed, false},
	} {
		if got, halted := LastWords(console); got.Code != want.code || halted != want.halted {
			t.Errorf("%q gives %s, %v; want %+v", console, got.Code, halted, want)
		}
	}
}
