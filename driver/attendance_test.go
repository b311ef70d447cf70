package driver

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyATaskThatAPresentClientIgnoresIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a attendance
		waited, ignored := taskKey{"a", "waited"}, taskKey{"b", "ignored"}
		wantLostAfter := func(duration time.Duration, want ...taskKey) {
			t.Helper()
			for end := time.Now().Add(duration); time.Now().Before(end); time.Sleep(30 * time.Second) {
				a.findLost([]taskKey{waited, ignored})
			}
			if got := a.findLost([]taskKey{waited, ignored}); !slices.Equal(got, want) {
				t.Errorf("lost are %v, want %v", got, want)
			}
		}
		leave := a.attend(waited)
		wantLostAfter(disownAfter - time.Minute)

		time.Sleep(24 * time.Hour) // the client is down
		wantLostAfter(disownAfter - time.Minute)
		a.attend(ignored)() // and asks once, between two fingerprints
		wantLostAfter(disownAfter - time.Minute)
		wantLostAfter(time.Minute, ignored)

		leave()
		wantLostAfter(disownAfter, waited, ignored)
	})
}
