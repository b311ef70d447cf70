package guest

import (
	"cmp"
	"maps"
	"slices"
)

// FileState is what a comparison sees of a file. The guest chooses all of it.
type FileState struct {
	// Type is "file", "directory", "symlink" or "other".
	Type string `json:"type"`
	Mode uint32 `json:"mode"`
	UID  uint32 `json:"uid"`
	GID  uint32 `json:"gid"`
	Size int64  `json:"size,omitempty"`
	// Digest covers a file's content, or a link's target.
	Digest string `json:"digest,omitempty"`
}

// FileEntry is a path that may differ from the template's. A zero state means that there is no such file.
type FileEntry struct {
	// Path is in bytes, since a name need not be UTF-8.
	Path     []byte    `json:"path"`
	Now      FileState `json:"now,omitzero"`
	Template FileState `json:"template,omitzero"`
}

// FileChange is a path that differs between two inventories.
type FileChange struct {
	Path          string
	Before, After FileState
}

// Compare lists the differences between two inventories of one template, by path.
func Compare(before, after []FileEntry) []FileChange {
	changes := map[string]FileChange{}
	for _, e := range before {
		changes[string(e.Path)] = FileChange{Path: string(e.Path), Before: e.Now, After: e.Template}
	}
	for _, e := range after {
		change, seen := changes[string(e.Path)]
		if !seen {
			change = FileChange{Path: string(e.Path), Before: e.Template}
		}
		change.After = e.Now
		changes[change.Path] = change
	}
	maps.DeleteFunc(changes, func(_ string, c FileChange) bool { return c.Before == c.After })
	return slices.SortedFunc(maps.Values(changes), func(a, b FileChange) int { return cmp.Compare(a.Path, b.Path) })
}
