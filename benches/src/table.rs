//! Scores as a Markdown table.

use crate::harness::{Role, Score, Shape};

pub fn print(shapes: &[Shape], scores: &[Score<'_>]) {
    print_row("", shapes.iter().map(Shape::to_string), "allocations");
    print_row("---", shapes.iter().map(|_| "---:".to_owned()), "---:");
    for Score { contender, rates, allocations } in scores {
        let cells = shapes.iter().zip(rates).map(|(&shape, &rate)| figure(shape, rate));
        print_row(contender.name, cells, &format!("{allocations:.2}"));
    }
    let best = |role, column: usize| {
        let scores = scores.iter().filter(|score| score.contender.role == role);
        scores.map(|score| score.rates[column]).fold(0.0, f64::max)
    };
    let ratio = |column| format!("**{:.2}×**", best(Role::Ours, column) / best(Role::Peer, column));
    print_row("millpond over the fastest peer", (0..shapes.len()).map(ratio), "");
    println!();
}

fn print_row(first: &str, cells: impl Iterator<Item = String>, last: &str) {
    println!("| {first} | {} | {last} |", cells.collect::<Vec<_>>().join(" | "));
}

/// A time for one task, and a rate for several.
fn figure(shape: Shape, rate: f64) -> String {
    match (shape.tasks, rate) {
        (1, 1e6..) => format!("{:.0} ns", 1e9 / rate),
        (1, _) => format!("{:.1} µs", 1e6 / rate),
        (_, 1e5..) => format!("{:.2} M/s", rate / 1e6),
        _ => format!("{:.1} k/s", rate / 1e3),
    }
}
