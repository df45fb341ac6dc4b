//! A container's cgroup on disk: where it is, and what its counters say.

use std::fs;
use std::path::{Path, PathBuf};

use crate::lifecycle::fact::Usage;
use crate::lifecycle::time::Micros;

/// Deep enough for a kubelet with a root of its own, as in kind: `kubelet.slice/kubelet-kubepods.slice/QOS/POD`.
const DEPTH_LIMIT: usize = 5;
/// `cpuCFSQuotaPeriod`, where it cannot be read.
const DEFAULT_PERIOD: i64 = 100_000;

#[derive(Clone)]
pub struct Hierarchy {
    root: PathBuf,
    unified: bool,
}

impl Hierarchy {
    /// Nothing if neither cgroup v2 nor v1's CPU controller is mounted there.
    pub fn at(root: &Path) -> Option<Self> {
        let unified = root.join("cgroup.controllers").exists();
        (unified || root.join("cpu/cpu.stat").exists()).then(|| Self { root: root.to_owned(), unified })
    }

    pub fn find_pod(&self, pod: &str) -> Option<PathBuf> {
        pod_directory(&self.controller("cpu"), pod, DEPTH_LIMIT)
    }

    /// The container's path within each controller.
    pub fn find(&self, pod: &str, id: &str) -> Option<PathBuf> {
        let (top, group) = (self.controller("cpu"), self.find_pod(pod)?);
        // CRI-O's monitor has a cgroup with the same id.
        let (_, path) = directories(&group).find(|(name, _)| name.contains(id) && !name.contains("conmon"))?;
        path.strip_prefix(&top).map(Path::to_owned).ok()
    }

    /// Its CPU time alone, which takes one read. While that stands still, the rest can wait.
    pub fn cpu(&self, path: &Path) -> Option<Micros> {
        cpu(self.unified, |controller, file| self.file(controller, path, file))
    }

    /// Nothing once the cgroup is gone.
    pub fn read(&self, path: &Path) -> Option<Usage> {
        usage(self.unified, |controller, file| self.file(controller, path, file))
    }

    fn file(&self, controller: &str, path: &Path, name: &str) -> Option<String> {
        fs::read_to_string(self.controller(controller).join(path).join(name)).ok()
    }

    fn controller(&self, name: &str) -> PathBuf {
        if self.unified { self.root.clone() } else { self.root.join(name) }
    }
}

fn cpu(unified: bool, read: impl Fn(&str, &str) -> Option<String>) -> Option<Micros> {
    match unified {
        true => counter(&read("cpu", "cpu.stat")?, "usage_usec").map(Micros),
        false => read("cpuacct", "cpuacct.usage").and_then(last_number).map(|nanos| Micros(nanos / 1000)),
    }
}

/// `read` gives the text of a controller's file.
pub fn usage(unified: bool, read: impl Fn(&str, &str) -> Option<String>) -> Option<Usage> {
    let (cpu, stat) = (cpu(unified, &read)?, read("cpu", "cpu.stat")?);
    let (throttled, period, memory) = match unified {
        true => (counter(&stat, "throttled_usec"), "cpu.max", "memory.events"),
        false => {
            (counter(&stat, "throttled_time").map(|nanos| nanos / 1000), "cpu.cfs_period_us", "memory.oom_control")
        }
    };
    let count = |text: &str, name| counter(text, name).and_then(|it| u32::try_from(it).ok()).unwrap_or(0);
    // Beside v1's controllers the runtime also joins the unified hierarchy, which has the pressure.
    let stall = |file| read("unified", file).and_then(|text| full_stall(&text));
    let throttled_periods = count(&stat, "nr_throttled");
    let period = (throttled_periods > 0).then(|| read("cpu", period).and_then(last_number).unwrap_or(DEFAULT_PERIOD));
    Some(Usage {
        cpu,
        throttled: Micros(throttled.unwrap_or(0)),
        periods: count(&stat, "nr_periods"),
        throttled_periods,
        period: Micros(period.unwrap_or(0)),
        cpu_stall: stall("cpu.pressure"),
        io_stall: stall("io.pressure"),
        memory_stall: stall("memory.pressure"),
        oom_kills: read("memory", memory).map_or(0, |text| count(&text, "oom_kill")),
    })
}

/// The systemd driver spells a UID with underscores.
fn pod_directory(within: &Path, pod: &str, depth: usize) -> Option<PathBuf> {
    let mut classes = Vec::new();
    for (name, path) in directories(within).filter(|_| depth > 0) {
        let name = name.replace('_', "-");
        if name.contains(pod) {
            return Some(path);
        }
        let is_a_pod = name.starts_with("pod") || name.contains("-pod");
        if !is_a_pod && ["kube", "burstable", "besteffort"].iter().any(|word| name.contains(word)) {
            classes.push(path);
        }
    }
    classes.iter().find_map(|class| pod_directory(class, pod, depth - 1))
}

fn directories(within: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = fs::read_dir(within).into_iter().flatten().flatten();
    let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    directories.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
}

fn last_number(text: String) -> Option<i64> {
    text.split_whitespace().next_back()?.parse().ok()
}

/// From a file of `NAME VALUE` lines.
fn counter(text: &str, name: &str) -> Option<i64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

/// The time in which every process that had work was stalled. `some` would count threads that wait for each other.
fn full_stall(pressure: &str) -> Option<Micros> {
    let line = pressure.lines().find(|line| line.starts_with("full "))?;
    line.rsplit_once("total=")?.1.parse().ok().map(Micros)
}
