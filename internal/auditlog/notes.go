package auditlog

import "context"

// NoteTarget names what a request is about, where its route does not.
func NoteTarget(ctx context.Context, target string) {
	Note(ctx, func(e *Entry) {
		if e.Target == "" {
			e.Target = target
		}
	})
}

// NoteCreated names something that a request has made.
func NoteCreated(ctx context.Context, id string) {
	Note(ctx, func(e *Entry) { e.Created = append(e.Created, id) })
}
