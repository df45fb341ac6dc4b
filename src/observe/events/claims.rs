//! Which PersistentVolume each claim of a troubled pod is bound to. The node names a claimed volume only by that.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{Api, Client};
use tokio::time::timeout;

use super::TIMEOUT;
use super::schedule::Read;
use crate::convert;
use crate::lifecycle::fact::What;
use crate::observe::supervisor::{Failure, Outlet};
use crate::system::clock;

/// The most claims that are looked up with one read of Events.
const AT_A_TIME: usize = 4;

/// The answers only put the right names on steps, so a failure takes no source down.
pub async fn look_up(client: &Client, read: &Read, outlet: &Outlet) {
    let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &read.namespace);
    for claim in read.claims.iter().take(AT_A_TIME) {
        match timeout(TIMEOUT, claims.get_opt(claim)).await {
            Ok(Ok(found)) => {
                if let Some(volume) = found.and_then(|found| found.spec?.volume_name) {
                    let bound = What::ClaimBound { claim: claim.clone(), volume: convert::cut(&volume) };
                    outlet.send(clock::now(), &read.pod, bound).await;
                }
            }
            Ok(Err(error)) => {
                let advice = "cannot tell a stalled pod's claims apart: grant `get` on `persistentvolumeclaims`";
                return outlet.report(&Failure::new(advice, error));
            }
            Err(_) => return,
        }
    }
}
