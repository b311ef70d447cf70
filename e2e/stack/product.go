package stack

func prepareImages() error   { return nil }
func hideOtherStacks() error { return nil }
func sweep(string) error     { return nil }
