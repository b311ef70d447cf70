package spec

import (
	"testing"
	"time"
)

func TestKeepingOnlyTheDiskNeedsAPauseThatNoRequestEnds(t *testing.T) {
	for life, valid := range map[Lifecycle]bool{
		{PauseDiskOnly: true}:                                            false,
		{PauseDiskOnly: true, PauseAtTimeout: true}:                      true,
		{PauseDiskOnly: true, PauseAfterIdle: time.Minute}:               true,
		{PauseDiskOnly: true, PauseAtTimeout: true, WakeOnRequest: true}: false,
	} {
		if err := life.Validate(); (err == nil) != valid {
			t.Errorf("%+v gives %v", life, err)
		}
	}
}
