package coalesce

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
)

func TestLatestSharesOnlyWhatWasBegunAfterTheCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runs, release := 0, make(chan struct{})
		l := &Latest[int]{Compute: func(context.Context) (int, error) {
			runs++
			<-release
			return runs, nil
		}}
		var callers sync.WaitGroup
		ask := func(want int) {
			callers.Go(func() {
				if got, _ := l.Get(t.Context()); got != want {
					t.Errorf("got the result of run %d, want %d", got, want)
				}
			})
		}
		ask(1)
		synctest.Wait()
		for range 5 {
			ask(2)
		}
		synctest.Wait()
		close(release)
		callers.Wait()
	})
}
