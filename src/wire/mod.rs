//! Clients generated from our own declarations in `proto/`. They hold read calls only.

#[expect(clippy::enum_variant_names, reason = "the names are CRI's")]
pub mod cri {
    tonic::include_proto!("runtime.v1");
}

pub mod containerd {
    pub mod containers {
        tonic::include_proto!("containerd.services.containers.v1");
    }

    pub mod events {
        tonic::include_proto!("containerd.services.events.v1");
    }

    pub mod images {
        tonic::include_proto!("containerd.services.images.v1");
    }

    pub mod leases {
        tonic::include_proto!("containerd.services.leases.v1");
    }
}
