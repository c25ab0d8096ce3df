// Package e2e has the long tests, which drive whole Transports through their exported API: chaos on
// real sockets, storms in virtual time, and replicas that are processes.
package e2e
