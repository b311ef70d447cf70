//go:build cgo && linux

package main

// `go install` turns cgo on wherever there is a C compiler, and would link the agent with the host's
// C library, which no guest has. This file links it statically instead.
//
// A static glibc looks up users and hosts by loading libraries at run time, from the guest's own
// disk. So the functions that Go's os/user and net would call are defined here, and read only
// /etc/passwd and /etc/group, as Go does without cgo. The agent resolves no host names.

/*
#cgo LDFLAGS: -static
#define _GNU_SOURCE
#include <errno.h>
#include <grp.h>
#include <netdb.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>

#ifdef __GLIBC__

#define FIND(path, next, match)                                       \
	*found = NULL;                                                    \
	FILE *file = fopen(path, "re");                                   \
	if (!file) return errno;                                          \
	int err;                                                          \
	while (!(err = next(file, entry, buffer, size, found)) && !(match)) {} \
	fclose(file);                                                     \
	if (err) *found = NULL;                                           \
	return err == ENOENT ? 0 : err;

int getpwnam_r(const char *name, struct passwd *entry, char *buffer, size_t size, struct passwd **found) {
	FIND("/etc/passwd", fgetpwent_r, !strcmp(entry->pw_name, name))
}

int getpwuid_r(uid_t id, struct passwd *entry, char *buffer, size_t size, struct passwd **found) {
	FIND("/etc/passwd", fgetpwent_r, entry->pw_uid == id)
}

int getgrnam_r(const char *name, struct group *entry, char *buffer, size_t size, struct group **found) {
	FIND("/etc/group", fgetgrent_r, !strcmp(entry->gr_name, name))
}

int getgrgid_r(gid_t id, struct group *entry, char *buffer, size_t size, struct group **found) {
	FIND("/etc/group", fgetgrent_r, entry->gr_gid == id)
}

int getgrouplist(const char *user, gid_t primary, gid_t *groups, int *room) {
	int count = 0;
	if (count++ < *room) groups[0] = primary;
	FILE *file = fopen("/etc/group", "re");
	if (file) {
		char buffer[1 << 16];
		struct group entry, *found;
		while (!fgetgrent_r(file, &entry, buffer, sizeof buffer, &found)) {
			char **member = entry.gr_mem;
			while (*member && strcmp(*member, user)) member++;
			if (*member && entry.gr_gid != primary && count++ < *room) groups[count - 1] = entry.gr_gid;
		}
		fclose(file);
	}
	int fits = count <= *room;
	*room = count;
	return fits ? count : -1;
}

int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
	return EAI_NONAME;
}

void freeaddrinfo(struct addrinfo *found) {}

#endif
*/
import "C"
