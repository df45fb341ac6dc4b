//! Whom to trust and whom to claim to be, from the PEM files that the standard variables name.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use hyper_rustls::ConfigBuilderExt;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};

use super::destination::Signal;
use crate::export::environment::Environment;

pub(super) fn read(environment: &Environment, signal: Signal) -> Result<ClientConfig> {
    let [authority, certificate, key] = ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"]
        .map(|setting| signal.variable(environment, &format!("OTEL_EXPORTER_OTLP_{setting}")));

    let builder = match certificates(environment, &authority)? {
        Some(certificates) => {
            let mut roots = RootCertStore::empty();
            for certificate in certificates {
                roots.add(certificate).with_context(|| format!("{authority} names an unusable certificate"))?;
            }
            builder().with_root_certificates(roots)
        }
        None => builder()
            .with_native_roots()
            .with_context(|| format!("this system trusts no certificate authority: set {authority}"))?,
    };

    match (certificates(environment, &certificate)?, environment.get(&key)) {
        (None, None) => Ok(builder.with_no_client_auth()),
        (Some(chain), Some(path)) => {
            // Not quoted: a key pasted in place of its path would reach the log.
            let secret = PrivateKeyDer::from_pem_file(path)
                .with_context(|| format!("{key} is not the path of a readable PEM private key"))?;
            builder.with_client_auth_cert(chain, secret).with_context(|| format!("{key} does not fit {certificate}"))
        }
        _ => bail!("{certificate} and {key} go together: set both or neither"),
    }
}

/// For a plain endpoint, where the system's roots would only take memory.
pub fn unused() -> ClientConfig {
    builder().with_root_certificates(RootCertStore::empty()).with_no_client_auth()
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is the one provider in this build")]
pub fn builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions of TLS")
}

fn certificates(environment: &Environment, name: &str) -> Result<Option<Vec<CertificateDer<'static>>>> {
    let Some(path) = environment.get(name) else { return Ok(None) };
    let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("{name}: cannot read {path:?}"))?;
    ensure!(!certificates.is_empty(), "{name}: {path:?} holds no PEM certificate");
    Ok(Some(certificates))
}
