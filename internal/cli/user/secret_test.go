package user

import (
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
)

func TestASecretIsTheSameHoweverItsFileWasSaved(t *testing.T) {
	for _, file := range []string{"key", "key\n", "key\r\n", "key\r\n\r\n", "\nkey\n", "\ufeffkey\n", "\xff\xfek\x00e\x00y\x00\r\x00\n\x00"} {
		if got, err := readSecret(&cmdline.App{In: strings.NewReader(file)}, "s"); got != "key" || err != nil {
			t.Errorf("%q gives %q, %v", file, got, err)
		}
	}
	if _, err := readSecret(&cmdline.App{In: strings.NewReader("k\xe9y")}, "s"); err == nil {
		t.Error("Latin-1 was taken for UTF-8")
	}
}
