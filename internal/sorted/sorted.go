// Package sorted walks maps in the order of their keys. yurt does so wherever the order decides which call is
// made first or which item is chosen, so that a simulation with the same seed takes the same course.
package sorted

import (
	"cmp"
	"iter"
	"maps"
	"slices"
)

// Map yields the entries of m by ascending key. The loop may delete entries, as in a range over m.
func Map[K cmp.Ordered, V any](m map[K]V) iter.Seq2[K, V] { return MapFunc(m, cmp.Compare[K]) }

// MapFunc is Map for keys that compare orders.
func MapFunc[K comparable, V any](m map[K]V, compare func(a, b K) int) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for _, key := range slices.SortedFunc(maps.Keys(m), compare) {
			if value, present := m[key]; present && !yield(key, value) {
				return
			}
		}
	}
}

// Values returns the values of m by ascending key.
func Values[K cmp.Ordered, V any](m map[K]V) []V {
	values := make([]V, 0, len(m))
	for _, value := range Map(m) {
		values = append(values, value)
	}
	return values
}
