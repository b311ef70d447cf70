package build

import (
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/recipe"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/vault"
)

// Build is one version of a template, or an attempt at one.
type Build struct {
	snapshot.Record
	Shared bool
	// Report is zero in lists, and for a shared build that is not the caller's own.
	Report
}

// Report is the part of a build's story that is stored sealed.
type Report struct {
	Recipe *recipe.Recipe `json:"recipe,omitempty"`
	// Settings are those of a ready build.
	Settings guest.Settings `json:"settings,omitzero"`
	// Image is the digest of the image that it began with.
	Image string `json:"image,omitempty"`
	// Failure is set if the status is snapshot.Failed.
	Failure *Failure `json:"failure,omitempty"`
}

// Phase is a part of a build.
type Phase string

// The phases, in order. The last one stores the build, and runs its start command and its readiness check.
const (
	PhaseBase     Phase = "base"
	PhaseStep     Phase = "step"
	PhaseFinalize Phase = "finalize"
)

// Failure says where and why a build failed.
type Failure struct {
	// Phase is empty if that is unknown.
	Phase Phase `json:"phase,omitempty"`
	// Step is its number, from 1.
	Step int        `json:"step,omitempty"`
	Code fault.Code `json:"code"`
	// Message names the step too.
	Message string `json:"message"`
	// Output is the last lines that the step printed.
	Output []string `json:"output,omitempty"`
}

// Request asks for a build's id.
type Request struct {
	// Template is NAME[:TAG]. With no tag there or in Tags, the build gets "latest".
	Template string
	Tags     []string
	// Shared makes it every tenant's. Only the operator's tenant may.
	Shared bool
	// Size serves where the recipe gives none.
	Size recipe.Size
}

// RegistryLogin is a password that came with a request. It goes to Vault for the pull, and nowhere else.
type RegistryLogin struct {
	User     string
	Password vault.Value
}
