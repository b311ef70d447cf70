package proc

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
)

// ShareEnv keeps the sandbox's environment in a file from now on, as a JSON object, for the processes
// that started before it was known. It makes the file's directory, which only the default user's group may enter.
func (r *Runner) ShareEnv(path string) error {
	user, err := r.LookupUser("")
	if err != nil {
		return err
	}
	dir := filepath.Dir(path)
	if err := errors.Join(os.MkdirAll(dir, 0o750), os.Chown(dir, -1, user.GID)); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.envFile = path
	return r.writeEnv()
}

// writeEnv needs mu.
func (r *Runner) writeEnv() error {
	if r.envFile == "" {
		return nil
	}
	text, err := json.Marshal(r.env)
	if err == nil {
		err = atomicfile.WriteVolatile(r.envFile, text, 0o644)
	}
	// Root may have removed the directory, which must not keep the sandbox from resuming.
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("sharing the environment: %w", err)
	}
	return nil
}
