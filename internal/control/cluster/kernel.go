package cluster

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const hostKernelAttribute = "driver.yurt.host_kernel"

// kernelNumbers matches a release up to its first word: 6.1.0-18 in 6.1.0-18-amd64.
var kernelNumbers = regexp.MustCompile(`^\d+([.-]\d+)*`)

func kernelVersion(release string) (numbers []int) {
	for part := range strings.FieldsFuncSeq(kernelNumbers.FindString(release), func(r rune) bool { return r == '.' || r == '-' }) {
		number, _ := strconv.Atoi(part)
		numbers = append(numbers, number)
	}
	return numbers
}

// PreferredNodes returns, in order, the open nodes within the result of CapableNodes that are known to have
// that kernel or a newer one. It gives nil if there is nothing to choose, because all of them qualify or none does.
func PreferredNodes(hosts map[string]Host, capable []string, kernel string) (preferred []string) {
	least, others := kernelVersion(kernel), false
	for id, h := range hosts {
		switch {
		case !h.Open() || (capable != nil && !slices.Contains(capable, id)):
		case slices.Compare(kernelVersion(h.Kernel), least) >= 0:
			preferred = append(preferred, id)
		default:
			others = true
		}
	}
	if !others {
		return nil
	}
	slices.Sort(preferred)
	return preferred
}
