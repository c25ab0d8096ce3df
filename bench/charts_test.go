package bench

import (
	"fmt"
	"image/color"
	"math"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
)

// The colours of Okabe and Ito, which readers with any colour vision can tell apart.
var palette = []color.RGBA{
	{0x00, 0x72, 0xB2, 0xFF}, {0xE6, 0x9F, 0x00, 0xFF}, {0x00, 0x9E, 0x73, 0xFF},
	{0xCC, 0x79, 0xA7, 0xFF}, {0xD5, 0x5E, 0x00, 0xFF}, {0x00, 0x00, 0x00, 0xFF},
}

type chart struct {
	*plot.Plot
	t     *testing.T
	lines int
}

func newChart(t *testing.T, title, x, y string) *chart {
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = title, x, y
	p.Legend.Top, p.Legend.Left, p.Legend.XOffs = true, true, 10
	grid := plotter.NewGrid()
	grid.Horizontal.Color, grid.Vertical.Color = color.Gray{Y: 230}, color.Gray{Y: 230}
	p.Add(grid)
	p.Title.Padding, p.Legend.Padding = 8, 2
	return &chart{Plot: p, t: t}
}

func (c *chart) line(name string, points plotter.XYs) {
	line, err := plotter.NewLine(points)
	require.NoError(c.t, err)
	line.Color, line.Width = palette[c.lines], 2
	if c.lines++; c.lines%2 == 0 { // so that a line shows through one that it follows closely
		line.Dashes = []vg.Length{6, 3}
	}
	c.Add(line)
	c.Legend.Add(name, line)
}

// ticksEvery labels an axis at the multiples of step.
func ticksEvery(step float64) plot.TickerFunc {
	return func(low, high float64) (ticks []plot.Tick) {
		for at := math.Ceil(low/step) * step; at <= high; at += step {
			ticks = append(ticks, plot.Tick{Value: at, Label: fmt.Sprint(at)})
		}
		return ticks
	}
}

func (c *chart) save(name string) {
	require.NoError(c.t, c.Save(8*vg.Inch, 4*vg.Inch, filepath.Join("..", "docs", "charts", name+".svg")))
}
