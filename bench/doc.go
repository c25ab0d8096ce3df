// Package bench measures package retry beside its peers. It is a module of its own, so that users
// never download them. This command, from the repository's root, measures everything and rewrites
// the tables and charts in the docs:
//
//	go test -C bench -run Figures -update -timeout 30m
//
// The benchmarks also run by themselves, with go test -C bench -bench .
package bench
