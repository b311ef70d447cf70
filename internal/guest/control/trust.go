package control

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
)

const (
	// bundleFile is what curl, git and apt trust.
	bundleFile = "/etc/ssl/certs/ca-certificates.crt"
	// caFile is where update-ca-certificates looks, so that the CA survives a rebuilt bundle.
	caFile = "/usr/local/share/ca-certificates/yurt.crt"
	// trustEnvFile gives the variables below to commands under sudo, which clears the environment.
	trustEnvFile = "/etc/environment"
	sudoersFile  = "/etc/sudoers.d/yurt"
)

// trustEnv reaches the programs that bring their own list of CAs.
var trustEnv = []struct{ name, value string }{
	{"SSL_CERT_FILE", bundleFile},      // httpx, uv, Ruby, any other build of OpenSSL
	{"REQUESTS_CA_BUNDLE", bundleFile}, // requests, pip, botocore
	{"CURL_CA_BUNDLE", bundleFile},
	{"NODE_EXTRA_CA_CERTS", caFile},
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
	old, err := readIfPresent(caFile)
	if err != nil || bytes.Equal(old, ca) {
		return err
	}
	if len(old) == 0 {
		if err := s.exportTrust(); err != nil {
			return err
		}
	} else if err := removeFrom(bundleFile, old); err != nil {
		return err
	}
	if err := appendTo(bundleFile, ca); err != nil {
		return err
	}
	return os.WriteFile(caFile, ca, 0o644)
}

// exportTrust sets the variables that the sandbox's own environment has not.
func (s *service) exportTrust() error {
	current, added := s.runner.Env(), map[string]string{}
	var lines []byte
	for _, variable := range trustEnv {
		if _, ok := current[variable.name]; !ok {
			added[variable.name] = variable.value
			lines = fmt.Appendf(lines, "%s=%s\n", variable.name, variable.value)
		}
	}
	return errors.Join(
		s.runner.AddEnv(added),
		appendTo(trustEnvFile, lines),
		os.WriteFile(sudoersFile, []byte("Defaults env_file="+trustEnvFile+"\n"), 0o440),
	)
}

func appendTo(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

func removeFrom(path string, part []byte) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return os.WriteFile(path, bytes.ReplaceAll(data, part, nil), 0o644)
}
