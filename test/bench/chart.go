package main

import (
	"fmt"
	"strings"

	"nri-nvidia-driver/test/timing"
)

// draw returns a bar chart of the medians, with the quartiles as whiskers.
func draw(images []imageResult) string {
	const left, width, row = 170.0, 440.0, 26
	longest := 0.0
	for _, image := range images {
		longest = max(longest, image.toolkit.Quantile(0.75))
	}
	x := func(milliseconds float64) float64 { return left + width*max(milliseconds, 0)/longest }
	var body strings.Builder
	y := 30
	for _, image := range images {
		y += row + 8
		fmt.Fprintf(&body, `<text x="16" y="%d" font-weight="bold">An image with %s</text>`+"\n", y, image.title)
		for _, bar := range []struct {
			label, colour string
			times         timing.Sample
		}{{"NVIDIA's toolkit", "#9aa0a6", image.toolkit}, {"nri-nvidia-driver", "#1a73e8", image.ours}, {"the mount alone", "#c6dafc", image.floor}} {
			y += row
			fmt.Fprintf(&body, `<text x="%.0f" y="%d" text-anchor="end">%s</text>`, left-10, y, bar.label)
			fmt.Fprintf(&body, `<rect x="%.0f" y="%d" width="%.1f" height="18" fill="%s"/>`, left, y-14, x(bar.times.Median())-left, bar.colour)
			fmt.Fprintf(&body, `<path d="M%.1f %dH%.1f" stroke="#202124"/>`, x(bar.times.Quantile(0.25)), y-5, x(bar.times.Quantile(0.75)))
			fmt.Fprintf(&body, `<text x="%.1f" y="%d">%.1f ms</text>`+"\n", x(bar.times.Quantile(0.75))+8, y, bar.times.Median())
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="700" height="%d" font-family="sans-serif" font-size="14" fill="#202124">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="16" y="28" font-size="16">Time added to a container's create and start (median and quartiles)</text>
%s</svg>
`, y+20, &body)
}
