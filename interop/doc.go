// Package interop tests package retry against software that others wrote, all on loopback. It is a
// module of its own, so that users never download that software.
//
// The tests start nginx and redis-server, and fail if either is not on PATH.
package interop
