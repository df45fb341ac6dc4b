//! Signals that name no pod: pulls, network namespaces, checkpoints and log links.

use std::collections::{BTreeMap, BTreeSet};

use super::crio::Crio;
use super::devices::Admissions;
use super::history::{HISTORY, History, remember};
use super::intents::Intent;
use super::leases::{Leases, RELEASE};
use crate::lifecycle::bounds::{Bounds, SIGNAL_MARGIN, keep_first};
use crate::lifecycle::evidence::Coverage;
use crate::lifecycle::fact::{Attachment, Fact, LayerStage, NodeBoot, Source, What};
use crate::lifecycle::image;
use crate::lifecycle::time::{Micros, Time};

/// The most announcements around one that are searched for its repeats.
const REPEAT_REACH: usize = 16;

#[derive(Debug, Default)]
pub struct Node {
    pub coverage: Coverage,
    /// When each pod that now awaits an image asked for it.
    pub awaiting_pull: BTreeMap<String, Time>,
    /// Of those, the ones whose pull has begun: `namespace/name`, and the image.
    pub pulling: BTreeMap<String, (String, String)>,
    pub boot: Option<NodeBoot>,
    /// Some sandbox's networks ended out of their order, so the runtime sets them up side by side.
    pub(super) networks_overlap: bool,
    pub(super) leases: Leases,
    pub(super) crio: Crio,
    pub(super) admissions: Admissions,
    pub(super) intents: BTreeSet<Intent>,
    /// By sandbox: when Multus began, and what it was to add.
    pub(super) attachments: History<(Time, Vec<Attachment>)>,
    pub(super) layers: BTreeSet<(Time, LayerStage)>,
    /// When each was written, and when it was seen, which is only after it has reached the disk.
    checkpoints: BTreeSet<(Time, Time)>,
    pub(super) stagings: History<Option<Time>>,
    pub(super) log_links: History<Option<Time>>,
    pub(super) namespaces: History<Namespace>,
    pulls: BTreeMap<(Time, String), Pull>,
}

/// The end of a pull. A runtime tells of it once for each name of the image.
#[derive(Clone, Debug)]
pub struct Pull {
    pub end: Bounds,
    /// Canonical.
    pub image: String,
    pub bytes: Option<u64>,
    pub by: Pullers,
}

/// The pods that a pull may have been for.
#[derive(Clone, Debug)]
pub struct Pullers {
    /// `namespace/name` of the pod that had waited longest for the image.
    pub longest_waiting: Option<String>,
    /// The UID of the pod that pulls it at each attempt, if only one container on the node does.
    pub only_repeating: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Namespace {
    pub made: Option<Time>,
    pub removed: Option<Time>,
    /// The network that was set up in it last, which also shows that its pod is known.
    pub latest_network: Option<(Time, String)>,
}

impl Node {
    /// Tells whether the fact bears on the pods that await an image.
    pub fn note(&mut self, fact: &Fact, seen: Time, pullers: impl FnOnce(&str) -> Pullers) -> bool {
        let at = fact.at;
        self.crio.note(fact);
        self.admissions.note(fact);
        match &fact.what {
            What::LeaseMade { id } => self.leases.made(id, at),
            What::LeaseGone { id, last_listed } => {
                self.leases.gone(id, *last_listed, at, |from, until| {
                    self.pulls.range((from, String::new())..).next().is_some_and(|((end, _), _)| *end <= until)
                });
            }
            What::ImagePulled { image, bytes, slack } => {
                let (image, end) = (image::canonical(image), Bounds::signal(at, fact.source).or_at(at - *slack));
                self.pulls.entry((at, image.clone())).or_insert(Pull {
                    end,
                    by: pullers(&image),
                    image,
                    bytes: *bytes,
                });
                self.drop_repeats(at);
                if self.pulls.len() > HISTORY {
                    self.pulls.pop_first();
                }
            }
            What::NamespaceMade { netns } => self.namespaces.note(netns, at, |known| keep_first(&mut known.made, at)),
            What::NamespaceRemoved { netns } => self.namespaces.note(netns, at, |it| keep_first(&mut it.removed, at)),
            What::NetworkReady { netns, interface, .. } if !netns.is_empty() => self.namespaces.note(netns, at, |it| {
                // Loopback comes first, so it sorts as the empty name.
                let this = (at, if interface == "lo" { String::new() } else { interface.clone() });
                let other = it.latest_network.get_or_insert_with(|| this.clone());
                self.networks_overlap |= other.0 != at && (other.0 < at) != (other.1 < this.1) && other.1 != this.1;
                *other = this.max(other.clone());
            }),
            What::StagingBegun { staging } => self.stagings.note(staging, at, |begun| *begun = Some(at).max(*begun)),
            What::ContainerLogLinked { id } => self.log_links.note(id, at, |linked| keep_first(linked, at)),
            What::PullIntent { image, ended } => remember(&mut self.intents, (at, *ended, image.clone())),
            What::Attachments { sandbox, attachments } => {
                self.attachments.note(sandbox, at, |it| *it = (at, attachments.clone()))
            }
            What::NodeBoot(boot) => self.boot = Some(*boot),
            What::Layer(stage) => remember(&mut self.layers, (at, *stage)),
            What::Claims(_) => remember(&mut self.checkpoints, (at, seen)),
            _ => {}
        }
        matches!(fact.what, What::ImagePulled { .. } | What::LeaseMade { .. } | What::LeaseGone { .. })
            || matches!(fact.what, What::PullIntent { .. } | What::PullDirectory { .. })
    }

    /// Whether only polling shows that an image has arrived.
    pub fn polls_images(&self) -> bool {
        !self.coverage.is_up(Source::Containerd)
    }

    /// containerd 1.6 announces a tag twice, and then the digest if that is new. A second pull takes longer, and its
    /// tag follows the digest.
    fn drop_repeats(&mut self, at: Time) {
        let near: Vec<&Pull> = self.pulls(at - RELEASE, at + RELEASE).take(REPEAT_REACH).collect();
        let is_repeated = |index: &usize| {
            let mut names = near[index + 1..].iter().filter(|other| image::is_alias(&near[*index].image, &other.image));
            names.next().filter(|next| next.image == near[*index].image).is_some_and(|next| {
                let digest_follows = names.next().is_some_and(|third| third.image != next.image);
                digest_follows || next.end.best.since(near[*index].end.best) < SIGNAL_MARGIN
            })
        };
        let repeated: Vec<_> =
            (0..near.len()).filter(is_repeated).map(|it| (near[it].end.best, near[it].image.clone())).collect();
        repeated.iter().for_each(|key| _ = self.pulls.remove(key));
    }

    /// The pulls that ended from `from` to `until`, in order.
    pub(super) fn pulls(&self, from: Time, until: Time) -> impl DoubleEndedIterator<Item = &Pull> + Clone {
        let range = (from, String::new())..(until.max(from) + Micros(1), String::new());
        self.pulls.range(range).map(|(_, pull)| pull)
    }

    pub(super) fn namespace(&self, name: &str) -> Namespace {
        self.namespaces.get(name).cloned().unwrap_or_default()
    }

    /// The times from `from` to `until` at which the kubelet wrote its DRA checkpoint, the latest first.
    pub(super) fn checkpoints(&self, from: Time, until: Time) -> impl Iterator<Item = Time> {
        self.saves(until).map(|(written, _)| written).take_while(move |&written| written >= from)
    }

    /// Since when the kubelet had been saving checkpoints at most `pause` apart, if it was still at it by `until`.
    pub(super) fn saving_since(&self, until: Time, pause: Micros) -> Option<Time> {
        let mut since = until;
        let unbroken = |&(written, seen): &(Time, Time)| std::mem::replace(&mut since, written) <= seen + pause;
        self.saves(until).take_while(unbroken).last().map(|(written, _)| written)
    }

    /// The latest first.
    fn saves(&self, until: Time) -> impl Iterator<Item = (Time, Time)> {
        self.checkpoints.range(..=(until, Time::MAX)).rev().copied()
    }
}
