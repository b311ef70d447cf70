package control

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
)

const (
	// caFile is where update-ca-certificates looks, so that the CA survives a rebuilt bundle.
	caFile = "/usr/local/share/ca-certificates/yurt.crt"
	// certsDir is where that program links to it.
	certsDir = "/etc/ssl/certs"
	// trustEnvFile gives trustEnv to commands under sudo, which clears the environment.
	trustEnvFile = "/etc/environment"
	sudoersFile  = "/etc/sudoers.d/yurt"
)

// bundleFiles are where distributions keep what curl, git and apt trust: Debian and Alpine, Fedora, SUSE, others.
var bundleFiles = []string{certsDir + "/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// findBundle reports whether the image has public CAs, beside the one that the agent added.
func (s *service) findBundle() (file string, public bool) {
	for _, file := range bundleFiles {
		if info, err := os.Stat(file); err == nil && info.Size() > int64(len(s.trusted)) {
			return file, true
		}
	}
	return bundleFiles[0], false
}

// trustEnv reaches the programs that bring their own list of CAs. It lacks what the sandbox's environment has.
func (s *service) trustEnv() map[string]string {
	env := map[string]string{"NODE_EXTRA_CA_CERTS": caFile}
	// These replace a program's list, so they would cost it the public CAs in an image that has none.
	if bundle, public := s.findBundle(); public {
		env["SSL_CERT_FILE"] = bundle      // httpx, uv, Ruby, any other build of OpenSSL
		env["REQUESTS_CA_BUNDLE"] = bundle // requests, pip, botocore
		env["CURL_CA_BUNDLE"] = bundle
	}
	for name := range s.runner.Env() {
		delete(env, name)
	}
	return env
}

// expectCA returns trustEnv for a command that starts before the guest has a CA.
func (s *service) expectCA() (map[string]string, error) {
	s.preparing.Lock()
	defer s.preparing.Unlock()
	return s.trustEnv(), s.system.Own.Replace(caFile, 0o644, string(s.trusted))
}

// certificates returns the PEM text in one form, and refuses all but certificates.
func certificates(text []byte) ([]byte, error) {
	var clean []byte
	for len(bytes.TrimSpace(text)) > 0 {
		var block *pem.Block
		if block, text = pem.Decode(text); block == nil || block.Type != "CERTIFICATE" {
			return nil, fmt.Errorf("%w: the CA must be PEM certificates and nothing else", errInvalid)
		}
		clean = append(clean, pem.EncodeToMemory(block)...)
	}
	return clean, nil
}

// trust makes ca trusted in place of the one before. It edits the bundle
// itself, because update-ca-certificates starts hundreds of programs.
func (s *service) trust(ca []byte) error {
	spare := s.caFileIsSpare
	if s.caFileIsSpare = false; spare && len(ca) == 0 {
		return os.Remove(caFile) // update-ca-certificates would warn of it
	}
	if bytes.Equal(s.trusted, ca) {
		return nil
	}
	if err := s.exportTrust(); err != nil {
		return err
	}
	bundle, _ := s.findBundle()
	err := errors.Join(s.system.Own.Add(bundle, string(ca)), s.system.Own.Replace(caFile, 0o644, string(ca)))
	if err == nil {
		s.trusted = ca
	}
	return err
}

// exportTrust sets the variables with the first CA.
func (s *service) exportTrust() error {
	if s.trustExported {
		return nil
	}
	env := s.trustEnv()
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		lines = append(lines, name+"="+env[name]+"\n")
	}
	err := errors.Join(
		s.system.Own.Add(trustEnvFile, lines...),
		s.system.Own.Replace(sudoersFile, 0o440, "Defaults env_file="+trustEnvFile+"\n"),
	)
	if err != nil {
		return err
	}
	s.trustExported = true
	return s.runner.AddEnv(env)
}

// linksToCA tells the links that update-ca-certificates makes for the CA: one by its name, and one to that by its hash.
func linksToCA(root, name string) bool {
	if path.Dir(name) != certsDir {
		return false
	}
	target, _ := os.Readlink(root + name)
	if !path.IsAbs(target) {
		target, _ = os.Readlink(root + certsDir + "/" + target)
	}
	return target == caFile
}
