package jobs

import _ "embed"

// API is the service job of yurt's API.
//
//go:embed api.nomad.hcl
var API string

// Node is the system job that gives each node its identity.
//
//go:embed node.nomad.hcl
var Node string

// KeeperPolicy is what the API may do in the namespace of yurt's own jobs, which it calls "default".
//
//go:embed policies/keeper.hcl
var KeeperPolicy string

// SandboxPolicy is what a sandbox's workload identity may do, for the tenant in the namespace "default".
//
//go:embed policies/sandbox.hcl
var SandboxPolicy string

// SandboxSharedPolicy is what that identity may do in the namespace of yurt's own jobs, which it calls "default".
//
//go:embed policies/sandbox-shared.hcl
var SandboxSharedPolicy string

// OperatorPolicy is what operators' verbs need outside the tenants, with yurt's own jobs in the namespace "default".
//
//go:embed policies/operator.hcl
var OperatorPolicy string

// TenantOperatorPolicy is what they need for the tenant in the namespace "default".
//
//go:embed policies/tenant-operator.hcl
var TenantOperatorPolicy string
