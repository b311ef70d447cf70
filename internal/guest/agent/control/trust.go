package control

import (
	"bytes"
	"cmp"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

const (
	// CAFile is where update-ca-certificates looks, so that the CA survives a rebuilt bundle.
	CAFile = "/usr/local/share/ca-certificates/yurt.crt"
	// certsDir is where that program links to it.
	certsDir = "/etc/ssl/certs"
	// trustEnvFile gives trustEnv to commands under sudo, which clears the environment.
	trustEnvFile = "/etc/environment"
	sudoersFile  = "/etc/sudoers.d/yurt"
)

// BundleFiles are where distributions keep what curl, git and apt trust: Debian and Alpine, Fedora, SUSE, others.
var BundleFiles = []string{certsDir + "/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// findBundle reports whether the bundle has public CAs, beside the one that the agent added.
func (s *service) findBundle() (file string, public bool) {
	for _, file := range BundleFiles {
		if info, err := os.Stat(file); err == nil && info.Size() > int64(len(s.trusted)) {
			return file, true
		}
	}
	return BundleFiles[0], false
}

// publicCAs are Mozilla's, in PEM, less those with limits that a bundle cannot express.
func publicCAs() string {
	var text strings.Builder
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			_ = pem.Encode(&text, &pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})
		}
	}
	return text.String()
}

// addToBundle puts ca in the bundle, in place of the one before. An image that has no public CAs gets
// those too, since trustEnv makes the bundle replace the list that a program such as uv brings.
func (s *service) addToBundle(ca []byte) error {
	file, public := s.findBundle()
	if s.lendsCAs = s.lendsCAs || !public; s.lendsCAs {
		return s.system.Own.Add(file, string(ca), publicCAs())
	}
	return s.system.Own.Add(file, string(ca))
}

// adoptBundle takes what an earlier boot from this disk added to the bundle for this agent's own.
func (s *service) adoptBundle() error {
	earlier, _ := os.ReadFile(CAFile)
	if len(earlier) == 0 {
		return nil
	}
	file, _ := s.findBundle()
	content, _ := os.ReadFile(file)
	s.lendsCAs = len(content) == len(earlier) || bytes.Contains(content, []byte(publicCAs()))
	return s.addToBundle(earlier)
}

// trustEnv reaches the programs that bring their own list of CAs. It lacks what the sandbox's environment has.
func (s *service) trustEnv() map[string]string {
	file, _ := s.findBundle()
	env := map[string]string{
		"NODE_EXTRA_CA_CERTS": CAFile,
		"SSL_CERT_FILE":       file, // httpx, uv, Ruby, any other build of OpenSSL
		"REQUESTS_CA_BUNDLE":  file, // requests, pip, botocore
		"CURL_CA_BUNDLE":      file,
	}
	for name := range s.runner.Env() {
		delete(env, name)
	}
	return env
}

// expectCA returns trustEnv for a command that may start before the guest has a CA.
func (s *service) expectCA() (map[string]string, error) {
	s.preparing.Lock()
	defer s.preparing.Unlock()
	err := s.writeTrust(s.trusted)
	return s.trustEnv(), err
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
		return os.Remove(CAFile) // update-ca-certificates would warn of it
	}
	if bytes.Equal(s.trusted, ca) {
		return nil
	}
	if !s.trustExported {
		if err := cmp.Or(s.adoptBundle(), s.exportTrust()); err != nil {
			return err
		}
	}
	err := s.writeTrust(ca)
	if err == nil {
		s.trusted = ca
	}
	return err
}

// writeTrust puts ca in every store.
func (s *service) writeTrust(ca []byte) error {
	var ders [][]byte
	for block, rest := pem.Decode(ca); block != nil; block, rest = pem.Decode(rest) {
		ders = append(ders, block.Bytes)
	}
	err := errors.Join(s.addToBundle(ca), s.system.Own.Replace(CAFile, 0o644, string(ca)))
	s.trustInChromium(ders)
	s.java.Set(ders)
	s.java.Watch()
	return err
}

// exportTrust sets the variables with the first CA.
func (s *service) exportTrust() error {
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
	return target == CAFile
}
