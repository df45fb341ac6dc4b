//! The part of a pod's wait for a node in which this node was coming up.

use crate::lifecycle::bounds::Bounds;
use crate::lifecycle::fact::{NodeBoot, Source};
use crate::lifecycle::kind;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::time::{Micros, Time};

/// A pod that arrives later than this after the node turned Ready was waiting for something else.
const SCHEDULING: Micros = Micros::seconds(30);
/// A node that turned Ready later than this after it registered has been Ready before.
const FIRST_READY: Micros = Micros::seconds(900);

/// The parts of `schedule`, which lasts from `created` to `arrival`.
pub fn parts(boot: NodeBoot, node: &str, created: Time, arrival: Time) -> Vec<Operation> {
    let in_second = |second: Time| Bounds::around(second + Micros::millis(500), Micros::millis(500), Source::Pods);
    let (registered, ready) = (in_second(boot.registered), in_second(boot.ready));
    let is_new = boot.booted <= registered.latest && boot.ready.since(boot.registered) <= FIRST_READY;
    if !is_new || created >= ready.earliest || arrival.since(ready.best) > SCHEDULING {
        return Vec::new();
    }
    let kubelet = boot.kubelet_started.filter(|at| (boot.booted..=registered.latest).contains(at)).map(Bounds::file);
    let registered = kubelet.map_or(registered, |kubelet| registered.not_before(kubelet.best));
    // Without the kubelet's files, its start is a part of the boot.
    let stretches = [
        Some((kind::NODE_BOOT, Bounds::file(boot.booted), kubelet.unwrap_or(registered))),
        kubelet.map(|kubelet| (kind::NODE_KUBELET, kubelet, registered)),
        Some((kind::NODE_NETWORK, registered, ready.not_before(registered.best))),
    ];
    let waited = stretches.into_iter().flatten().filter(|(_, start, end)| created < end.best && start.best < arrival);
    waited.map(|(kind, start, end)| Operation::new(kind, node, start, Some(end))).collect()
}
