//! A plan, for people.

use super::erlang::Waiting;
use super::plan::Plan;

pub fn text(plan: &Plan) -> String {
    let Plan { max_size, load, fleet, replicas, fleet_during_deploy, .. } = plan;
    let mut lines = vec![
        format!("max_size {max_size}, with {load:.1} connections in use on average at the peak"),
        String::new(),
        "size  in use  chance of waiting  P99 wait".to_owned(),
    ];
    lines.extend(plan.sizes.iter().map(|row| line(row, row.size == *max_size)));
    let room = match (plan.available, plan.fits) {
        (Some(available), Some(true)) => format!("; it fits in the {available} available"),
        (Some(available), _) => format!("; it does not fit in the {available} available"),
        (None, _) => String::new(),
    };
    lines.push(format!(
        "\nFleet: {replicas} x {max_size} = {fleet} connections, or {fleet_during_deploy} during a rolling deploy{room}"
    ));
    lines.extend(plan.warnings.iter().map(|warning| format!("Warning: {warning}")));
    lines.push(format!("\nFor the URL: {}", plan.url_parameters));
    lines.join("\n")
}

fn line(row: &Waiting, chosen: bool) -> String {
    let p99 = row.p99_wait_ms.map_or("endless".to_owned(), |millis| format!("{millis:.2} ms"));
    let (in_use, chance) = (row.utilisation * 100.0, row.wait_chance * 100.0);
    let mark = if chosen { "  <- recommended" } else { "" };
    format!("{:>4}  {in_use:>5.0}%  {chance:>16.1}%  {p99:>8}{mark}", row.size)
}
