// Package jobs holds the HCL that operators run or copy, so that yurt dev runs the very same text.
package jobs

import _ "embed"

// Pool is the job of a warm pool. Its HCL variables are name, template, size, vcpus, cpu, memory,
// disk and allow.
//
//go:embed pool.nomad.hcl
var Pool string

// APIPolicy is the Nomad ACL policy of yurt's API, for the tenant in the namespace "default".
//
//go:embed policies/api.hcl
var APIPolicy string
