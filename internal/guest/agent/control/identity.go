package control

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

const (
	hostnameFile  = "/etc/hostname"
	machineIDFile = "/etc/machine-id"
	// hostnameAddress is where Debian has a machine's own name point.
	hostnameAddress = "127.0.1.1"
)

var validHostname = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9.-]{0,63}$`)

func (s *service) prepare(request guest.PrepareRequest) error {
	s.preparing.Lock()
	defer s.preparing.Unlock()
	if err := setClock(request.Now); err != nil {
		return err
	}
	if err := s.assume(request.Identity, true); err != nil {
		return err
	}
	return s.unfreeze()
}

// assume reseeds the kernel and trusts the CA, and with newName also renames the machine. The caller holds preparing.
func (s *service) assume(request guest.Identity, newName bool) error {
	if !validHostname.MatchString(request.Hostname) {
		return fmt.Errorf("%w: the hostname %q must be 1 to 64 letters, digits, dots and hyphens", errInvalid, request.Hostname)
	}
	if len(request.Entropy) < guest.MinEntropy {
		return fmt.Errorf("%w: reseeding takes %d random bytes, and %d came", errInvalid, guest.MinEntropy, len(request.Entropy))
	}
	ca, err := certificates(request.CA)
	if err != nil {
		return err
	}
	if err := reseed(request.Entropy); err != nil {
		return fmt.Errorf("reseeding the kernel: %w", err)
	}
	if !newName {
		return s.trust(ca)
	}
	return errors.Join(s.rename(request.Hostname), s.trust(ca))
}

func setClock(now time.Time) error {
	if now.IsZero() {
		return fmt.Errorf("%w: it does not give the time", errInvalid)
	}
	spec := unix.NsecToTimespec(now.UnixNano())
	return os.NewSyscallError("setting the clock", unix.ClockSettime(unix.CLOCK_REALTIME, &spec))
}

// reseed makes the kernel's next random bytes depend on entropy. Adding it to the pool is
// not enough: the generator would go on with the snapshot's key for up to a minute.
func reseed(entropy []byte) error {
	random, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer random.Close()
	// struct rand_pool_info: the bits to credit, the length, the bytes.
	info := binary.NativeEndian.AppendUint32(nil, uint32(8*len(entropy)))
	info = binary.NativeEndian.AppendUint32(info, uint32(len(entropy)))
	info = append(info, entropy...)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, random.Fd(), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&info[0]))); errno != 0 {
		return errno
	}
	return unix.IoctlSetInt(int(random.Fd()), unix.RNDRESEEDCRNG, 0)
}

// WriteHosts has the names of loopback resolve, and also hostname unless that is empty.
func WriteHosts(own *OwnFiles, hostname string) error {
	lines := []string{"127.0.0.1\tlocalhost\n", "::1\tlocalhost ip6-localhost ip6-loopback\n"}
	if hostname != "" {
		lines = slices.Insert(lines, 0, hostnameAddress+"\t"+hostname+"\n")
	}
	return own.Lead("/etc/hosts", lines...)
}

// rename must follow reseed.
func (s *service) rename(hostname string) error {
	return errors.Join(
		os.NewSyscallError("sethostname", unix.Sethostname([]byte(hostname))),
		s.system.Own.Replace(hostnameFile, 0o644, hostname+"\n"),
		WriteHosts(s.system.Own, hostname),
		s.newMachineID(),
	)
}

func (s *service) newMachineID() error {
	var id [16]byte
	_, _ = rand.Read(id[:]) // it never fails
	return s.system.Own.Replace(machineIDFile, 0o444, fmt.Sprintf("%x\n", id))
}

// makeRoomForIdentity puts the files that prepare writes on the writable disk, so that a clone has only
// to overwrite them. Creating them took half of its start. What fails here, prepare tries again and reports.
func (s *service) makeRoomForIdentity() {
	s.preparing.Lock()
	defer s.preparing.Unlock()
	own := s.system.Own
	hostname, _ := os.Hostname()
	_ = own.Replace(hostnameFile, 0o644, hostname+"\n")
	if own.files[machineIDFile] == nil { // or the template's processes are running with it
		_ = own.Replace(machineIDFile, 0o444, "uninitialized\n") // as machine-id(5) has it
	}
	if s.trustExported { // for the template's commands, so the other files are there
		return
	}
	_ = own.Add(trustEnvFile)
	_ = own.Replace(sudoersFile, 0o440, "")
	if _, err := os.Lstat(CAFile); err != nil {
		s.caFileIsSpare = own.Replace(CAFile, 0o644, "") == nil
	}
	if bundle, public := s.findBundle(); public && !s.lendsCAs {
		_ = own.Add(bundle)
	}
	s.trustInChromium(nil)
}
