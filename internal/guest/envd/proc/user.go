package proc

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// User is an account in the guest.
type User struct {
	Name, Home string
	UID, GID   int
	account    *user.User
}

// LookupUser finds a user by name or number, and the default one for "". It reads /etc/passwd each
// time, since commands add users.
func (r *Runner) LookupUser(name string) (User, error) {
	name = cmp.Or(name, r.user)
	account, err := user.Lookup(name)
	if err != nil {
		account, err = user.LookupId(name)
	}
	if err != nil {
		return User{}, fmt.Errorf("%w %q: the sandbox's /etc/passwd does not have it", ErrUnknownUser, name)
	}
	uid, uidErr := strconv.Atoi(account.Uid)
	gid, gidErr := strconv.Atoi(account.Gid)
	if err := cmp.Or(uidErr, gidErr); err != nil {
		return User{}, fmt.Errorf("%w %q: %w", ErrUnknownUser, name, err)
	}
	return User{Name: account.Username, Home: cmp.Or(account.HomeDir, "/"), UID: uid, GID: gid, account: account}, nil
}

// Path makes a path absolute: "~" and relative paths start at the user's home.
func (u User) Path(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	if path == "~" || strings.HasPrefix(path, "~/") {
		path = path[1:]
	}
	return filepath.Join(u.Home, path)
}

func (u User) credential() *syscall.Credential {
	credential := &syscall.Credential{Uid: uint32(u.UID), Gid: uint32(u.GID), NoSetGroups: os.Geteuid() != 0}
	groups, _ := u.account.GroupIds() // a broken /etc/group must not stop the command that mends it
	for _, group := range groups {
		if gid, err := strconv.ParseUint(group, 10, 32); err == nil {
			credential.Groups = append(credential.Groups, uint32(gid))
		}
	}
	return credential
}
