package reference

import "testing"

func TestRegistry(t *testing.T) {
	for reference, want := range map[string]string{"python:3": "index.docker.io", "docker.io/a/b": "index.docker.io", "r.test:5000/app:1": "r.test:5000"} {
		if got, err := Registry(reference); got != want {
			t.Errorf("%s: got %s, %v", reference, got, err)
		}
	}
}
