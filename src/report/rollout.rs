//! One rollout: a heading, the findings, its critical path wave by wave, the largest causes and the advice.

use std::collections::HashSet;

use super::style::{FAINT, PLAIN, Page, Style};
use super::text::{clip, wrap};
use super::waterfall;
use crate::api::{Pod, Rollout, Startup, Step};

/// The most steps of the critical path that are drawn: the first half of them, and the last.
const ROW_LIMIT: usize = 30;

pub fn rollout(rollout: &Rollout, style: &Style) -> String {
    let (steps, undrawn) = critical_steps(&rollout.steps);
    let Rollout { namespace, workload, workload_kind, outcome, trace_id, findings, advice, .. } = rollout.clone();
    let revision = format!("{workload}, revision {} ({})", rollout.revision, rollout.trigger.replace('_', "-"));
    let pod = Some(Pod { namespace, name: workload, workload_kind, workload_name: revision, ..Pod::default() });
    let Rollout { start, end, duration_seconds, stuck, reconstructed, .. } = *rollout;
    let drawn = Startup {
        pod,
        outcome,
        trace_id,
        start,
        end,
        duration_seconds,
        stuck,
        reconstructed,
        steps,
        findings,
        advice,
        ..Startup::default()
    };

    let mut page = Page::new(style);
    waterfall::heading(&mut page, &drawn);
    let waves = format!("{} {}", rollout.waves, if rollout.waves == 1 { "wave" } else { "waves" });
    let pods = format!("{} of {} pods available, {waves}", rollout.available_pods, rollout.desired_pods);
    page.line(&[(FAINT, &clip(&pods, page.width))]);
    if !rollout.message.is_empty() {
        wrap(&rollout.message, page.width, 3).iter().for_each(|line| page.line(&[(PLAIN, line)]));
    }
    waterfall::findings(&mut page, &drawn);
    if !drawn.steps.is_empty() {
        page.line(&[]);
        waterfall::steps(&mut page, &drawn);
        if undrawn > 0 {
            page.line(&[(
                FAINT,
                &clip(&format!("  {undrawn} more steps in the middle: -o json has them"), page.width),
            )]);
        }
        page.line(&[]);
        waterfall::legend(&mut page, &drawn.steps);
    }
    waterfall::largest_causes(&mut page, &rollout.causes);
    waterfall::advice(&mut page, &drawn);
    page.finish()
}

/// The steps to draw, with their parts, and how many of the critical path are left out.
fn critical_steps(steps: &[Step]) -> (Vec<Step>, usize) {
    let critical = steps.iter().filter(|step| step.critical_seconds > 0.0);
    let on_the_path: HashSet<&String> = critical.flat_map(|step| [&step.id, &step.parent_id]).collect();
    let mut top: Vec<_> = steps.iter().filter(|it| it.parent_id.is_empty() && on_the_path.contains(&it.id)).collect();
    let undrawn = top.len().saturating_sub(ROW_LIMIT);
    top.drain((ROW_LIMIT / 2).min(top.len())..(ROW_LIMIT / 2 + undrawn).min(top.len()));
    let drawn: HashSet<&String> = top.iter().map(|step| &step.id).collect();
    (
        steps.iter().filter(|step| drawn.contains(&step.id) || drawn.contains(&step.parent_id)).cloned().collect(),
        undrawn,
    )
}

/// Sentences within the terminal's width.
pub fn paragraph(text: &str, style: &Style) -> String {
    let mut page = Page::new(style);
    wrap(text, page.width, 8).iter().for_each(|line| page.line(&[(PLAIN, line)]));
    page.finish()
}
