//! The two text formats that Prometheus scrapes. Only OpenMetrics has exemplars.

use std::fmt::{self, Display, Formatter};

use metrics::Label;

use super::recorder::{Distribution, Exemplar, Family, Point, Points};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    OpenMetrics,
    Classic,
}

pub struct Exposition<'a> {
    pub format: Format,
    pub families: &'a [Family],
}

impl Format {
    /// OpenMetrics if the client names it, and does not prefer plain text.
    pub fn negotiate(accept: &str) -> Self {
        // 0.0.1 is the name under which Prometheus asked for the same format before it was final.
        let open_metrics = quality(accept, "application/openmetrics-text", &["1.0.0", "0.0.1"]);
        if open_metrics > 0.0 && open_metrics >= quality(accept, "text/plain", &["0.0.4"]) {
            Self::OpenMetrics
        } else {
            Self::Classic
        }
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
            Self::Classic => "text/plain; version=0.0.4; charset=utf-8",
        }
    }
}

/// The highest weight that the header gives to this type, in one of these versions or in any.
pub fn quality(accept: &str, media_type: &str, versions: &[&str]) -> f32 {
    let of_range = |range: &str| {
        let (name, parameters) = range.split_once(';').unwrap_or((range, ""));
        let parameter = |wanted: &str| {
            let mut pairs = parameters.split(';').filter_map(|pair| pair.trim().split_once('='));
            pairs.find(|(key, _)| key.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.trim_matches('"'))
        };
        let served = name.trim().eq_ignore_ascii_case(media_type)
            && parameter("version").is_none_or(|version| versions.contains(&version));
        served.then(|| parameter("q").and_then(|weight| weight.parse().ok()).unwrap_or(1.0))
    };
    accept.split(',').filter_map(of_range).fold(0.0, f32::max)
}

impl Display for Exposition<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        for family in self.families {
            self.heading(out, family)?;
            match &family.points {
                Points::Counter(points) | Points::Gauge(points) => points
                    .iter()
                    .try_for_each(|point| writeln!(out, "{}{} {}", family.name, braced(&point.labels), point.value)),
                Points::Histogram(points) => {
                    points.iter().try_for_each(|point| self.histogram(out, &family.name, point))
                }
            }?;
        }
        if self.format == Format::OpenMetrics { writeln!(out, "# EOF") } else { Ok(()) }
    }
}

impl Exposition<'_> {
    fn heading(&self, out: &mut Formatter<'_>, family: &Family) -> fmt::Result {
        let open_metrics = self.format == Format::OpenMetrics;
        let name = family.name.as_str();
        let (name, kind) = match family.points {
            Points::Counter(_) if open_metrics => (name.trim_end_matches("_total"), "counter"),
            Points::Counter(_) => (name, "counter"),
            Points::Gauge(_) => (name, "gauge"),
            Points::Histogram(_) => (name, "histogram"),
        };
        if !open_metrics {
            return writeln!(out, "# HELP {name} {}\n# TYPE {name} {kind}", one_line(&family.help));
        }
        writeln!(out, "# TYPE {name} {kind}")?;
        if let Some(unit) = family.unit {
            writeln!(out, "# UNIT {name} {}", unit.as_str())?;
        }
        writeln!(out, "# HELP {name} {}", escaped(&family.help))
    }

    fn histogram(&self, out: &mut Formatter<'_>, name: &str, point: &Point<Distribution>) -> fmt::Result {
        let Distribution { bounds, counts, exemplars, sum, .. } = &point.value;
        let leading: String = point.labels.iter().map(|label| pair(label) + ",").collect();
        let mut total = 0;
        for (bucket, count) in counts.iter().enumerate() {
            total += count;
            // `5.0`, not `5`, in both formats: it is how Prometheus 3 stores the label.
            let bound = bounds.get(bucket).map_or_else(|| "+Inf".to_owned(), |bound| format!("{bound:?}"));
            write!(out, "{name}_bucket{{{leading}le=\"{bound}\"}} {total}")?;
            if let (Format::OpenMetrics, Some(Exemplar { trace, span, value, at })) =
                (self.format, exemplars.get(&bucket))
            {
                let seconds = at.0 as f64 / 1e6;
                write!(out, " # {{trace_id=\"{trace}\",span_id=\"{span}\"}} {value} {seconds:.3}")?;
            }
            writeln!(out)?;
        }
        let labels = braced(&point.labels);
        writeln!(out, "{name}_sum{labels} {sum}\n{name}_count{labels} {total}")
    }
}

fn braced(labels: &[Label]) -> String {
    let pairs: Vec<_> = labels.iter().map(pair).collect();
    if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) }
}

fn pair(label: &Label) -> String {
    format!("{}=\"{}\"", label.key(), escaped(label.value()))
}

fn escaped(text: &str) -> String {
    one_line(text).replace('"', "\\\"")
}

/// The classic format's help leaves quotes as they are.
fn one_line(text: &str) -> String {
    text.replace('\\', r"\\").replace('\n', r"\n")
}
