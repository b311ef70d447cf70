package nomadvar

import (
	"testing"
	"time"
)

func TestSlowReadDoesNotBringARemovedRowBack(t *testing.T) {
	rows := NewTable[struct{}](nil, nil, "rows/", nil)
	r, asked := Row[struct{}]{Tenant: "t", Name: "n", Index: 7, Value: &struct{}{}}, time.Now().Add(-time.Second)
	rows.Drop(r)
	if rows.Keep(r, asked); rows.Size() != 0 {
		t.Error("the row is back")
	}
	if rows.Keep(r, time.Now()); rows.Size() != 1 {
		t.Error("a read from after the removal is not believed")
	}
}
