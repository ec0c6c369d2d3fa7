//! A sweep as an SVG: latency by size on logarithmic axes, with a panel for each operation.

use std::fmt::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};

use super::Row;
use crate::sizes::show;

/// A panel's plotting area, and the room around it.
const WIDTH: f64 = 300.0;
const HEIGHT: f64 = 300.0;
const LEFT: f64 = 64.0;
const TOP: f64 = 60.0;
const LEGEND: f64 = TOP + HEIGHT + 66.0;
const LEGEND_LINE: f64 = 18.0;

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [&str; 6] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];

struct Line<'a> {
    panel: &'a str,
    /// Lines of one library and flavour have one colour.
    source: String,
    misalign: usize,
    /// The base-2 logarithm of the size, and the base-10 logarithm of the nanoseconds.
    points: Vec<(f64, f64)>,
}

/// The whole numbers around some values.
struct Axis(i32, i32);

impl Axis {
    fn around(values: impl Iterator<Item = f64> + Clone) -> Self {
        let low = values.clone().fold(f64::INFINITY, f64::min).floor() as i32;
        Self(low, (values.fold(0.0, f64::max).ceil() as i32).max(low + 1))
    }

    fn fraction(&self, value: impl Into<f64>) -> f64 {
        (value.into() - f64::from(self.0)) / f64::from(self.1 - self.0)
    }
}

pub fn write(path: &Path, rows: &[Row]) -> Result<()> {
    std::fs::write(path, draw(&lines(rows))?).with_context(|| format!("writing {}", path.display()))
}

fn lines(rows: &[Row]) -> Vec<Line<'_>> {
    let mut lines = Vec::new();
    for series in rows.chunk_by(Row::same_series) {
        let mut add = |library, time: fn(&Row) -> Option<f64>| {
            let point = |row: &Row| Some(((row.case.spec.bytes as f64).log2(), time(row)?.log10()));
            let (case, points) = (&series[0].case, series.iter().filter_map(point).collect());
            let source = format!("{library}, {}", case.spec.flavour.name());
            lines.push(Line { panel: &case.name, source, misalign: case.spec.misalign, points });
        };
        add("osc", |row| Some(row.ns));
        add("host MPI", |row| row.host_ns);
    }
    lines.retain(|line| !line.points.is_empty());
    lines
}

fn draw(lines: &[Line<'_>]) -> Result<String, fmt::Error> {
    let points = lines.iter().flat_map(|line| &line.points);
    let (sizes, times) = (Axis::around(points.clone().map(|point| point.0)), Axis::around(points.map(|point| point.1)));
    let (mut panels, mut sources) = (Vec::new(), Vec::new());
    for line in lines {
        panels.extend((!panels.contains(&line.panel)).then_some(line.panel));
        sources.extend((!sources.contains(&&line.source)).then_some(&line.source));
    }
    let in_panel = |panel| lines.iter().filter(move |line| line.panel == panel);
    let entries = panels.iter().map(|&panel| in_panel(panel).count()).max().unwrap_or(0);
    let (width, height) = (panels.len() as f64 * (LEFT + WIDTH) + 24.0, LEGEND + entries as f64 * LEGEND_LINE);
    let mut svg = String::new();
    write!(svg, r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" "#)?;
    writeln!(svg, r#"viewBox="0 0 {width} {height}" font-family="DejaVu Sans, sans-serif" font-size="12">"#)?;
    writeln!(svg, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
    writeln!(svg, r#"<text x="{LEFT}" y="24" font-size="15">Time of one operation and a flush</text>"#)?;
    for (index, &panel) in panels.iter().enumerate() {
        writeln!(svg, r#"<g transform="translate({} {TOP})">"#, LEFT + index as f64 * (LEFT + WIDTH))?;
        frame(&mut svg, panel, &sizes, &times)?;
        for (entry, line) in in_panel(panel).enumerate() {
            let colour = COLOURS[sources.iter().take_while(|&&source| *source != line.source).count() % COLOURS.len()];
            let (dashes, shift) = match line.misalign {
                0 => ("none", String::new()),
                bytes => ("5 4", format!(", misaligned by {bytes}")),
            };
            let style = format!(r#"fill="none" stroke="{colour}" stroke-width="1.8" stroke-dasharray="{dashes}""#);
            let mut points = String::new();
            for &(size, time) in &line.points {
                let (x, y) = (WIDTH * sizes.fraction(size), HEIGHT * (1.0 - times.fraction(time)));
                write!(points, "{x:.1},{y:.1} ")?;
                writeln!(svg, r#"<circle cx="{x:.1}" cy="{y:.1}" r="1.6" fill="{colour}"/>"#)?;
            }
            writeln!(svg, r#"<polyline points="{}" {style}/>"#, points.trim_end())?;
            let y = LEGEND - TOP + entry as f64 * LEGEND_LINE;
            writeln!(
                svg,
                r#"<path d="M0 {}h23" {style}/><text x="30" y="{y}">{}{shift}</text>"#,
                y - 4.0,
                line.source
            )?;
        }
        writeln!(svg, "</g>")?;
    }
    Ok(svg + "</svg>\n")
}

/// A panel's title, grid and labels.
fn frame(svg: &mut String, title: &str, sizes: &Axis, times: &Axis) -> fmt::Result {
    writeln!(svg, r#"<text y="-10" font-size="13" font-weight="bold">{title}</text>"#)?;
    for power in (sizes.0..=sizes.1).step_by(((sizes.1 - sizes.0) as usize).div_ceil(7)) {
        let (x, y) = (WIDTH * sizes.fraction(power), HEIGHT + 18.0);
        writeln!(svg, r#"<path d="M{x:.1} 0v{HEIGHT}" stroke="gainsboro"/>"#)?;
        writeln!(svg, r#"<text x="{x:.1}" y="{y}" text-anchor="middle">{}</text>"#, show(1 << power))?;
    }
    for power in times.0..=times.1 {
        let (y, unit) = (HEIGHT * (1.0 - times.fraction(power)), (power / 3).clamp(0, 3));
        let (number, unit) = (10f64.powi(power - 3 * unit), ["ns", "µs", "ms", "s"][unit as usize]);
        writeln!(svg, r#"<path d="M0 {y:.1}h{WIDTH}" stroke="gainsboro"/>"#)?;
        writeln!(svg, r#"<text x="-6" y="{:.1}" text-anchor="end">{number} {unit}</text>"#, y + 4.0)?;
    }
    writeln!(svg, r#"<rect width="{WIDTH}" height="{HEIGHT}" fill="none" stroke="gray"/>"#)?;
    writeln!(svg, r#"<text x="{}" y="{}" text-anchor="middle">bytes</text>"#, WIDTH / 2.0, HEIGHT + 38.0)
}
