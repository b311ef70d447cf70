package control

// What package containers needs to know of the guest's trust.
const CAFile = caFile

var BundleFiles = bundleFiles
