//! Draws each headline ratio as an SVG bar, on a logarithmic axis so that a loss by half is as
//! long as a win by double.

use std::fmt::{self, Display};

use crate::report::{Headline, Report, times};

const WIDTH: f64 = 900.0;
const ROW: f64 = 19.0;
const TOP: f64 = 76.0;
const PLOT_LEFT: f64 = 470.0;
const PLOT_RIGHT: f64 = 820.0;
/// The axis, in powers of two. A ratio beyond it is drawn to the edge; its figure is exact.
const AXIS: std::ops::RangeInclusive<i32> = -5..=5;
const WIN: &str = "#2a6fb0";
const LOSS: &str = "#d1541c";

pub struct Chart<'a>(pub &'a [Report]);

impl Display for Chart<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups = self.0.iter().filter(|report| !report.headlines.is_empty());
        let rows: usize = groups
            .clone()
            .map(|report| report.headlines.len() + 1)
            .sum();
        let bottom = TOP + ROW * rows as f64 + 8.0;
        let height = bottom + 28.0;
        writeln!(
            out,
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="#222">
<rect width="{WIDTH}" height="{height}" fill="#fff"/>
<text x="12" y="26" font-size="16" font-weight="bold">How many times better fnlock is than its best peer</text>
<text x="12" y="46">Right of 1x, in blue, fnlock wins. Left of 1x, in orange, it loses. The axis is logarithmic.</text>"##
        )?;
        axis(out, bottom)?;
        let mut y = TOP;
        for report in groups {
            y += ROW;
            text(out, 12.0, y, r#"font-weight="bold""#, &report.title)?;
            for headline in &report.headlines {
                y += ROW;
                bar(out, y, headline)?;
            }
        }
        writeln!(out, "</svg>")
    }
}

fn position(ratio: f64) -> f64 {
    let (low, high) = (f64::from(*AXIS.start()), f64::from(*AXIS.end()));
    let along = (ratio.log2().clamp(low, high) - low) / (high - low);
    (PLOT_LEFT + along * (PLOT_RIGHT - PLOT_LEFT)).round()
}

fn axis(out: &mut fmt::Formatter<'_>, bottom: f64) -> fmt::Result {
    for power in AXIS {
        let x = position(2f64.powi(power));
        let colour = if power == 0 { "#555" } else { "#e2e2e2" };
        rectangle(out, [x, TOP, 1.0, bottom - TOP], colour)?;
        let label = match power {
            ..0 => format!("1/{}", 1 << -power),
            0.. => format!("{}x", 1 << power),
        };
        for y in [TOP - 6.0, bottom + 16.0] {
            text(out, x, y, r#"text-anchor="middle""#, &label)?;
        }
    }
    Ok(())
}

fn bar(out: &mut fmt::Formatter<'_>, y: f64, headline: &Headline) -> fmt::Result {
    let (even, end) = (position(1.0), position(headline.ratio));
    let colour = if headline.ratio < 1.0 { LOSS } else { WIN };
    let label = format!("{}: {}", headline.work, headline.measure);
    text(out, 24.0, y, "", &label)?;
    rectangle(
        out,
        [even.min(end), y - 10.0, (end - even).abs().max(1.0), 12.0],
        colour,
    )?;
    let style = format!(r#"text-anchor="end" font-weight="bold" fill="{colour}""#);
    text(out, PLOT_RIGHT + 64.0, y, &style, &times(headline.ratio))
}

fn rectangle(
    out: &mut fmt::Formatter<'_>,
    [x, y, width, height]: [f64; 4],
    fill: &str,
) -> fmt::Result {
    writeln!(
        out,
        r#"<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{fill}"/>"#
    )
}

fn text(out: &mut fmt::Formatter<'_>, x: f64, y: f64, style: &str, words: &str) -> fmt::Result {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    writeln!(out, r#"<text x="{x}" y="{y}" {style}>{words}</text>"#)
}
