//! An SVG bar chart of how much longer each operation takes on ten times the input.

use std::{fmt::Write, time::Duration};

const ROW_HEIGHT: usize = 24;
const TOP_MARGIN: usize = 56;
const BARS_X: f64 = 350.0;
const BARS_WIDTH: f64 = 330.0;

/// The durations of one operation on the small and on the large input.
pub struct Bar {
    pub label: String,
    pub small: Duration,
    pub large: Duration,
}

impl Bar {
    fn ratio(&self) -> f64 {
        self.large.div_duration_f64(self.small)
    }
}

/// Renders the chart. `factor` is the ratio of the large input's size to the small one's.
pub fn render_svg(bars: &[Bar], factor: usize) -> String {
    let max_ratio = bars.iter().map(Bar::ratio).fold(factor as f64, f64::max);
    let compute_width = |ratio: f64| BARS_WIDTH * ratio / max_ratio;
    let height = TOP_MARGIN + ROW_HEIGHT * bars.len() + 12;
    let mut rows = String::new();
    for (index, bar) in bars.iter().enumerate() {
        let Bar {
            label,
            small,
            large,
        } = bar;
        let ratio = bar.ratio();
        let y = TOP_MARGIN + ROW_HEIGHT * index + 16;
        let _ = writeln!(
            rows,
            "<text x=\"{:.0}\" y=\"{y}\" text-anchor=\"end\">{label}</text>\
             <rect x=\"{BARS_X}\" y=\"{}\" width=\"{:.0}\" height=\"16\" fill=\"#2f6fb3\"/>\
             <text x=\"740\" y=\"{y}\" text-anchor=\"end\">{ratio:.1} ×</text>\
             <text x=\"756\" y=\"{y}\" fill=\"#666\">{small:.1?} → {large:.1?}</text>",
            BARS_X - 10.0,
            y - 12,
            compute_width(ratio),
        );
    }
    let linear_x = BARS_X + compute_width(factor as f64);
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 {height}"
 font-family="sans-serif" font-size="13" fill="#222">
<rect width="900" height="{height}" fill="#fff"/>
<text x="16" y="26" font-size="16"
 font-weight="bold">Time at the size named, against a tenth of that size</text>
{rows}<path d="M{linear_x:.0} {TOP_MARGIN}V{}" stroke="#b3402f" stroke-dasharray="4 3"/>
<text x="{linear_x:.0}" y="{}" text-anchor="middle" fill="#b3402f">{factor} ×: in proportion</text>
</svg>
"##,
        height - 12,
        TOP_MARGIN - 6,
    )
}
