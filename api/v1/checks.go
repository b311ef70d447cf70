package v1

import (
	"net/http"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/api/service"
)

func (s *server) RunChecks(w http.ResponseWriter, r *http.Request) {
	checks := convert(s.svc.Checks(r.Context(), caller(r)), func(c service.Check) model.Check {
		return model.Check{Name: c.Name, Detail: c.Detail, Code: string(c.Code)}
	})
	writeJSON(w, http.StatusOK, checks)
}
