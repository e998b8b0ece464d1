//! The report's charts, as SVG. Sizes are evenly spaced, since they usually double.

use anyhow::Result;
use plotters::prelude::*;

use super::report::{Report, Run};

const BLUE: RGBColor = RGBColor(0, 114, 178);
const ORANGE: RGBColor = RGBColor(230, 159, 0);
const RECOMMENDED: RGBColor = RGBColor(220, 242, 228);
const GRID: RGBColor = RGBColor(225, 228, 232);
const FONT: (&str, u32) = ("sans-serif", 16);

pub enum Shape {
    Line(fn(&Run) -> f64),
    /// Running, with waiting on top.
    Bars,
}

pub fn draw(report: &Report, shape: Shape) -> Result<String> {
    let mut runs: Vec<_> = report.runs.iter().collect();
    runs.sort_by_key(|run| run.pool_size);
    let places = || (0..).map(f64::from).zip(&runs);
    let height = |run: &Run| match shape {
        Shape::Line(value) => value(run),
        Shape::Bars => run.mean_running_ms + run.mean_waiting_ms,
    };
    let highest = runs.iter().map(|run| height(run)).fold(0.0, f64::max);
    let top = if highest > 0.0 { highest * 1.1 } else { 1.0 };
    let size_at = |x: &f64| {
        let place = places().find(|(at, _)| (at - x).abs() < 0.01);
        place.map(|(_, run)| run.pool_size.to_string()).unwrap_or_default()
    };

    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (360, 260)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(6)
            .x_label_area_size(42)
            .y_label_area_size(56)
            .build_cartesian_2d(-0.5..runs.len().max(1) as f64 - 0.5, 0.0..top)?;
        let best = places().find(|(_, run)| Some(run.pool_size) == report.recommended_pool_size);
        let bar = |x: f64, half: f64, from: f64, to: f64, colour: RGBColor| {
            Rectangle::new([(x - half, from), (x + half, to)], colour.filled())
        };
        chart.draw_series(best.map(|(x, _)| bar(x, 0.5, 0.0, top, RECOMMENDED)))?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .label_style(FONT)
            .x_labels((runs.len() + 1).min(13))
            .x_label_formatter(&size_at)
            .x_desc("pool size")
            .y_labels(6)
            .y_label_formatter(&|y| ((y * 1e6).round() / 1e6).to_string())
            .draw()?;
        if let Shape::Line(_) = shape {
            let points = || places().map(|(x, run)| (x, height(run)));
            chart.draw_series(LineSeries::new(points(), BLUE.stroke_width(2)))?;
            chart.draw_series(points().map(|point| Circle::new(point, 4, BLUE.filled())))?;
        } else {
            chart.draw_series(places().flat_map(|(x, run)| {
                let running = run.mean_running_ms;
                [bar(x, 0.3, running, height(run), ORANGE), bar(x, 0.3, 0.0, running, BLUE)]
            }))?;
        }
        area.present()?;
    }
    Ok(svg)
}
