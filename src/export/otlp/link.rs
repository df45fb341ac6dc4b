//! Delivery to one destination: retries, and one warning for each spell of trouble.

use std::time::Duration;

use metrics::{Counter, counter};
use tokio::sync::watch;
use tokio::time::sleep;

use super::destination::Destination;
use super::transport::{Cause, Failure, Receipt, Request, Transport};
use crate::api::status::{Check, Checker, PATIENCE};
use crate::export::metrics::{Metrics, catalog};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// The longest pause that a receiver may ask for.
const LONGEST_THROTTLE: Duration = Duration::from_secs(600);
/// In characters, for what a receiver says.
const DETAIL_LIMIT: usize = 300;

pub struct Link {
    transport: Transport,
    closing: watch::Receiver<bool>,
    failures: Counter,
    /// What was last warned of, until a request is accepted whole.
    trouble: Option<Cause>,
    /// The last request was accepted whole, but with a warning.
    cautioned: bool,
    /// What the receiver last had against the data itself, which an empty request would not show.
    complaint: watch::Sender<Option<Check>>,
}

impl Link {
    pub fn new(destination: Destination, metrics: Metrics, closing: watch::Receiver<bool>) -> Self {
        let failures = metrics.record(|| counter!(catalog::EXPORT_FAILURES, "signal" => destination.signal.name()));
        let (transport, complaint) = (Transport::new(destination), watch::Sender::default());
        Self { transport, closing, failures, trouble: None, cautioned: false, complaint }
    }

    /// Its check sends a request with no data, so that a node on which no pod has started is checked too.
    pub fn checker(&self) -> Checker {
        let (destination, complaint) = (self.transport.destination.clone(), self.complaint.subscribe());
        Box::new(move || {
            let mut transport = Transport::new(Destination { timeout: PATIENCE, ..destination.clone() });
            let complaint = complaint.borrow().clone();
            Box::pin(async move {
                let failure = transport.send(&Request { resources: Vec::new() }).await.err();
                let destination = &transport.destination;
                let failing = failure.map(|failure| failing(destination, &failure)).or(complaint);
                vec![failing.unwrap_or_else(|| Check::ok(destination.signal.name()))]
            })
        })
    }

    /// Tries until the receiver has decided. Returns how many items it rejected from a request that
    /// it accepted, or `None` if it refused the request for good.
    pub async fn deliver(&mut self, request: &Request) -> Option<usize> {
        let mut backoff = FIRST_BACKOFF;
        loop {
            let failure = match self.transport.send(request).await {
                Ok(receipt) => return Some(self.accepted(&receipt)),
                Err(failure) => failure,
            };
            self.failed(&failure);
            sleep(failure.retry_after?.min(LONGEST_THROTTLE)).await;
            // On top of what was asked for, or every node that was told the same would return at once.
            let pause = backoff.mul_f64(rand::random_range(0.5..=1.0));
            tokio::select! {
                () = sleep(pause) => backoff = (backoff * 2).min(LONGEST_BACKOFF),
                // A long back-off would outlast the time that is left.
                Ok(()) = self.closing.changed() => backoff = FIRST_BACKOFF,
            }
        }
    }

    fn accepted(&mut self, receipt: &Receipt) -> usize {
        let rejected = usize::try_from(receipt.rejected).unwrap_or(0);
        if rejected > 0 {
            let detail = format!("{rejected} rejected: {}", receipt.message);
            self.failed(&Failure { cause: Cause::Other, detail, retry_after: None });
            return rejected;
        }
        let destination = &self.transport.destination;
        let signal = destination.signal.name();
        self.complaint.send_replace(None);
        if self.trouble.take().is_some() {
            tracing::info!("{signal} reach {destination} again");
        }
        let was_cautioned = std::mem::replace(&mut self.cautioned, !receipt.message.is_empty());
        if self.cautioned && !was_cautioned {
            tracing::warn!("{destination} accepts {signal}, but warns: {}", printable(&receipt.message));
        }
        0
    }

    fn failed(&mut self, failure: &Failure) {
        self.failures.increment(1);
        let of_the_data = matches!(failure.cause, Cause::TooLarge | Cause::Other);
        self.complaint.send_replace(of_the_data.then(|| failing(&self.transport.destination, failure)));
        if self.trouble.replace(failure.cause) == Some(failure.cause) {
            return;
        }
        let destination = &self.transport.destination;
        let detail = printable(&failure.detail);
        tracing::warn!(
            retrying = failure.retry_after.is_some(),
            "cannot send {} to {destination} over {} ({detail}): {}",
            destination.signal.name(),
            destination.protocol.name(),
            cure(destination, failure),
        );
    }
}

fn failing(destination: &Destination, failure: &Failure) -> Check {
    let (signal, protocol) = (destination.signal.name(), destination.protocol.name());
    let message = format!("cannot send {signal} to {destination} over {protocol}: {}", cure(destination, failure));
    Check::failing(signal, message, printable(&failure.detail))
}

fn printable(text: &str) -> String {
    text.trim().chars().filter(|it| !it.is_control()).take(DETAIL_LIMIT).collect()
}

fn cure(destination: &Destination, failure: &Failure) -> String {
    let other = destination.protocol.other();
    let switch = format!("set OTEL_EXPORTER_OTLP_PROTOCOL={}", other.name());
    match failure.cause {
        Cause::Unauthorised => "check the credentials in OTEL_EXPORTER_OTLP_HEADERS".to_owned(),
        Cause::TooLarge => "lower OTEL_BSP_MAX_EXPORT_BATCH_SIZE or raise the receiver's limit".to_owned(),
        Cause::Other => "see the receiver's log".to_owned(),
        Cause::Unreachable if failure.detail.to_lowercase().contains("certificate") => {
            "check OTEL_EXPORTER_OTLP_CERTIFICATE, and _CLIENT_CERTIFICATE and _CLIENT_KEY if it wants them".to_owned()
        }
        _ if destination.endpoint.port_u16() == Some(other.usual_port()) => {
            format!(
                "that port is usually for {}; {switch} or use port {}",
                other.name(),
                destination.protocol.usual_port()
            )
        }
        Cause::Unreachable | Cause::NotOtlp => format!(
            "check that an OTLP receiver of {} listens there and that the scheme is right; if it speaks {}, {switch}",
            destination.signal.name(),
            other.name(),
        ),
    }
}
