package wait

import (
	"cmp"
	"time"
)

// Ages times how long things have stayed as they are, over rounds of looking at them. It is for one goroutine.
type Ages[K comparable] struct {
	// Now is time.Now if nil.
	Now func() time.Time

	last, current map[K]time.Time
}

// Time reads the clock that the ages go by.
func (a *Ages[K]) Time() time.Time {
	if a.Now != nil {
		return a.Now()
	}
	return time.Now()
}

// Begin starts a round. What the round before did not ask about is forgotten.
func (a *Ages[K]) Begin() { a.last, a.current = a.current, map[K]time.Time{} }

// Age returns how long ago the first of an unbroken run of rounds asked about key.
func (a *Ages[K]) Age(key K) time.Duration {
	now := a.Time()
	a.current[key] = cmp.Or(a.current[key], a.last[key], now)
	return now.Sub(a.current[key])
}
