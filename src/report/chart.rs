//! The time axis, and bars along it.

use super::style::Brush;

/// The fewest columns from one label to the next.
const LABEL_SPACING: f64 = 9.0;
/// Round lengths of time, in seconds.
const INTERVALS: [f64; 21] = [
    0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0,
    7200.0, 21_600.0, 86_400.0,
];

pub struct Chart {
    pub columns: usize,
    pub seconds: f64,
}

impl Chart {
    /// Labels at round times, each beginning in the column of its time.
    pub fn axis(&self) -> String {
        let mut axis = "╷0".to_owned();
        let Some(interval) = INTERVALS.into_iter().find(|&interval| self.position(interval) >= LABEL_SPACING) else {
            return axis;
        };
        for seconds in (1..self.columns).map(|tick| tick as f64 * interval) {
            let label = match interval {
                ..60.0 => format!("╷{} s", (seconds * 100.0).round() / 100.0),
                ..3600.0 => format!("╷{} min", seconds / 60.0),
                _ => format!("╷{} h", seconds / 3600.0),
            };
            let column = self.position(seconds).round() as usize;
            if column.saturating_add(label.chars().count()) > self.columns {
                break;
            }
            axis = format!("{axis:column$}{label}");
        }
        axis
    }

    /// The bar from `start` to `end`, in seconds since the chart's start.
    pub fn bar(&self, start: f64, end: f64, brush: Brush, running: bool) -> String {
        let (start, end) = (self.position(start), self.position(end));
        let first = (start.round() as usize).min(self.columns - 1);
        let cells = (end.round() as usize).clamp(first + 1, self.columns) - first;
        let tip = match (running, end - start < 0.5) {
            (true, _) => "▶",
            (false, true) => brush.sliver,
            (false, false) => brush.cell,
        };
        format!("{:first$}{}{tip}", "", brush.cell.repeat(cells - 1))
    }

    fn position(&self, seconds: f64) -> f64 {
        seconds / self.seconds.max(0.001) * self.columns as f64
    }
}

/// Two bars in one row. The second ends no sooner than the first.
pub fn overlay(first: String, second: String) -> String {
    let mut under = first.chars();
    second.chars().map(|cell| under.next().filter(|_| cell == ' ').unwrap_or(cell)).collect()
}
