package v1

import (
	"net/http"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/checks"
)

func (s *server) RunChecks(w http.ResponseWriter, r *http.Request) {
	checks := convert(s.plane.Checker.Run(r.Context(), caller(r)), func(c checks.Check) model.Check {
		return model.Check{Name: c.Name, Detail: c.Detail, Code: string(c.Code)}
	})
	writeJSON(w, http.StatusOK, checks)
}
