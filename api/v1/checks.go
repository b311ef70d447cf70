package v1

import (
	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/checks"
)

type checkAPI struct{ checker *checks.Checker }

func (a checkAPI) run(c call) error {
	checks := rest.Map(a.checker.Run(c.Context(), c.caller), func(check checks.Check) model.Check {
		return model.Check{Name: check.Name, Detail: check.Detail, Code: string(check.Code)}
	})
	return c.reply(checks, nil)
}
