package build

import (
	"crypto/sha256"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/recipe"
)

func TestATicketIsGoodForOneFinishedUpload(t *testing.T) {
	s, _ := storeOnly(t)
	ctx := t.Context()
	caller := withKey(t, s, ada)
	ticket := func(name recipe.Upload) string {
		text, err := s.UploadTicket(ctx, caller, name)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	send := func(what, ticket string, content io.Reader, want fault.Code) {
		t.Helper()
		if err := s.PutUploadByTicket(ctx, ticket, content); fault.CodeOf(err) != want {
			t.Errorf("%s gives %v, want %q", what, err, want)
		}
	}
	const name recipe.Upload = "key:0123abcd"
	wantStored := func(want string) {
		t.Helper()
		safe, _ := s.Safes.Own(ctx, ada)
		upload, _, _ := safe.FindUpload(ctx, string(name))
		if got, err := io.ReadAll(safe.OpenUpload(ctx, upload)); string(got) != want {
			t.Errorf("the upload has %q, %v; want %q", got, err, want)
		}
	}

	first, second := ticket(name), ticket(name)
	send("a try that breaks off", first, io.MultiReader(strings.NewReader("ha"), iotest.ErrReader(io.ErrUnexpectedEOF)), fault.Invalid)

	// This one begins before the retry, and ends after it.
	body, writer := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer body.Close()
		send("an upload that was overtaken", first, body, fault.Unauthenticated)
	}()
	_, _ = io.WriteString(writer, "slow")
	send("the retry", first, strings.NewReader("whole"), "")
	writer.Close()
	<-done
	send("another upload", first, strings.NewReader("other"), fault.Unauthenticated)
	wantStored("whole")
	send("another ticket", second, strings.NewReader("new"), "")
	wantStored("new")

	hashed := ticket(recipe.Upload(fmt.Sprintf("sha256:%x", sha256.Sum256([]byte("right")))))
	send("a try that fails after its last byte", hashed, strings.NewReader("wrong"), fault.Invalid)
	send("its retry", hashed, strings.NewReader("right"), "")
}
