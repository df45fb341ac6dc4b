use std::fs;
use std::path::Path;

use bytes::Bytes;

use super::*;
use crate::lifecycle::engine::Settings;
use crate::lifecycle::startup::Startup;
use crate::lifecycle::tests::recordings;
use crate::lifecycle::tests::story::{SETTINGS, Story, at, outline};

const NODE: &str = "lab-node";

/// An engine and its state, wired as the agent wires them. Every finished startup makes one trace.
struct TestAgent {
    engine: Engine,
    state: State,
    inherited: Vec<(usize, Bytes)>,
    finished: Vec<Startup>,
}

impl TestAgent {
    fn begin(directory: &Path, now: Time) -> Self {
        let (state, restored) = State::open(&options(directory), NODE, now).unwrap();
        let mut engine = Engine::new(Settings { progress: false, ..SETTINGS });
        restored.entries.iter().for_each(|entry| engine.handle(entry.seen, &entry.fact));
        Self {
            engine,
            state,
            inherited: restored.traces.iter().map(|(spans, it)| (*spans, it.plain())).collect(),
            finished: Vec::new(),
        }
    }

    fn hear(mut self, entries: &[Entry]) -> Self {
        for entry in entries {
            self.engine.handle(entry.seen, &entry.fact);
            self.state.note(entry, &self.engine);
            self.report(entry.seen);
        }
        self
    }

    fn report(&mut self, now: Time) {
        self.engine.advance(now);
        while let Some(output) = self.engine.poll_output() {
            let number = self.finished.len() as u64;
            self.state.queued(QueuedTrace {
                number,
                spans: 1,
                encoded: Encoded::Plain(output.startup().subject.uid.clone().into()),
            });
            self.state.reported(&output, now);
            self.finished.push(Startup::clone(output.startup()));
        }
    }

    fn end(mut self, departed: u64) -> Vec<Startup> {
        self.state.save(&self.engine, departed, true);
        self.state.close();
        self.finished
    }
}

fn options(directory: &Path) -> Options {
    Options { state_dir: directory.to_owned(), no_state: false, look_back: Micros::seconds(300), history_bytes: 0 }
}

fn recording(name: &str) -> Vec<Entry> {
    recordings::all().into_iter().find(|(found, _)| found == name).unwrap().1
}

fn reopened(text: &str) -> (tempfile::TempDir, TestAgent) {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join(journal::FILE), text).unwrap();
    let agent = TestAgent::begin(directory.path(), at(0));
    (directory, agent)
}

#[test]
fn a_restart_at_any_moment_gives_each_startup_once_with_the_same_ids() {
    for name in ["pull-queue", "lost-sandbox"] {
        let entries = recording(name);
        let end = entries.last().unwrap().seen + Micros::seconds(1);
        let told = |cut: usize| {
            let directory = tempfile::tempdir().unwrap();
            let mut finished = TestAgent::begin(directory.path(), entries[0].seen).hear(&entries[..cut]).end(0);
            let found_again = entries[..cut].iter().filter(|entry| is_found_again(&entry.fact));
            let news: Vec<_> = found_again.chain(&entries[cut..]).cloned().collect();
            let mut second = TestAgent::begin(directory.path(), entries[cut].seen).hear(&news);
            assert_eq!(second.inherited.len(), finished.len());
            second.report(end);
            finished.extend(second.end(0));
            let ids = |startup: &Startup| startup.steps.iter().map(|step| step.id).collect::<Vec<_>>();
            finished.iter().map(|it| (it.trace_id, ids(it), outline(it, it.start))).collect::<Vec<_>>()
        };
        let expected = told(0);
        assert!(expected.len() > 1);
        for cut in (1..entries.len()).step_by(5) {
            assert_eq!(told(cut), expected, "{name}, restarted before line {cut}");
        }
    }
}

#[test]
fn only_undelivered_spans_are_handed_on() {
    let (directory, entries) = (tempfile::tempdir().unwrap(), recording("pull-queue"));
    let mut first = TestAgent::begin(directory.path(), entries[0].seen).hear(&entries);
    first.state.save(&first.engine, 0, true);
    first.report(at(0));
    let finished = first.end(1);
    let undelivered: Vec<_> =
        finished[1..].iter().map(|startup| (1, Bytes::from(startup.subject.uid.clone()))).collect();
    assert!(!undelivered.is_empty());
    assert_eq!(TestAgent::begin(directory.path(), at(0)).inherited, undelivered);
}

#[test]
fn pods_that_come_and_go_leave_nothing_behind() {
    let (directory, chain) = (tempfile::tempdir().unwrap(), recording("init-chain"));
    let mut agent = TestAgent::begin(directory.path(), chain[0].seen);
    let mut largest = 0;
    for round in 0..400 {
        let (by, pod) = (Micros::seconds(round * 60), format!("pod-{round}"));
        let gone = Fact { pod: pod.clone(), what: What::PodGone, ..chain.last().unwrap().fact.clone() };
        let gone = Entry { seen: chain.last().unwrap().seen + Micros::seconds(round % 2), fact: gone };
        let entries = chain.iter().chain([&gone]).map(|entry| {
            let fact = entry.fact.retimed(|time| time + by);
            Entry {
                seen: entry.seen + by,
                fact: Fact { pod: if fact.pod.is_empty() { fact.pod } else { pod.clone() }, ..fact },
            }
        });
        agent = agent.hear(&entries.collect::<Vec<_>>());
        agent.state.save(&agent.engine, u64::MAX, true);
        largest = largest.max(agent.state.kept.facts().iter().map(Bytes::len).sum());
    }
    assert_eq!(agent.end(u64::MAX).len(), 400);
    assert!(largest < 128 << 10, "{largest} bytes in memory");
    assert!(fs::metadata(directory.path().join(journal::FILE)).unwrap().len() < 1200 << 10);
}

#[test]
fn the_horizon_depends_on_what_is_known_of_earlier_agents() {
    let directory = tempfile::tempdir().unwrap();
    let horizon = |now| {
        let agent = TestAgent::begin(directory.path(), at(now));
        let horizon = agent.state.horizon;
        agent.end(0);
        horizon
    };
    assert_eq!([0, 60_000, 7_200_000].map(horizon), [at(-300_000), at(-300_000), at(3_600_000)]);
    fs::write(directory.path().join(journal::FILE), "").unwrap();
    assert_eq!(horizon(7_300_000), at(7_300_000));
}

#[test]
fn a_second_agent_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let _first = TestAgent::begin(directory.path(), at(0));
    let refusal = State::open(&options(directory.path()), NODE, at(0)).err().unwrap();
    assert_eq!(refusal.to_string(), "another agent is using it");
}

const VERSION_1: &str = include_str!("../../tests/state/version-1.jsonl");

#[test]
fn version_1_opens_whole_even_with_its_last_line_cut_off() {
    for text in [VERSION_1.to_owned(), format!("{VERSION_1}{{\"fact\":{{\"se")] {
        let (_directory, mut agent) = reopened(&text);
        let pods = agent.state.pods();
        let settled = pods.iter().filter(|pod| agent.engine.settled_since(pod).is_some()).count();
        let stuck = pods.iter().filter(|pod| agent.state.was_announced(pod)).count();
        assert_eq!((pods.len(), settled, stuck, agent.inherited.len()), (9, 3, 2, 4));
        agent.engine.close();
        let under_way = std::iter::from_fn(|| agent.engine.poll_output())
            .map(|output| outline(output.startup(), output.startup().start));
        insta::allow_duplicates!(insta::assert_snapshot!(under_way.collect::<String>()));
    }
}

#[test]
fn state_that_cannot_be_read_is_set_aside_and_not_trusted() {
    for text in [VERSION_1.replacen("\"version\":1", "\"version\":9", 1), format!("{VERSION_1}\0\0\0\n"), "[]".into()] {
        let (directory, agent) = reopened(&text);
        assert_eq!((agent.state.horizon, agent.state.pods().len()), (at(0), 0));
        assert_eq!(fs::read_to_string(directory.path().join("state.jsonl.unread")).unwrap(), text);
    }
}

#[test]
fn another_nodes_state_is_no_state() {
    let (_directory, agent) = reopened(&VERSION_1.replacen(NODE, "template", 1));
    assert_eq!((agent.state.horizon, agent.state.pods().len(), agent.inherited.len()), (at(-300_000), 0, 0));
}

#[test]
fn a_restart_keeps_the_count_of_failed_probe_attempts() {
    let probe = "{handler: exec, initial_delay_seconds: 0, period_seconds: 1, timeout_seconds: 1, success_threshold: 1, failure_threshold: 3}";
    let mut story = Story::new(&format!("containers: [{{name: app, readiness_probe: {probe}}}]"));
    story.sandbox("s", 120, 300).launch("app-0", 305).noticed(1000);
    for second in 1..=250 {
        story.exec("app-0", second * 1000, second * 1000 + 30, 1);
    }
    let entries = story.exec("app-0", 251_000, 251_030, 0).ready(251_050).until(260_000).entries();
    let (directory, mut finished) = (tempfile::tempdir().unwrap(), Vec::new());
    for part in entries.chunks(entries.len() * 2 / 5) {
        finished = TestAgent::begin(directory.path(), part[0].seen).hear(part).end(0);
    }
    let attempts = finished[0].steps.iter().filter(|step| step.kind == "probe.attempt");
    assert_eq!(attempts.map(|step| step.count).sum::<u32>(), 250);
}
