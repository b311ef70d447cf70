//go:build !linux

package dev

import (
	"context"
	"errors"
)

var errNeedsLinux = errors.New("yurt dev needs Linux, since sandboxes are Linux microVMs. " +
	"Run it on a Linux machine or in a Linux VM, and set YURT_ADDR and YURT_TOKEN here to what `yurt env` prints there")

func Run(context.Context, Options) (int, error) { return 0, errNeedsLinux }

func Find(string) (map[string]string, error) { return nil, errNeedsLinux }

func Prerequisites(context.Context) []Prerequisite {
	return []Prerequisite{{Name: "system", Err: errNeedsLinux}}
}
