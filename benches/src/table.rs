//! Scores as a Markdown table.

use crate::harness::{Role, Score, Shape, median};

pub fn print(shapes: &[Shape], scores: &[Score<'_>]) {
    print_row("", shapes.iter().map(Shape::to_string), "allocations");
    print_row("---", shapes.iter().map(|_| "---:".to_owned()), "---:");
    for Score { contender, rates, allocations } in scores {
        let cells =
            shapes.iter().zip(rates).map(|(&shape, rates)| figure(shape, median(rates.clone())));
        print_row(contender.name, cells, &format!("{allocations:.2}"));
    }
    let ratio = |column| format!("**{:.2}×**", lead(scores, column));
    print_row("millpond over the fastest peer", (0..shapes.len()).map(ratio), "");
    println!();
}

/// Our smallest lead over a peer. Each lead is the median of the ratios within one round, since
/// the machine's speed can change between rounds.
fn lead(scores: &[Score<'_>], column: usize) -> f64 {
    let rates =
        |role| scores.iter().filter(move |s| s.contender.role == role).map(|s| &s.rates[column]);
    let over =
        |ours: &[f64], peer: &[f64]| median(ours.iter().zip(peer).map(|(a, b)| a / b).collect());
    let leads =
        rates(Role::Ours).flat_map(|ours| rates(Role::Peer).map(move |peer| over(ours, peer)));
    leads.fold(f64::NAN, f64::min)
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
