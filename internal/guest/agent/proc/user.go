package proc

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

type User struct {
	Name, Home string
	UID, GID   int
	// WorkDir is the template's, which all users share. It may be empty.
	WorkDir string
	account *user.User // nil for a user who has no group but GID
}

// SetDefaults replaces Config.User, and gives the commands that name no directory one in place of their user's home.
func (r *Runner) SetDefaults(user, workDir string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.user, r.workDir = user, workDir
}

// LookupUser finds "user" or "user:group", each by name or number, and the default user for "". As in
// a container, a number needs no account. It reads /etc/passwd each time, since commands add users.
func (r *Runner) LookupUser(name string) (User, error) {
	r.mu.Lock()
	name, workDir := cmp.Or(name, r.user), r.workDir
	r.mu.Unlock()
	name, group, _ := strings.Cut(name, ":")
	found, err := findUser(name)
	if err == nil && group != "" {
		found.account = nil
		found.GID, err = findGroup(group)
	}
	found.WorkDir = workDir
	return found, err
}

func findUser(name string) (User, error) {
	account, err := user.Lookup(name)
	if err != nil {
		account, err = user.LookupId(name)
	}
	if err != nil {
		if uid, ok := bareID(name); ok {
			return User{Name: name, Home: "/", UID: uid}, nil
		}
		return User{}, fmt.Errorf("%w %q: the sandbox's /etc/passwd does not have it", ErrUnknownUser, name)
	}
	uid, uidErr := strconv.Atoi(account.Uid)
	gid, gidErr := strconv.Atoi(account.Gid)
	if err := cmp.Or(uidErr, gidErr); err != nil {
		return User{}, fmt.Errorf("%w %q: %w", ErrUnknownUser, name, err)
	}
	return User{Name: account.Username, Home: cmp.Or(account.HomeDir, "/"), UID: uid, GID: gid, account: account}, nil
}

func findGroup(name string) (gid int, err error) {
	if group, err := user.LookupGroup(name); err == nil {
		name = group.Gid
	}
	gid, ok := bareID(name)
	if !ok {
		return 0, fmt.Errorf("%w: the sandbox's /etc/group does not have the group %q", ErrUnknownUser, name)
	}
	return gid, nil
}

// bareID reads the names that need no account. The largest number means "no change" to the kernel.
func bareID(name string) (id int, ok bool) {
	if name == "root" {
		return 0, true
	}
	number, err := strconv.ParseUint(name, 10, 32)
	return int(number), err == nil && number != math.MaxUint32
}

// Path makes a path absolute. As in E2B, an empty one is the working directory, and "~" and relative paths start at the user's home.
func (u User) Path(path string) string {
	if path = cmp.Or(path, u.WorkDir); filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	if path == "~" || strings.HasPrefix(path, "~/") {
		path = path[1:]
	}
	return filepath.Join(u.Home, path)
}

func (u User) credential() *syscall.Credential {
	credential := &syscall.Credential{Uid: uint32(u.UID), Gid: uint32(u.GID), NoSetGroups: os.Geteuid() != 0}
	if u.account == nil {
		return credential
	}
	groups, _ := u.account.GroupIds() // a broken /etc/group must not stop the command that mends it
	for _, group := range groups {
		if gid, err := strconv.ParseUint(group, 10, 32); err == nil {
			credential.Groups = append(credential.Groups, uint32(gid))
		}
	}
	return credential
}
