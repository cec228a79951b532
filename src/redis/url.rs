//! Where Redis is, and how to get in. Nothing here is `Debug`: it holds passwords.

use std::fmt;

use redis::{ConnectionAddr, IntoConnectionInfo};

use crate::error::{Error, Result};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

pub(super) struct Access {
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: i64,
}

pub(super) fn parse(url: &str) -> Result<(Address, Access)> {
    let bad = || Error::setting("url", "write it as `redis://[user:password@]host:port[/db]`");
    let info = url.into_connection_info().map_err(|_| bad())?;
    let ConnectionAddr::Tcp(host, port) = info.addr().clone() else { return Err(bad()) };
    let login = info.redis_settings();
    let (user, password) = (login.username().map(Into::into), login.password().map(Into::into));
    Ok((Address { host, port }, Access { user, password, database: login.db() }))
}
