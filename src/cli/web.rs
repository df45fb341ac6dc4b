//! A startup's page in the user's browser.

use std::fmt::Display;
use std::io::{IsTerminal, Write, stdout};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::interruption;
use crate::api::Startup;
use crate::client::{Finder, Tunnel};
use crate::report::warn;

/// In a cluster it keeps a port open until Ctrl-C.
pub async fn show(finder: &Finder, startup: &Startup) -> Result<()> {
    let announce = |page: String| {
        writeln!(stdout(), "{page}")?;
        open(page);
        anyhow::Ok(())
    };
    let cluster = match finder {
        Finder::Cluster(cluster) => cluster,
        Finder::OneAgent { address, .. } => return announce(page(address, startup)),
        Finder::Backend { .. } => anyhow::bail!("only an agent has a page: leave out --web"),
    };
    let pod = startup.pod.as_ref().context("the startup names no pod")?;
    ensure!(!pod.node.is_empty(), "pod {} has no node yet, and so no agent's page: leave out --web", pod.name);
    let (tunnel, interrupted) = (Tunnel::open().await?, interruption()?);
    announce(page(tunnel.address, startup))?;
    warn(&format!("forwarding to the agent on {} until Ctrl-C", pod.node));
    tokio::select! {
        failed = tunnel.serve(cluster, &pod.node) => match failed? {},
        () = interrupted => Ok(()),
    }
}

pub fn page(address: impl Display, startup: &Startup) -> String {
    format!("http://{address}/?startup={}", utf8_percent_encode(&startup.trace_id, NON_ALPHANUMERIC))
}

/// Does nothing in a script, or with no desktop.
pub fn open(page: String) {
    let has_display = ["DISPLAY", "WAYLAND_DISPLAY"].into_iter().filter_map(std::env::var_os).any(|it| !it.is_empty());
    let opener = match std::env::consts::OS {
        _ if !stdout().is_terminal() => return,
        "macos" => "open",
        "windows" => "explorer",
        _ if has_display => "xdg-open",
        _ => return,
    };
    match Command::new(opener).arg(page).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn() {
        // The opener may last as long as the browser does.
        Ok(mut child) => drop(std::thread::spawn(move || child.wait())),
        Err(error) => warn(&format!("cannot run {opener}, so open the page yourself: {error}")),
    }
}
