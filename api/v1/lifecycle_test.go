package v1

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

func TestALifecycleChangesOnlyWhatItNames(t *testing.T) {
	var request model.LifecycleRequest
	if err := decodeJSON([]byte(`{"snapshot_every_seconds": 0, "wake_on_request": true}`), &request); err != nil {
		t.Fatal(err)
	}
	change, err := lifecycleRequest(request)
	pool := spec.Lifecycle{SnapshotEvery: time.Minute, PauseAtTimeout: true, PauseAfterIdle: time.Hour}
	if got := lifecycleOf(pool.With(change)); err != nil || got != (model.Lifecycle{PauseAtTimeout: true, PauseAfterIdleSeconds: 3600, WakeOnRequest: true}) {
		t.Errorf("the lifecycle became %+v, %v", got, err)
	}
	if _, err := lifecycleRequest(model.LifecycleRequest{PauseAfterIdleSeconds: new(1 << 55)}); err == nil {
		t.Error("a number of seconds that overflows to zero was taken")
	}
}

func TestEachLifecycleSettingReachesSpecAndComesBack(t *testing.T) {
	var given model.LifecycleRequest
	for field, value := range reflect.ValueOf(&given).Elem().Fields() {
		value.Set(reflect.New(field.Type.Elem()))
		switch setting := value.Interface().(type) {
		case *bool:
			*setting = true
		case *int:
			*setting = 10 + field.Index[0]
		case *string:
			*setting = field.Name
		default:
			t.Fatalf("this test has no value for %s", field.Name)
		}
	}
	request, err := lifecycleRequest(given)
	sent, _ := json.Marshal(given)
	shown, _ := json.Marshal(lifecycleOf(spec.Lifecycle{}.With(request)))
	if err != nil || string(shown) != string(sent) {
		t.Errorf("%s came back as %s, %v", sent, shown, err)
	}
	_, err = lifecycleRequest(model.LifecycleRequest{PauseAfterIdleSeconds: new(-1)})
	if err == nil || !strings.HasPrefix(err.Error(), "pause_after_idle_seconds is -1") {
		t.Errorf("a negative time gave %v", err)
	}
}
