use proptest::prelude::*;
use unicode_width::UnicodeWidthStr;

use super::*;
use crate::api::{Finding, Startup, Step, sample};

fn plain(startup: &Startup, width: usize) -> String {
    waterfall(startup, &Style { width, colour: false })
}

#[test]
fn a_finished_startup() {
    insta::assert_snapshot!(plain(&(&sample::ready(1)).into(), 100));
}

#[test]
fn a_running_startup_in_a_narrow_terminal() {
    insta::assert_snapshot!(plain(&(&sample::starting(1)).into(), 40));
}

#[test]
fn notes_tell_of_restarts_counted_attempts_and_images() {
    let mut startup = Startup { stuck: true, trigger: "sandbox_lost".into(), ..(&sample::starting(1)).into() };
    startup.steps[7].count = 12;
    startup.steps[8].kind = "wait.pull_queue".into();
    for (step, key, value) in
        [(8, "ahead.pod", "ml/train"), (8, "ahead.image", "torch"), (9, "image.size_bytes", "31400000")]
    {
        startup.steps[step].attributes.insert(format!("podspan.{key}"), value.into());
    }
    let text = plain(&startup, 100);
    for words in ["stuck  restart: sandbox_lost", "pull app x12", "behind ml/train, pulling torch", "31.4 MB, shop"] {
        assert!(text.contains(words), "{words}: {text}");
    }
}

#[test]
fn the_finding_leads_and_repeats_fold_into_one_row() {
    let mut startup = Startup::from(&sample::starting(1));
    let attempts = (0..40).flat_map(|_| startup.steps[7..9].to_vec()).enumerate();
    let attempts: Vec<_> = attempts.map(|(id, step)| Step { id: format!("attempt {id}"), ..step }).collect();
    startup.steps.splice(7..9, attempts);
    startup.findings.push(Finding { code: "image_missing".into(), summary: "No image".into(), ..Finding::default() });
    let text = plain(&startup, 100);
    assert_eq!(text.split("\n\n").nth(1), Some("No image [image_missing]"));
    let rows: Vec<_> = text.lines().filter(|line| line.contains(" x40 ")).map(|line| line.split("  ").next()).collect();
    assert_eq!(rows, [Some("● pull app x40"), Some("● wait.backoff app x40")], "{text}");
    assert!(text.lines().count() < 35, "{text}");
}

#[test]
fn colour_changes_nothing_else() {
    let startup = (&sample::ready(1)).into();
    let coloured = waterfall(&startup, &Style { width: 80, colour: true });
    assert!(coloured.contains("\x1b[33m"));
    assert_eq!(anstream::adapter::strip_str(&coloured).to_string(), plain(&startup, 80));
}

#[test]
fn escapes_and_overrides_become_harmless() {
    assert_eq!(printable("a\x1b[2J\u{9b}\u{202e}b\r\nc 日本"), "a\u{fffd}[2J\u{fffd}\u{fffd}b  c 日本");
}

#[test]
fn durations_round_into_the_next_unit() {
    let shown = [0.0, 0.0124, 0.9996, 59.996, 3599.6, 400_000.0].map(text::duration);
    assert_eq!(shown, ["<1 ms", "12 ms", "1.00 s", "1m 00s", "1h 00m", "4 d"]);
}

proptest! {
    #[test]
    fn any_document_fits_any_width_and_stays_text(
        width in 40..200usize,
        text in "[a-c 日\u{301}\u{1b}\u{202e}\n]{0,200}",
        seconds in prop_oneof![0.0..100.0, any::<f64>()],
        parents in prop::collection::vec(0..14u64, 13),
    ) {
        let mut startup = Startup::from(&sample::starting(1));
        startup.duration_seconds = seconds;
        (startup.outcome, startup.reason) = (text.clone(), text.clone());
        startup.pod.as_mut().unwrap().name = text.clone();
        startup.findings.push(Finding { summary: text.clone(), ..Finding::default() });
        for (step, parent) in startup.steps.iter_mut().zip(parents) {
            step.parent_id = format!("{parent:016x}");
            (step.subject, step.message) = (text.clone(), text.clone());
        }
        for line in plain(&startup, width).lines() {
            prop_assert!(line.width() <= width, "{line}");
            prop_assert_eq!(printable(line), line);
        }
    }
}
