//! The Unix socket, whose file's permissions are the only access control.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use axum::Router;
use futures::TryStreamExt;
use tokio::net::{UnixListener, UnixStream};
use tokio_stream::wrappers::UnixListenerStream;

use crate::serve::listener::{self, Rules};

const OWNER_AND_GROUP: u32 = 0o660;

pub async fn serve(path: &Path, routes: Router) -> Result<()> {
    if let Ok(existing) = fs::symlink_metadata(path) {
        ensure!(existing.file_type().is_socket(), "a file that is not a socket is in the way");
        match UnixStream::connect(path).await {
            Ok(_) => bail!("another program is listening there"),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path)?,
            Err(error) => return Err(error.into()),
        }
    }
    let socket = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(OWNER_AND_GROUP))?;
    tokio::spawn(listener::serve(
        UnixListenerStream::new(socket).map_ok(|stream| (stream, None)),
        Rules::STEPS,
        routes,
    ));
    Ok(())
}
