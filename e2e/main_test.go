// Package e2e tests yurt as its users meet it: real Nomad, Vault and VMs, in a
// network namespace with no route out. Package stack is the harness.
package e2e

import (
	"os"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

func TestMain(m *testing.M) { os.Exit(stack.Main(m)) }
