//! Multus's attachments. It lists them before it begins, adds them in turn, and stops at the first that fails.

use super::{EvidenceWindow, lags};
use crate::lifecycle::bounds::Bounds;
use crate::lifecycle::evidence::Sandbox;
use crate::lifecycle::fact::Source;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::{key, kind};

/// One operation for each that has begun; nothing if the sandbox is not Multus's. The last may have no end.
pub fn attachments(window: &EvidenceWindow<'_>, id: &str, sandbox: &Sandbox) -> Option<Vec<Operation>> {
    let ((listed, attachments), gauge) = (window.node.attachments.get(id)?, window.set_up_gauge());
    let (mut previous, mut operations) = (Some(*listed), Vec::new());
    for attachment in attachments {
        let Some(turn) = previous else { break };
        previous = sandbox.networks.get(&attachment.interface).map(|(ready, _)| *ready);
        let start = lags::PLUGIN_START.after(Bounds::file(turn), gauge);
        let end = previous.map(|ready| lags::PLUGIN_END.before(Bounds::file(ready), gauge));
        let network = operations.push_mut(Operation::new(kind::NETWORK, &attachment.interface, start, end));
        network.set(key::NETWORK_NAME, &*attachment.name);
    }
    Some(operations)
}

/// Settles the attachment that has no result, in a sandbox that has ended.
pub fn close(sandbox: &mut Operation) {
    let Some(end) = sandbox.end else { return };
    let Some(last) = sandbox.parts.pop_if(|last| last.end.is_none()) else { return };
    // Multus takes the earlier ones down before it answers. In a sandbox that came up, a result was merely missed.
    let end = Bounds { source: Source::Inferred, ..end.or_at(last.start.best) };
    let failed = sandbox.failure.clone().map(|failure| Operation { end: Some(end), failure: Some(failure), ..last });
    sandbox.parts.extend(failed);
}
