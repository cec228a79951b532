//! Stands in for `tls.rs` when that feature is off.

use tokio::net::TcpStream;

use crate::error::{Error, Result};

#[derive(Clone)]
pub(super) enum Tls {}

impl Tls {
    pub fn new(_ca: Option<String>, _cert: Option<String>, _key: Option<String>) -> Result<Self> {
        Err(Error::setting("url", "`rediss` needs cofferdam's `tls` feature"))
    }

    pub async fn secure(&self, _host: &str, _socket: TcpStream) -> std::io::Result<TcpStream> {
        match *self {}
    }
}
