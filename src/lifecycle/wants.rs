//! What the engine would like the sources to look at now. An idle node wants nothing.

use std::collections::BTreeSet;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wants {
    /// The UIDs of the pods that are starting.
    pub starting: BTreeSet<String>,
    /// The images, as the specs spell them, whose pull is due or under way, unless they are cached.
    pub images: BTreeSet<String>,
}
