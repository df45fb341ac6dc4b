//! What the kernel, the kubelet and the runtime write.

use super::{Target, text, texts};
use crate::observe::fuzz::{cgroup, containerd, document, envelopes, mounts, tcp};

pub const TARGETS: &[Target] = &[
    Target::new("files", document, || {
        texts(&[
            r#"{"driverName": "d", "volumeHandle": "h"}"#,
            r#"{"Data": "{\"ClaimInfoStateList\": [{\"ClaimName\": \"c\", \"PodUIDs\": {\"u\": {}}, \"DriverState\": {\"d\": {}}}]}"}"#,
            r#"{"containerId": "s", "ifName": "eth0", "networkName": "n", "cniArgs": [["K8S_POD_UID", "u"]], "netns": "",
            "result": {"interfaces": [{"sandbox": "/run/netns/cni-1"}]}}"#,
        ])
    }),
    Target::new("mounts", mounts, || {
        texts(&["2 1 8:2 / /k/pods/u/volumes/kubernetes.io~csi/data/mount rw - ext4 /dev/b rw\n"])
    }),
    Target::new(
        "tcp",
        |input| tcp(&text(input)),
        || texts(&["0: 00000000:1F90 00000000:0000 0A", "1: 0000000000000000FFFF00000100007F:0050 0:0 0A"]),
    ),
    Target::new(
        "cgroup",
        |input| cgroup(&text(input)),
        || {
            texts(&[
                "usage_usec 9\nnr_periods 2\nnr_throttled 1\nthrottled_usec 5\noom_kill 1\nfull total=3\nmax 100000",
            ])
        },
    ),
    Target::new("containerd", containerd, envelopes),
];
