package build

import "testing"

func TestAShellsMissingProgramIsToldFromOtherOutput(t *testing.T) {
	for line, want := range map[string]bool{
		"/bin/bash: line 1: ss: command not found":          true,
		"bash: ss: command not found":                       true,
		"/bin/sh: 1: ss: not found":                         true,
		"sh: ss: not found":                                 true,
		"/etc/profile.d/a.sh: line 3: x: command not found": false,
		"/bin/sh: 3: /etc/profile.d/a.sh: x: not found":     false,
		"error: page: not found":                            false,
	} {
		if match := missingProgram.FindStringSubmatch(line); (match != nil) != want || want && match[1] != "ss" {
			t.Errorf("%s: matched %q", line, match)
		}
	}
}
