//! The names by which several pods and their steps line up.

use super::Pod;
use crate::lifecycle::kind;

const TOKEN_VOLUME: &str = "kube-api-access";

impl Pod {
    /// A pod that has no workload stands for itself.
    pub fn workload_or_name(&self) -> &str {
        if self.workload_name.is_empty() { &self.name } else { &self.workload_name }
    }
}

/// A step's subject without the part that Kubernetes generates.
/// The token's volume is `kube-api-access-xxxxx`, and a claim made from a template is `POD-CLAIM-xxxxx`.
pub fn lasting_subject<'a>(kind: &str, subject: &'a str, pod: &str) -> &'a str {
    let Some((stem, _)) = subject.rsplit_once('-').filter(|(_, suffix)| is_generated(suffix)) else {
        return subject;
    };
    match stem.strip_prefix(pod).and_then(|rest| rest.strip_prefix('-')) {
        _ if stem == TOKEN_VOLUME => stem,
        Some(claim) if kind == kind::DRA || kind == kind::WAIT_BACKOFF => claim,
        _ => subject,
    }
}

/// Kubernetes draws five characters from an alphabet that cannot spell words.
fn is_generated(suffix: &str) -> bool {
    suffix.len() == 5 && suffix.chars().all(|character| "bcdfghjklmnpqrstvwxz2456789".contains(character))
}
