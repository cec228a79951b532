//! Making sure that a new connection is to what the URL says, and can do all that a cache needs.
//! A socket that opens proves nothing: a frozen server accepts them too.

use std::{collections::HashMap, time::Duration};

use redis::Value;

use super::{
    RedisError, RedisResult, Script,
    connection::{Connection, Ending},
    parse, proxy,
    script::EVEN_WHEN_FULL,
    tls::Tls,
    url::{Access, Address, Kind},
};

/// Fails on a replica, on a server that is too old, and for a user who lacks a permission.
pub(super) static PROBE: Script = Script::new(&[EVEN_WHEN_FULL, include_str!("probe.lua")]);

/// How long the search for a better error may delay the next attempt.
const DIAGNOSIS: Duration = Duration::from_secs(1);

/// A connection that is ready for work.
pub(super) async fn establish(address: &Address, access: &Access) -> RedisResult<Connection> {
    let connection = open(address, access).await?;
    match access.kind {
        Kind::Server | Kind::Cluster => parse(connection.send(&PROBE.with_source(&[])).await?)?,
        Kind::Proxy => proxy::probe(&connection).await?,
        Kind::Sentinel => {}
    }
    Ok(connection)
}

/// A connection that is logged in, to a master or a replica.
pub(super) async fn open(address: &Address, access: &Access) -> RedisResult<Connection> {
    let connection = match Connection::open(address, access.tls.as_ref()).await {
        Err(_) if access.tls.is_some() && answers_ping(address, None).await => {
            return Err(RedisError::misconfigured(format_args!(
                "Redis at {address} has no TLS on that port; give its TLS port, or write `redis` for `rediss`"
            )));
        }
        opened => opened?,
    };
    match log_in(&connection, address, access).await {
        Err(error) if connection.is_closed() && connection.closed().await.0 == Ending::Closed => {
            Err(explain_hang_up(address, access, error).await)
        }
        result => result.map(|()| connection),
    }
}

async fn log_in(connection: &Connection, address: &Address, access: &Access) -> RedisResult<()> {
    let mut refused = false;
    if access.user.is_some() || access.password.is_some() {
        let password = access.password.as_deref().unwrap_or_default();
        let reply = connection
            .send(redis::cmd("AUTH").arg(&access.user).arg(password))
            .await?;
        refused = matches!(reply, Value::ServerError(_));
    }
    if access.kind != Kind::Proxy {
        match connection.send(redis::cmd("HELLO").arg(2)).await? {
            Value::ServerError(error) if error.code() == "NOAUTH" => refused = true,
            Value::ServerError(error) if error.to_string().contains("unknown command") => {
                return Err(RedisError::too_old());
            }
            hello => match kind_of(parse(hello)?)? {
                kind if kind == access.kind => {}
                kind => return Err(wrong_kind(address, kind)),
            },
        }
    }
    match (refused, access.kind) {
        (true, Kind::Sentinel) => Err(RedisError::misconfigured(format_args!(
            "the sentinel at {address} refused the password (authentication failed); \
             give its own as `?sentinel_password=`, percent-encoded"
        ))),
        (true, _) => Err(RedisError::wrong_password()),
        _ if access.database == 0 => Ok(()),
        _ => parse(connection.send(redis::cmd("SELECT").arg(access.database)).await?)
            .map_err(RedisError::misconfigured),
    }
}

fn kind_of(mut hello: HashMap<String, Value>) -> RedisResult<Kind> {
    Ok(
        match parse::<String>(hello.remove("mode").unwrap_or(Value::Okay))?.as_str() {
            "sentinel" => Kind::Sentinel,
            "cluster" => Kind::Cluster,
            _ => Kind::Server,
        },
    )
}

/// twemproxy hangs up on a HELLO, but answers a PING.
async fn explain_hang_up(address: &Address, access: &Access, error: RedisError) -> RedisError {
    match &access.tls {
        _ if access.kind != Kind::Proxy && answers_ping(address, access.tls.as_ref()).await => {
            wrong_kind(address, Kind::Proxy)
        }
        Some(_) => RedisError::passing(format_args!(
            "{error}; if it wants a client certificate, add `cert=FILE&key=FILE`"
        )),
        None => RedisError::passing(format_args!(
            "{error}; if it wants TLS, begin the URL with `rediss`"
        )),
    }
}

/// Sends no password, so it is safe without TLS.
async fn answers_ping(address: &Address, tls: Option<&Tls>) -> bool {
    let ping = async {
        Connection::open(address, tls)
            .await?
            .send(&redis::cmd("PING"))
            .await
    };
    matches!(tokio::time::timeout(DIAGNOSIS, ping).await, Ok(Ok(_)))
}

fn wrong_kind(address: &Address, found: Kind) -> RedisError {
    let what = match found {
        Kind::Server => "a plain Redis server",
        Kind::Sentinel => "a sentinel",
        Kind::Cluster => "a node of a Redis Cluster",
        Kind::Proxy => "a proxy, such as twemproxy",
    };
    RedisError::misconfigured(format_args!(
        "{address} is {what}; write the URL as {}",
        found.usage()
    ))
}
