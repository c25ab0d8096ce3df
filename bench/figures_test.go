package bench

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry/internal/stormtest"
)

var update = flag.Bool("update", false, "measure everything, and rewrite the tables and charts in the docs")

func TestFigures(t *testing.T) {
	if !*update {
		t.Skip("it takes minutes and rewrites the docs, so it needs -update")
	}
	t.Run("cost", costFigures)
	t.Run("wire", wireFigures)
	t.Run("features", featureFigures)
	t.Run("memory", memoryFigures)
	t.Run("crowds", crowdFigures)
	t.Run("outbox", outboxFigures)
	t.Run("storms", stormFigures)
	t.Run("recoveries", recoveryFigures)
	t.Run("overloads", overloadFigures)
	t.Run("jitter", jitterFigures)
	t.Run("backoff", backoffFigures)
	t.Run("quotas", quotaFigures)
	t.Run("hosts", hostFigures)
	t.Run("fleets", fleetFigures)
	t.Run("deploy", deployFigures)
	t.Run("balance cost", balanceCostFigures)
	t.Run("host cost", hostCostFigures)
}

// A table is Markdown. Its first row is the heading.
type table [][]string

func (t *table) add(first string, rest ...string) { *t = append(*t, append([]string{first}, rest...)) }

func (t table) String() string {
	var lines []string
	for _, row := range t {
		lines = append(lines, "| "+strings.Join(row, " | ")+" |")
	}
	return strings.Join(slices.Insert(lines, 1, "|---"+strings.Repeat("|--:", len(t[0])-1)+"|"), "\n")
}

// publish puts text between the comments "<!-- name -->" and "<!-- end -->" in a page.
func publish(t *testing.T, page, name, text string) {
	t.Log("\n" + text)
	path := filepath.Join("..", page)
	old, err := os.ReadFile(path)
	require.NoError(t, err)
	region := regexp.MustCompile(`(?s)<!-- ` + name + ` -->.*?<!-- end -->`)
	require.True(t, region.Match(old), "%s has no place for %s", page, name)
	require.NoError(t, os.WriteFile(path, region.ReplaceAllLiteral(old, []byte("<!-- "+name+" -->\n"+text+"\n<!-- end -->")), 0o644))
}

func measure(t *testing.T, benchtime string, f func(*testing.B)) testing.BenchmarkResult {
	require.NoError(t, flag.Set("test.benchtime", benchtime))
	result := testing.Benchmark(f)
	require.Positive(t, result.N, "the benchmark failed")
	return result
}

// inTurns measures the libraries one after another, many times, and returns the median time of each
// in nanoseconds, and its last result.
func inTurns(t *testing.T, libraries []library, rounds int, benchtime string, run func(*testing.B, library)) (ns []float64, last []testing.BenchmarkResult) {
	times, last := make([][]float64, len(libraries)), make([]testing.BenchmarkResult, len(libraries))
	for range rounds {
		for i, l := range libraries {
			last[i] = measure(t, benchtime, func(b *testing.B) { run(b, l) })
			times[i] = append(times[i], float64(last[i].T)/float64(last[i].N))
		}
	}
	for _, each := range times {
		ns = append(ns, median(each))
	}
	return ns, last
}

func names(libraries []library) (all []string) {
	for _, l := range libraries {
		all = append(all, l.name)
	}
	return all
}

// versusBestPeer takes a figure for each of the retriers, where less is better.
func versusBestPeer(figures []float64) string {
	return fmt.Sprintf("%.2f", figures[0]/slices.Min(figures[1:]))
}

const ratioHeading = "ours ÷ best peer"

func costFigures(t *testing.T) {
	var costs, headline table
	costs.add("", slices.Concat([]string{bare.name}, names(retriers), []string{ratioHeading})...)
	headline.add("Added to a call", names(retriers)...)
	for i, w := range workloads {
		ns, results := inTurns(t, bareAndRetriers, 61, "30ms", w.run)
		var added []float64
		var cells, brief []string
		for i, r := range results[1:] {
			added = append(added, ns[i+1]-ns[0])
			brief = append(brief, fmt.Sprintf("%.0f ns, %d allocs", added[i], r.AllocsPerOp()))
			cells = append(cells, fmt.Sprintf("+%s, %d B", brief[i], r.AllocedBytesPerOp()))
		}
		require.Zero(t, results[0].AllocsPerOp(), "the base must cost no allocation")
		costs.add(w.name, slices.Concat([]string{fmt.Sprintf("%.0f ns", ns[0])}, cells, []string{versusBestPeer(added)})...)
		if i < 2 {
			headline.add(w.name, brief...)
		}
	}

	ns, results := inTurns(t, bareAndRetriers, 15, "5x", func(b *testing.B, l library) { upload(b, l, transferSize, false) })
	var cells []string
	for i, r := range results {
		cells = append(cells, fmt.Sprintf("%.0f ms, %d allocs, %d KiB", ns[i]/1e6, r.AllocsPerOp(), r.AllocedBytesPerOp()>>10))
	}
	costs.add("64 MiB file upload", append(cells, versusBestPeer(ns[1:]))...)
	publish(t, "docs/benchmarks.md", "cost", costs.String())
	publish(t, "README.md", "cost", headline.String())

	out, err := exec.Command("go", "test", "-run=^$", "-bench=Cost/healthy_GET$/^retry$", "-benchtime=1x").Output()
	require.NoError(t, err)
	_, cpu, _ := strings.Cut(regexp.MustCompile(`cpu: .*`).FindString(string(out)), " ")
	publish(t, "docs/benchmarks.md", "machine", fmt.Sprintf("Measured with %s on %s/%s, on %d cores of an %s.", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), cpu))
}

func memoryFigures(t *testing.T) {
	// The runtime keeps a record of every goroutine for reuse, which the first to run would pay for.
	memoryPerWaitingCall(t, ours, 200_000)
	var memory table
	memory.add("Calls waiting", append(names(retriers), ratioHeading)...)
	for _, n := range []int{10_000, 100_000} {
		var sizes []float64
		var cells []string
		for i, l := range retriers {
			sizes = append(sizes, memoryPerWaitingCall(t, l, n))
			cells = append(cells, fmt.Sprintf("%.1f KiB", sizes[i]/1024))
		}
		memory.add(fmt.Sprintf("%d,000", n/1000), append(cells, versusBestPeer(sizes))...)
	}
	publish(t, "docs/benchmarks.md", "waiting", memory.String())
}

func outboxFigures(t *testing.T) {
	single := measure(t, "60x", BenchmarkEnqueueBesideBbolt).Extra
	backlog, keys := measure(t, "20x", BenchmarkBacklog).Extra, measure(t, "20x", BenchmarkKeys).Extra
	publish(t, "docs/benchmarks.md", "outbox", table{
		{"Measure", "Result"},
		{"One commit on this disk", fmt.Sprintf("%.0f µs", single["µs/write"])},
		{"One Enqueue ÷ a bare bbolt Update of as many bytes", fmt.Sprintf("%.2f", single["ratio"])},
		{"Rate of 64 callers ÷ that of one", fmt.Sprintf("%.1f", measure(t, "20x", BenchmarkEnqueueBy64Callers).Extra["ratio"])},
		{"Time to enqueue and deliver, with 100,000 pending ÷ with 10,000", fmt.Sprintf("%.2f", backlog["ratio"])},
		{"The same, if each has a key of its own", fmt.Sprintf("%.2f", keys["ratio"])},
		{"The same, beside a dead letter of 8 MB ÷ with none", fmt.Sprintf("%.2f", measure(t, "20x", BenchmarkLargeNeighbour).Extra["ratio"])},
		{"Heap for each pending message; with a key of its own", fmt.Sprintf("%.0f B; %.0f B", backlog["B/message"], keys["B/message"])},
		{"Open, with 100,000 pending", fmt.Sprintf("%.2f s", backlog["s/open"])},
	}.String())
}

func outcome(r stormtest.Result) string {
	return fmt.Sprintf("%.1f%% at %.2f×", 100*r.Success, r.Load)
}

// shownStorms are those in which the libraries differ. The tests hold this one to the others too.
var shownStorms = []string{
	"dead", "dead, 1 call/s", "blip", "flaky", "overload", "fan-out", stormtest.Restart.Name, "60% fail, 1,000 calls/s",
}

func stormFigures(t *testing.T) {
	var standard, headline table
	var heading []string
	for _, s := range withOwnDefaults {
		heading = append(heading, s.name)
	}
	standard.add("Server", heading...)
	headline.add("Calls that succeed, at so many requests for each", heading...)
	for _, s := range slices.Concat(stormtest.Standard, stormtest.Varied) {
		if !slices.Contains(shownStorms, s.Name) {
			continue
		}
		var cells []string
		for _, l := range withOwnDefaults {
			cells = append(cells, outcome(s.Run(t, l.wrap)))
		}
		standard.add(s.Name, cells...)
		if title := map[string]string{"dead": "a dead server", stormtest.Restart.Name: s.Name, "flaky": "20% of requests fail"}[s.Name]; title != "" {
			headline.add(title, cells...)
		}
	}
	publish(t, "docs/benchmarks.md", "storms", standard.String())

	drawn := table{{"Client", "Worse", "Much worse", "Calls that succeed, and load"}}
	var cells []string
	for _, l := range append(slices.Clone(withOwnDefaults), withPacing) {
		s := stormtest.ScoreOutages(t, firstSeed, 280, l.wrap, retryableHTTP.wrap)
		cells = append(cells, outcome(stormtest.Result{Success: s.Success, Load: s.Load}))
		drawn.add(l.name, percent(s.Worse), percent(s.MuchWorse), cells[len(cells)-1])
	}
	publish(t, "docs/benchmarks.md", "outages", drawn.String())
	headline.add("280 outages, drawn at random", cells[:len(heading)]...)
	publish(t, "README.md", "storms", headline.String())
}

func jitterFigures(t *testing.T) {
	results := table{{"Strategy", "Writes", "Time"}}
	for _, s := range strategies {
		writes, ms := s.contend(100, 2000)
		results.add(s.name, fmt.Sprintf("%.0f", writes), fmt.Sprintf("%.1f s", ms/1000))
	}
	publish(t, "docs/benchmarks.md", "contention", results.String())
}
