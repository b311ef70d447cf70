package fault

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
)

func TestCallersSeeOnlyMarkedText(t *testing.T) {
	err := fmt.Errorf("in the store: %w", Wrap(io.ErrClosedPipe, Unavailable, "try %s", "later"))
	if got := Public(err); got.Code != Unavailable || got.Error() != "try later" {
		t.Errorf("Public = %q (%s), want the marked text alone", got, got.Code)
	}
	if !errors.Is(err, io.ErrClosedPipe) || !strings.Contains(err.Error(), io.ErrClosedPipe.Error()) {
		t.Errorf("the log loses the cause: %v", err)
	}
	if got := Public(errors.New("password hunter2")); got.Code != Internal || strings.Contains(got.Error(), "hunter2") {
		t.Errorf("an unmarked error shows as %q (%s)", got, got.Code)
	}
}
