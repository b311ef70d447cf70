package e2b

import (
	_ "embed"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/recipe"
)

var (
	//go:embed provision.sh
	provisionScript string
	//go:embed configure.sh
	configureScript string
)

// beforeSteps and afterSteps go round those of a build from an image, and add to the image what E2B's builder does.
// The scripts are optional, since an image need have no shell, and a pool's policy need allow no package mirror.
var (
	beforeSteps = []recipe.Step{
		{User: &recipe.User{Name: "user", Create: true}, Text: "USER user (the default of E2B's templates)"},
		{Run: &recipe.Run{Shell: provisionScript, User: "0", Optional: true}, Text: "Install sudo and the other tools of E2B's templates"},
	}
	afterSteps = []recipe.Step{
		{Run: &recipe.Run{Shell: configureScript, User: "0", Optional: true}, Text: "Give user its home, /code and /usr/local, as in E2B's templates"},
	}
)

// countAmong counts the steps that are one of those added. A recipe of an earlier release has fewer.
func countAmong(steps, added []recipe.Step) (n int) {
	for _, step := range steps {
		if slices.ContainsFunc(added, func(a recipe.Step) bool { return a.Text == step.Text }) {
			n++
		}
	}
	return n
}
