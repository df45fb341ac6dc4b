//! `ReportStep`: the only call that writes, and so served only on a Unix socket.

pub(super) mod check;
#[cfg(unix)]
mod socket;
#[cfg(all(test, unix))]
mod tests;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Context;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use futures::stream;
use http::StatusCode;
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tonic::{Code, Status};

use super::grpc::{self, Failure, REQUEST_TIMEOUT};
use super::json;
use super::record::Record;
use super::store::Store;
use crate::api::{ReportStepRequest, ReportStepResponse};
use crate::lifecycle::fact::{Fact, REPORTED_STEP_LIMIT, Source, What};
use crate::lifecycle::trace::{Outcome, TraceId};
use crate::system::clock;
use crate::system::sync::lock;

const REQUEST_LIMIT: usize = 16 << 10;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "steps")]
pub struct Options {
    /// Let programs on the node add steps to startups through a Unix socket at this path
    #[arg(long, env = "PODSPAN_REPORT_SOCKET", value_name = "PATH", help_heading = "Servers")]
    pub report_socket: Option<PathBuf>,
}

/// Turns requests into facts.
struct Intake {
    store: Store,
    facts: mpsc::Sender<Fact>,
    /// The steps taken so far for each startup under way.
    accepted: HashMap<TraceId, usize>,
}

type Shared = Arc<Mutex<Intake>>;

/// Serves the socket, if one is asked for, for as long as the runtime lives.
pub async fn start(options: &Options, store: Store, facts: mpsc::Sender<Fact>) -> anyhow::Result<()> {
    let Some(path) = &options.report_socket else { return Ok(()) };
    let routes = Router::new()
        .route("/api/v1/steps", post(over_json))
        .route("/podspan.v1.Steps/ReportStep", post(over_grpc))
        .merge(grpc::reflection("podspan.v1.Steps")?)
        .with_state(Arc::new(Mutex::new(Intake::new(store, facts))));
    let served = socket::serve(path, routes).await;
    served.with_context(|| format!("cannot listen on {} (choose another with --report-socket)", path.display()))
}

#[cfg(not(unix))]
mod socket {
    pub async fn serve(_: &std::path::Path, _: axum::Router) -> anyhow::Result<()> {
        anyhow::bail!("this system has no Unix sockets")
    }
}

impl Intake {
    fn new(store: Store, facts: mpsc::Sender<Fact>) -> Self {
        Self { store, facts, accepted: HashMap::new() }
    }

    fn report(&mut self, request: &ReportStepRequest) -> Result<ReportStepResponse, Status> {
        let (at, step) = check::step(request, clock::now())?;
        let named = |record: &Record| match &*request.uid {
            "" => *record.namespace == request.namespace && *record.pod == request.name,
            uid => &*record.uid == uid,
        };
        let startup = self.store.newest(named).ok_or_else(|| {
            Status::not_found("no startup of this pod is known on this node: check uid, or namespace and name")
        })?;
        if startup.outcome != Outcome::Starting {
            return Err(Status::failed_precondition("the pod's startup has ended"));
        }
        check::require(step.end >= startup.start, format!("end: is before the startup began, at {}", startup.start))?;

        self.accepted.retain(|trace_id, _| self.store.is_under_way(*trace_id));
        let accepted = self.accepted.entry(startup.trace_id).or_default();
        if *accepted >= REPORTED_STEP_LIMIT {
            let message = format!("the startup already has {REPORTED_STEP_LIMIT} reported steps, which is the limit");
            return Err(Status::failed_precondition(message));
        }
        let fact = Fact { at, source: Source::Reported, pod: startup.uid.into(), what: What::Reported(step) };
        self.facts.try_send(fact).map_err(|_| Status::resource_exhausted("the agent's queue is full: try again"))?;
        *accepted += 1;
        Ok(ReportStepResponse { trace_id: startup.trace_id.to_string() })
    }
}

async fn over_grpc(State(intake): State<Shared>, request: Request) -> Result<Response, Failure> {
    let request = grpc::read(request, REQUEST_LIMIT).await?;
    let response = lock(&intake).report(&request)?;
    Ok(grpc::reply(stream::iter(grpc::message(response.encode_to_vec().into()).map(Ok))))
}

async fn over_json(State(intake): State<Shared>, request: Request) -> Response {
    let status = match read_json(request).await.and_then(|request| lock(&intake).report(&request)) {
        Ok(response) => return Json(response).into_response(),
        Err(status) => status,
    };
    let code = match status.code() {
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::FailedPrecondition => StatusCode::CONFLICT,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::OutOfRange => StatusCode::PAYLOAD_TOO_LARGE,
        _ => StatusCode::BAD_REQUEST,
    };
    json::error(code, status.message())
}

async fn read_json(request: Request) -> Result<ReportStepRequest, Status> {
    let body = timeout(REQUEST_TIMEOUT, axum::body::to_bytes(request.into_body(), REQUEST_LIMIT))
        .await
        .map_err(|_| Status::invalid_argument("the body did not arrive in time"))?
        .map_err(|_| Status::out_of_range(format!("the body must be at most {REQUEST_LIMIT} bytes")))?;
    let Json(request) = Json::from_bytes(&body).map_err(|error| Status::invalid_argument(error.body_text()))?;
    Ok(request)
}
