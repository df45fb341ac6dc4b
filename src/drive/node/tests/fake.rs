//! A CSI or DRA driver on a Unix socket, which remembers its calls.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use axum::extract::{Request, State};
use prost::Message;
use tokio::net::UnixListener;
use tonic::Status;
use tonic_prost::ProstCodec;

use super::super::wire::csi::{NodePublishVolumeRequest, NodeUnpublishVolumeRequest};
use super::super::wire::dra::{self, prepare_response, unprepare_response};
use super::super::wire::registration::PluginInfo;
use super::Node;

#[derive(Default)]
pub struct Driver {
    info: PluginInfo,
    failing: AtomicBool,
    /// Each call's path and encoded request.
    calls: Mutex<Vec<(String, Vec<u8>)>>,
}

type Reply = http::Response<tonic::body::Body>;

impl Driver {
    pub fn start(node: &Node, kind: &str, name: &str, version: &str) -> Arc<Self> {
        let info = PluginInfo {
            r#type: kind.into(),
            name: name.into(),
            supported_versions: vec![version.into()],
            ..PluginInfo::default()
        };
        let driver = Arc::new(Self { info, ..Self::default() });
        let listener = UnixListener::bind(node.path("plugins_registry").join(name)).unwrap();
        let router = axum::Router::new().fallback(serve).with_state(driver.clone());
        tokio::spawn(axum::serve(listener, router).into_future());
        driver
    }

    pub fn fail(&self, failing: bool) {
        self.failing.store(failing, Ordering::Relaxed);
    }

    pub fn requests<M: Message + Default>(&self, path_ending: &str) -> Vec<M> {
        let calls = self.calls.lock().unwrap();
        let calls = calls.iter().filter(|(path, _)| path.ends_with(path_ending));
        calls.map(|(_, request)| M::decode(request.as_slice()).unwrap()).collect()
    }

    async fn answer<M, R>(&self, request: Request, reply: impl Fn(M) -> Result<R, Status>) -> Reply
    where
        M: Message + Default + 'static,
        R: Message + 'static,
    {
        let path = request.uri().path().to_owned();
        let service = tower::service_fn(|request: tonic::Request<M>| {
            self.calls.lock().unwrap().push((path.clone(), request.get_ref().encode_to_vec()));
            std::future::ready(reply(request.into_inner()).map(tonic::Response::new))
        });
        tonic::server::Grpc::new(ProstCodec::default()).unary(service, request).await
    }
}

async fn serve(State(driver): State<Arc<Driver>>, request: Request) -> Reply {
    let error = if driver.failing.load(Ordering::Relaxed) { "it is away" } else { "" };
    let outcome = || if error.is_empty() { Ok(()) } else { Err(Status::internal(error)) };
    let method = request.uri().path().rsplit('/').next().unwrap().to_owned();
    match method.as_str() {
        "GetInfo" => driver.answer(request, |(): ()| Ok(driver.info.clone())).await,
        "NodePublishVolume" => driver.answer(request, |_: NodePublishVolumeRequest| outcome()).await,
        "NodeUnpublishVolume" => driver.answer(request, |_: NodeUnpublishVolumeRequest| outcome()).await,
        "NodePrepareResources" => {
            let devices = ["gpu/large", "nic"].map(|name| dra::Device {
                request_names: vec![name.into()],
                cdi_device_ids: vec![format!("test/device={name}")],
            });
            let result = prepare_response::Result { devices: devices.into(), error: error.into() };
            driver.answer(request, |claims| Ok(dra::PrepareResponse { claims: for_each(claims, &result) })).await
        }
        "NodeUnprepareResources" => {
            let result = unprepare_response::Result { error: error.into() };
            driver.answer(request, |claims| Ok(dra::UnprepareResponse { claims: for_each(claims, &result) })).await
        }
        _ => Status::unimplemented(method).into_http(),
    }
}

fn for_each<T: Clone>(request: dra::Claims, result: &T) -> std::collections::HashMap<String, T> {
    request.claims.into_iter().map(|claim| (claim.uid, result.clone())).collect()
}
