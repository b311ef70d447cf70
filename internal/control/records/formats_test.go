package records

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/golden"
)

func TestFormatOfAJournal(t *testing.T) {
	golden.Complete(t, golden.Files{
		"journal.json": journal{journalPlace: journalPlace{Epoch: "epoch", Count: 2}, Changes: []RecordChange{{ID: "i1", Index: 3}}},
	})
}
