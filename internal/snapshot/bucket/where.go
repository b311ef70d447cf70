package bucket

// Dir returns the directory of a bucket that Open gave, or "" if it is not in one.
func Dir(b Bucket) string {
	d, _ := b.(dir)
	return string(d)
}
