package pool

import (
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/spec"
)

func TestAPoolMustAcceptTheBuildsMeta(t *testing.T) {
	p := &Pool{Warm: 2, Job: &nomad.Job{ParameterizedJob: &nomad.ParameterizedJobConfig{}}}
	if _, err := p.OfBuild("new").Serve(spec.Shape{}); err == nil || !strings.Contains(err.Error(), `meta_optional = ["yurt_build"]`) {
		t.Errorf("got %v", err)
	}
}
