//! The messages and clients generated from `proto/drive/plugins`.

pub mod csi {
    include!(concat!(env!("OUT_DIR"), "/drive/csi.v1.rs"));
}

pub mod dra {
    include!(concat!(env!("OUT_DIR"), "/drive/dra.rs"));
}

pub mod registration {
    include!(concat!(env!("OUT_DIR"), "/drive/pluginregistration.rs"));
}
