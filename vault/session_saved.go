package vault

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
)

const (
	savedVersion  = 1
	savedFile     = "vault-token.json"
	maxSavedBytes = 16 << 10
)

// savedToken lets the next process revoke a session's token, and with it every lease. The token is
// encrypted by Vault, so only who can log in for the tenant anyway can read it.
type savedToken struct {
	Version    int    `json:"version"`
	Ciphertext string `json:"ciphertext"`
}

// transitText is a reply from Transit.
type transitText struct {
	Plaintext  []byte
	Ciphertext string
}

func (s *Session) savedPath() string { return filepath.Join(s.cfg.StateDir, savedFile) }

// OpenSessionState opens the file that a Session keeps in stateDir, for SessionConfig.State.
func OpenSessionState(stateDir string) (*os.File, error) {
	return os.OpenFile(filepath.Join(stateDir, savedFile), os.O_RDWR|os.O_CREATE, 0o600)
}

// readSaved returns nothing if no token is saved.
func (s *Session) readSaved() (_ []byte, err error) {
	file := s.cfg.State
	if file == nil {
		if file, err = os.Open(s.savedPath()); errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		defer file.Close()
	}
	return io.ReadAll(io.NewSectionReader(file, 0, maxSavedBytes))
}

// writeSaved replaces the saved token. An empty text removes it.
func (s *Session) writeSaved(text []byte) error {
	switch file := s.cfg.State; {
	case file != nil && len(text) == 0:
		return file.Truncate(0)
	case file != nil:
		_, err := file.WriteAt(text, 0)
		return errors.Join(err, file.Truncate(int64(len(text))), file.Sync())
	case len(text) == 0:
		return os.RemoveAll(s.savedPath())
	}
	return atomicfile.Write(s.savedPath(), text, 0o600)
}

// transit is the first use of each new token.
func (s *Session) transit(ctx context.Context, t *token, verb string, request object) (text transitText, err error) {
	reply, err := firstUse(ctx, t.vault, func(vault *api.Logical) (*api.Secret, error) {
		return vault.WriteWithContext(ctx, transitMount+"/"+verb+"/"+sessionKey(s.cfg.Tenant), request)
	})
	if err == nil {
		err = decode(reply, &text)
	}
	return text, err
}

func (s *Session) save(ctx context.Context, t *token, id string) error {
	text, err := s.transit(ctx, t, "encrypt", object{"plaintext": []byte(id)})
	if err != nil {
		return err
	}
	file, err := json.Marshal(savedToken{savedVersion, text.Ciphertext})
	if err != nil {
		return err
	}
	return s.writeSaved(file)
}

// revokeSaved ends the saved token, if there is one, with the help of the new token t. Leases are
// not carried over: the guest never saw their values, so it cannot tell when they change.
func (s *Session) revokeSaved(ctx context.Context, t *token) error {
	file, err := s.readSaved()
	if err != nil || len(file) == 0 {
		return err
	}
	var saved savedToken
	if err := json.Unmarshal(file, &saved); err != nil {
		return fmt.Errorf("%s: %w", s.savedPath(), err)
	}
	if saved.Version != savedVersion {
		return fmt.Errorf("%s has version %d, and this yurt reads version %d", s.savedPath(), saved.Version, savedVersion)
	}
	text, err := s.transit(ctx, t, "decrypt", object{"ciphertext": saved.Ciphertext})
	if err != nil {
		return err
	}
	return revoke(ctx, as(s.node.client, string(text.Plaintext)))
}
