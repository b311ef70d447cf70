package control

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

// flush leaves out the file systems that the user has mounted, which might never answer.
func (s *service) flush(struct{}) error {
	return os.NewSyscallError("syncfs", unix.Syncfs(int(s.system.Changes[0].Fd())))
}

func (s *service) quiesce(request guest.WakeRequest) error {
	s.preparing.Lock()
	defer s.preparing.Unlock()
	// A call that the host gave up on may arrive after the wake that was to undo it.
	if request.Now.Before(s.wokenAt) {
		return nil
	}
	return s.freeze()
}

// freeze is idempotent. The caller holds preparing.
func (s *service) freeze() (err error) {
	if s.thaw == nil {
		s.thaw, err = s.runner.Freeze()
	}
	return err
}

// unfreeze is idempotent. The caller holds preparing.
func (s *service) unfreeze() error {
	if s.thaw != nil {
		if err := s.thaw(); err != nil {
			return err
		}
	}
	s.thaw = nil
	return nil
}

// wake leaves the processes frozen if it fails, so that none runs under its parent's identity.
func (s *service) wake(request guest.WakeRequest) error {
	s.preparing.Lock()
	defer s.preparing.Unlock()
	s.wokenAt = request.Now
	if err := setClock(request.Now); err != nil {
		return err
	}
	if rebirth := request.Rebirth; rebirth != nil {
		if err := s.assume(rebirth.Identity, rebirth.Fork); err != nil {
			return err
		}
		if err := s.runner.AddEnv(rebirth.Env); err != nil {
			return err
		}
		if rebirth.Fork {
			s.disownTask()
		}
	}
	return s.unfreeze()
}
