package build

import (
	"archive/tar"
	"cmp"
	"context"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

const (
	firstUID         = 1000
	maxAccountsBytes = 1 << 20
)

var accountName = regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_-]{0,31}$`)

// accounts is /etc/passwd or /etc/group. Both have the name first and the number third.
type accounts string

// number returns that of a name, or "".
func (a accounts) number(name string) string {
	for line := range strings.Lines(string(a)) {
		if fields := strings.Split(line, ":"); len(fields) > 2 && fields[0] == name {
			return fields[2]
		}
	}
	return ""
}

func (a accounts) numbers() (numbers []string) {
	for line := range strings.Lines(string(a)) {
		if fields := strings.Split(line, ":"); len(fields) > 2 {
			numbers = append(numbers, fields[2])
		}
	}
	return numbers
}

func (a accounts) plus(line string) io.Reader {
	return strings.NewReader(strings.TrimLeft(strings.TrimRight(string(a), "\n")+"\n", "\n") + line + "\n")
}

func (w *stepRunner) readAccounts(ctx context.Context, file, otherwise string) (accounts, error) {
	content, _, err := w.guest.Read(ctx, superuser, file)
	if fault.CodeOf(err) == fault.NotFound {
		return accounts(otherwise), nil
	} else if err != nil {
		return "", err
	}
	defer content.Close()
	text, err := io.ReadAll(io.LimitReader(content, maxAccountsBytes+1))
	if len(text) > maxAccountsBytes {
		err = fault.Invalidf("%s has over %d bytes", file, maxAccountsBytes)
	}
	return accounts(text), err
}

// addUser edits the files itself, since images differ in their tools for this, and some have none.
func (w *stepRunner) addUser(ctx context.Context, user string) (added bool, _ error) {
	name, _, _ := strings.Cut(user, ":")
	if _, err := strconv.Atoi(name); err == nil || name == "root" {
		return false, nil
	}
	users, err := w.readAccounts(ctx, "/etc/passwd", "root:x:0:0:root:/root:/bin/sh")
	if err != nil || users.number(name) != "" {
		return false, err
	}
	if !accountName.MatchString(name) {
		return false, fault.Invalidf("%.64q cannot name a user; use up to 32 letters, digits, _ and -", name)
	}
	groups, err := w.readAccounts(ctx, "/etc/group", "root:x:0:")
	if err != nil {
		return false, err
	}
	taken, uid := slices.Concat(users.numbers(), groups.numbers()), firstUID
	for slices.Contains(taken, strconv.Itoa(uid)) {
		uid++
	}
	if groups.number(name) == "" {
		if err := w.guest.Write(ctx, superuser, "/etc/group", groups.plus(fmt.Sprintf("%s:x:%d:", name, uid))); err != nil {
			return false, err
		}
	}
	shell := "/bin/bash"
	if _, err := w.guest.Stat(ctx, superuser, shell); err != nil {
		shell = "/bin/sh"
	}
	// "*" is no password, and sends nobody to /etc/shadow.
	account := fmt.Sprintf("%s:*:%d:%s::/home/%[1]s:%[4]s", name, uid, cmp.Or(groups.number(name), strconv.Itoa(uid)), shell)
	if err := w.guest.Write(ctx, superuser, "/etc/passwd", users.plus(account)); err != nil {
		return false, err
	}
	return true, cmp.Or(w.makeDir(ctx, superuser, "/home"), w.makeDir(ctx, name, "/home/"+name), w.allowSudo(ctx, name))
}

// makeDir makes a directory for a user, by unpacking an empty archive there.
func (w *stepRunner) makeDir(ctx context.Context, user, dir string) error {
	return w.writeMembers(ctx, user, dir)
}

// allowSudo sends the rule in an archive, since a plain write cannot give the file the mode that sudo demands.
func (w *stepRunner) allowSudo(ctx context.Context, name string) error {
	return w.writeMembers(ctx, superuser, "/etc/sudoers.d", member{tar.Header{Name: name, Mode: 0o440}, name + " ALL=(ALL:ALL) NOPASSWD: ALL\n"})
}
