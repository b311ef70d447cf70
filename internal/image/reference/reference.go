// Package reference reads the names of container images.
package reference

import (
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

func Parse(reference string) (name.Reference, error) {
	// Neither error repeats the text, which may be a URL with a password.
	if strings.Contains(reference, "://") {
		return nil, fault.New(fault.Invalid, "name an image without a scheme, as in registry.example.com/team/app:1.2")
	}
	parsed, err := name.ParseReference(reference)
	if err != nil {
		return nil, fault.New(fault.Invalid, "an image's name is [REGISTRY/]NAME[:TAG][@sha256:DIGEST], with NAME in lower case, as in python:3.13-slim")
	}
	return parsed, nil
}

// Registry returns the host that an image is pulled from, with its port if the reference has one.
func Registry(reference string) (host string, err error) {
	parsed, err := Parse(reference)
	if err != nil {
		return "", err
	}
	return parsed.Context().RegistryStr(), nil
}
