package qemu

import (
	"sync"
	"time"
)

// tscKHz measures the rate of the host's time stamp counter. /proc/cpuinfo will
// not do: on real hardware it gives a core's current speed.
var tscKHz = sync.OnceValue(func() int {
	startTicks, start := sampleTSC()
	time.Sleep(50 * time.Millisecond)
	endTicks, end := sampleTSC()
	return int(float64(endTicks-startTicks) / end.Sub(start).Seconds() / 1000)
})

// sampleTSC reads the counter and the clock together. Of several tries it keeps
// the quickest, which was not interrupted.
func sampleTSC() (ticks uint64, at time.Time) {
	quickest := ^uint64(0)
	for range 16 {
		before, now, after := readTSC(), time.Now(), readTSC()
		if after-before < quickest {
			quickest, ticks, at = after-before, before, now
		}
	}
	return ticks, at
}

func readTSC() uint64
