//! Finds the end of a pull by polling: the image was absent, and now it is there.

use std::collections::{BTreeMap, BTreeSet};

use crate::lifecycle::fact::What;
use crate::lifecycle::time::Time;
use crate::observe::runtime::Runtime;
use crate::observe::supervisor::{Failure, Outlet};
use crate::system::clock;

#[derive(Default)]
pub struct Images {
    /// When each was last found absent.
    absent: BTreeMap<String, Time>,
    present: BTreeSet<String>,
}

impl Images {
    pub async fn look(&mut self, wanted: &BTreeSet<String>, runtime: &Runtime, outlet: &Outlet) -> Result<(), Failure> {
        self.present.retain(|image| wanted.contains(image));
        // One that is no longer wanted gets a last look: another source may have seen the pod move on.
        let open: BTreeSet<_> = wanted.difference(&self.present).chain(self.absent.keys()).cloned().collect();
        for image in open {
            let asked = clock::now();
            let found = runtime.image(&image).await?;
            let last_absent = self.absent.remove(&image);
            if let Some(found) = found {
                self.present.insert(image.clone());
                if let Some(last_absent) = last_absent {
                    let now = clock::now();
                    let pulled = What::ImagePulled { image, bytes: Some(found.size), slack: now.since(last_absent) };
                    outlet.send(now, "", pulled).await;
                }
            } else if wanted.contains(&image) {
                self.absent.insert(image, asked);
            }
        }
        Ok(())
    }
}
