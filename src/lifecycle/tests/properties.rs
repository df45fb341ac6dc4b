//! What holds however badly the facts are delivered.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::story::{outline, outputs};
use super::{ordinary, recordings, restarts};
use crate::lifecycle::engine::{Engine, Output, Settings};
use crate::lifecycle::fact::{Fact, Source, What};
use crate::lifecycle::reason;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::time::{Micros, Time};
use crate::lifecycle::trace::StepId;
use crate::recording::Entry;

static HISTORIES: LazyLock<Vec<Vec<Entry>>> = LazyLock::new(|| {
    let stories = [ordinary::gated().entries(), restarts::restarted_after_ready().entries()];
    recordings::all().into_iter().map(|(_, entries)| entries).chain(stories).collect()
});

#[derive(Debug)]
struct Mischief {
    drop: f64,
    repeat: f64,
    delay: f64,
    longest_delay: Micros,
}

fn mistreat(entries: &[Entry], mischief: &Mischief, seed: u64, affected: impl Fn(&Fact) -> bool) -> Vec<Entry> {
    let mut random = SmallRng::seed_from_u64(seed);
    let mut delivered = Vec::new();
    for entry in entries {
        let mut chance = |chance: f64| affected(&entry.fact) && random.random_bool(chance);
        let copies = if chance(mischief.drop) { 0 } else { 1 + usize::from(chance(mischief.repeat)) };
        for late in (0..copies).map(|_| chance(mischief.delay)).collect::<Vec<_>>() {
            let delay = Micros(if late { random.random_range(0..mischief.longest_delay.0) } else { 0 });
            delivered.push(Entry { seen: entry.seen + delay, fact: entry.fact.clone() });
        }
    }
    delivered.sort_by_key(|entry| entry.seen);
    delivered
}

fn check_shape(startup: &Startup) {
    let told = || outline(startup, startup.start);
    let by_id: HashMap<_, _> = startup.steps.iter().map(|step| (step.id, step)).collect();
    assert_eq!(by_id.len(), startup.steps.len(), "ids repeat: {}", told());
    assert!(startup.steps.is_sorted_by_key(|step| step.start), "{}", told());
    assert_eq!(startup.steps.iter().map(|step| step.critical).sum::<Micros>(), startup.duration(), "{}", told());
    for step in &startup.steps {
        let end = step.end.unwrap_or(startup.as_of);
        let parent = step.parent.map(|parent| by_id[&parent]);
        let (from, until) = parent.map_or((startup.start, startup.end), |parent| (parent.start, parent.end));
        assert!([from, step.start, end, until.unwrap_or(startup.as_of)].is_sorted(), "{step:?} in {}", told());
        assert!(step.critical <= end.since(step.start), "{step:?} in {}", told());
        assert!(step.end.is_some() || startup.end.is_none(), "{step:?} in {}", told());
        assert!(step.failure.as_ref().is_none_or(|failure| reason::ALL.contains(&failure.reason)));
    }
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn dropped_repeated_and_delayed_facts_leave_sound_traces_and_an_empty_engine(
        history in 0..HISTORIES.len(),
        (drop, repeat, delay) in (0.0..0.5, 0.0..0.5, 0.0..1.0),
        longest_delay in prop_oneof![Just(20), Just(1000), Just(20_000)].prop_map(Micros::millis),
        seed: u64,
    ) {
        let entries = mistreat(&HISTORIES[history], &Mischief { drop, repeat, delay, longest_delay }, seed, |_| true);
        let mut engine = Engine::new(Settings { stuck_after: Micros::seconds(4), progress: true });
        entries.iter().for_each(|entry| engine.handle(entry.seen, &entry.fact));
        // In the end the watch finds every pod gone.
        let end = entries.last().map_or(Time(0), |entry| entry.seen);
        for pod in entries.iter().map(|entry| entry.fact.pod.clone()) {
            engine.handle(end, &Fact { at: end, source: Source::Pods, pod, what: What::PodGone });
        }
        engine.advance(end + Micros::seconds(3600));
        prop_assert_eq!((engine.pod_count(), engine.next_deadline()), (0, None));
        prop_assert_eq!(engine.poll_wants().unwrap_or_default(), Default::default());

        let (mut under_way, mut finished, mut spans) = (HashSet::new(), HashSet::new(), HashSet::new());
        while let Some(output) = engine.poll_output() {
            let startup = output.startup();
            check_shape(startup);
            prop_assert_eq!(finished.contains(&startup.trace_id), matches!(output, Output::Amended(_)), "reported after its end");
            under_way.insert(startup.trace_id);
            let exported: Vec<_> = match output {
                Output::Progress(_) => Vec::new(),
                Output::Amended(_) => vec![StepId(1)],
                Output::Stuck(_) => startup.announced.iter().copied().chain([Default::default()]).collect(),
                Output::Finished(_) => {
                    finished.insert(startup.trace_id);
                    let steps = startup.steps.iter().map(|step| step.id).filter(|id| !startup.announced.contains(id));
                    steps.chain([startup.root_id]).collect()
                }
            };
            prop_assert!(exported.into_iter().all(|id| spans.insert((startup.trace_id, id))), "a span went out twice");
        }
        prop_assert_eq!(under_way, finished);
    }

    #[test]
    fn late_repeated_and_reordered_runtime_events_change_nothing(history in 0..HISTORIES.len(), seed: u64) {
        let mischief = Mischief { drop: 0.0, repeat: 0.3, delay: 0.7, longest_delay: Micros::millis(300) };
        let from_the_runtime = |fact: &Fact| matches!(fact.source, Source::Containerd | Source::Cri) && !matches!(fact.what, What::SourceUp(_));
        let finished = |entries| -> std::collections::BTreeSet<_> {
            let finished = outputs(entries).into_iter().filter(|output| matches!(output, Output::Finished(_)));
            finished.map(|output| (outline(output.startup(), Time(0)), output.startup().trace_id)).collect()
        };
        let entries = &HISTORIES[history];
        prop_assert_eq!(finished(mistreat(entries, &mischief, seed, from_the_runtime)), finished(entries.clone()));
    }
}
