package bench

import "testing"

func BenchmarkTwice(b *testing.B) { workloads[3].run(b, ours) }
