//go:build !linux

package dev

import (
	"context"
	"errors"
)

var errNeedsLinux = errors.New("yurt dev needs Linux, since sandboxes are Linux microVMs. " +
	"Run it on a Linux machine or in a Linux VM, and set YURT_ADDR and YURT_TOKEN here to what `yurt env` prints there")

// Run explains that it needs Linux.
func Run(context.Context, Options) (int, error) { return 0, errNeedsLinux }

// Find explains that there is nothing to find.
func Find(string) (map[string]string, error) { return nil, errNeedsLinux }

// Prerequisites has only one to report.
func Prerequisites(context.Context) []Prerequisite {
	return []Prerequisite{{Name: "system", Err: errNeedsLinux}}
}
