package nodeapi

import "github.com/yurt-sandbox/yurt/internal/guest"

// Import asks a node to store an OCI image as a build with no steps. An image that the tenant has stored is not fetched again.
type Import struct {
	// ID is a running sandbox. The registry is reached under its egress policy, and the store written with its identity.
	ID string `json:"id"`
	// Reference names an image in a registry. Without it the image is the archive that comes with the call.
	Reference string `json:"reference,omitempty"`
	// Secret names the secret in Vault to log in with. It must be bound to the registry's host.
	Secret string `json:"secret,omitempty"`
}

// Publish asks a node to store the files of a running sandbox as a build.
type Publish struct {
	ID string `json:"id"`
	// Build is the id to store it under, from snapshot.NewBuildID.
	Build    string         `json:"build"`
	Settings guest.Settings `json:"settings"`
	// Shared stores it for every tenant, under no tenant's key.
	Shared bool `json:"shared,omitempty"`
}

// Built describes a build in the store. Its id serves as a task's template.
type Built struct {
	Build    string         `json:"build"`
	Settings guest.Settings `json:"settings"`
	// Digest is that of an imported image's manifest.
	Digest string `json:"digest,omitempty"`
	// Manifest is the digest of a published build's manifest.
	Manifest string `json:"manifest,omitempty"`
	// Stored is the bytes that it added to the store.
	Stored int64 `json:"stored,omitempty"`
}
