package sandbox

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
)

const (
	// envFile has the variables of a pool's sandbox. The guest holds them only in its memory, which a crash or
	// a reboot takes. Like the disk beside it, the file goes into each snapshot, and is removed with the VM.
	envFile    = "env.json"
	envVersion = 1
)

type storedEnv struct {
	Version   int               `json:"version"`
	Variables map[string]string `json:"variables"`
}

// loadEnv gives nothing for a file that a power cut has torn, which must not cost the sandbox its disk.
func loadEnv(dir string) map[string]string {
	var stored storedEnv
	text, err := os.ReadFile(filepath.Join(dir, envFile))
	if err != nil || json.Unmarshal(text, &stored) != nil || stored.Version != envVersion {
		return nil
	}
	return stored.Variables
}

func addEnv(dir string, more map[string]string) error {
	if len(more) == 0 {
		return nil
	}
	return atomicfile.WriteVolatileJSON(filepath.Join(dir, envFile), storedEnv{envVersion, merged(loadEnv(dir), more)}, 0o600)
}

func removeEnv(dir string) error {
	return os.RemoveAll(filepath.Join(dir, envFile))
}

func merged(below, above map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, below)
	maps.Copy(all, above)
	return all
}
