package spec

import "cmp"

// Shape is what a create may choose of a sandbox. A zero field leaves the choice to the pool.
type Shape struct {
	Template  string
	VCPUs     int
	MemoryMiB int
	DiskMiB   int
}

// Or fills in the zero fields of s.
func (s Shape) Or(other Shape) Shape {
	return Shape{
		Template:  cmp.Or(s.Template, other.Template),
		VCPUs:     cmp.Or(s.VCPUs, other.VCPUs),
		MemoryMiB: cmp.Or(s.MemoryMiB, other.MemoryMiB),
		DiskMiB:   cmp.Or(s.DiskMiB, other.DiskMiB),
	}
}
