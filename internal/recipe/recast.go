package recipe

import "encoding/json"

// Recast copies between a Recipe and its public form, which has the same JSON but for the size, the pool, the policy and Force.
func Recast[To any](from any) (to To, _ error) {
	text, err := json.Marshal(from)
	if err == nil {
		err = json.Unmarshal(text, &to)
	}
	if err != nil {
		return to, invalid("the recipe is malformed: %.200s", err)
	}
	return to, nil
}
