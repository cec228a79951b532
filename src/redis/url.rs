//! Where Redis is, and how to get in. Nothing here is `Debug`, and no error quotes the URL: it holds
//! passwords.

use std::{collections::HashMap, fmt};

use url::Url;

use super::tls::Tls;
use crate::error::{Error, Result, require};

/// What is at the other end of a connection.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Server,
    Sentinel,
    Cluster,
    Proxy,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Server, Self::Sentinel, Self::Cluster, Self::Proxy];

    fn suffix(self) -> &'static str {
        ["", "+sentinel", "+cluster", "+proxy"][self as usize]
    }

    pub fn usage(self) -> &'static str {
        match self {
            Self::Server => "`redis://[user:password@]host:port[/db]`",
            Self::Sentinel => "`redis+sentinel://[user:password@]host:port,host:port/service[/db]`",
            Self::Cluster => "`redis+cluster://[user:password@]host:port,host:port`",
            Self::Proxy => "`redis+proxy://[:password@]host:port`",
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(f, "[{host}]:{port}")
        } else {
            write!(f, "{host}:{port}")
        }
    }
}

#[derive(Clone)]
pub(super) struct Access {
    pub kind: Kind,
    pub user: Option<String>,
    pub password: Option<Vec<u8>>,
    pub database: u32,
    pub tls: Option<Tls>,
}

pub(super) struct Target {
    /// As the URL lists them.
    pub addresses: Vec<Address>,
    /// To the servers that hold the data.
    pub access: Access,
    /// The service's name, and the access to its sentinels.
    pub sentinels: Option<(String, Access)>,
}

pub(super) fn parse(text: &str) -> Result<Target> {
    let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
    let (secure, suffix) = match scheme.strip_prefix("rediss") {
        Some(suffix) => (true, Some(suffix)),
        None => (false, scheme.strip_prefix("redis")),
    };
    let kind = Kind::ALL
        .into_iter()
        .find(|kind| Some(kind.suffix()) == suffix)
        .ok_or_else(|| {
            Error::setting(
                "url",
                "begin it with `redis://`, `redis+sentinel://`, `redis+cluster://` or `redis+proxy://`",
            )
        })?;
    let malformed = || Error::setting("url", format!("write it as {}, percent-encoded", kind.usage()));

    let urls = one_for_each_host(rest).ok_or_else(malformed)?;
    let default_port = if kind == Kind::Sentinel { 26379 } else { 6379 };
    let addresses = urls
        .iter()
        .map(|url| address(url, default_port))
        .collect::<Option<_>>()
        .ok_or_else(malformed)?;
    let url = &urls[0];
    let path: Vec<_> = url.path().split('/').filter(|part| !part.is_empty()).collect();
    let (service, database) = match (kind, urls.len(), &path[..]) {
        (Kind::Sentinel, _, [service]) => (Some(service), "0"),
        (Kind::Sentinel, _, [service, database]) => (Some(service), *database),
        (Kind::Server, 1, [database]) => (None, *database),
        (Kind::Server | Kind::Proxy, 1, [] | ["0"]) | (Kind::Cluster, _, [] | ["0"]) => (None, "0"),
        _ => return Err(malformed()),
    };
    let database = database.parse().map_err(|_| malformed())?;
    let user = Some(decode_text(url.username())).filter(|user| !user.is_empty());
    require(
        kind != Kind::Proxy || user.is_none(),
        "url",
        "twemproxy takes no user name; write `:password@host`",
    )?;

    // Not as a form, where a plus sign in a password would become a space.
    let pairs = url.query().into_iter().flat_map(|query| query.split('&'));
    let mut options: HashMap<_, _> = pairs
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
        .collect();
    let mut option = |name| options.remove(name).map(decode_text);
    let tls = secure
        .then(|| Tls::new(option("ca"), option("cert"), option("key")))
        .transpose()?;
    let access = Access {
        kind,
        user,
        password: url.password().map(decode),
        database,
        tls,
    };
    let sentinels = service.map(|service| {
        let (user, password) = (
            option("sentinel_user"),
            option("sentinel_password").map(Vec::from),
        );
        (
            decode_text(service),
            Access {
                user,
                password,
                database: 0,
                ..access.clone()
            },
        )
    });
    require(
        options.is_empty(),
        "url",
        "its only options are `ca`, `cert` and `key` with `rediss`, and `sentinel_user` and `sentinel_password` with `+sentinel`",
    )?;
    let kind = if sentinels.is_some() { Kind::Server } else { kind };
    Ok(Target {
        addresses,
        access: Access { kind, ..access },
        sentinels,
    })
}

/// A list of hosts is not URL syntax, so each host makes a URL of its own.
fn one_for_each_host(rest: &str) -> Option<Vec<Url>> {
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let url = |host| Url::parse(&format!("redis://{login}{host}{tail}")).ok();
    hosts
        .split(',')
        .map(|host| url(host).filter(|url| url.fragment().is_none()))
        .collect()
}

fn address(url: &Url, default_port: u16) -> Option<Address> {
    let host = url.host_str()?.trim_matches(['[', ']']).into();
    Some(Address {
        host,
        port: url.port().unwrap_or(default_port),
    })
}

fn decode(text: &str) -> Vec<u8> {
    percent_encoding::percent_decode_str(text).collect()
}

fn decode_text(text: &str) -> String {
    String::from_utf8_lossy(&decode(text)).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_of_a_url_is_read() {
        let url = "redis+sentinel://app:p%40ss,word@one,[::1]:7/my%20shop/3?sentinel_password=a+b%26";
        let Target {
            addresses,
            access,
            sentinels,
        } = parse(url).unwrap();
        assert_eq!(
            addresses.iter().map(Address::to_string).collect::<Vec<_>>(),
            ["one:26379", "[::1]:7"]
        );
        assert_eq!(
            (access.user.unwrap(), access.password.unwrap(), access.database),
            ("app".into(), "p@ss,word".into(), 3)
        );
        let (service, access) = sentinels.unwrap();
        assert_eq!(
            (service, access.user, access.password.unwrap()),
            ("my shop".into(), None, "a+b&".into())
        );
    }

    #[test]
    fn a_bad_url_is_refused_without_being_quoted() {
        for url in [
            "secret",
            "redis://",
            "http://:secret@host",
            "redis://:secret@one,two",
            "redis://app:1/secret@host",
            "redis://app:1?secret@host",
            "redis://app:1#secret@host",
            "redis://:secret@host?ca=file",
            "redis+sentinel://:secret@host",
            "redis+cluster://:secret@host/1",
            "redis+cluster://:secret@host,",
            "redis+proxy://app:secret@host",
        ] {
            let error = parse(url).err().unwrap_or_else(|| panic!("{url} was accepted"));
            assert!(
                matches!(error, Error::Setting { name: "url", .. }) && !error.to_string().contains("secret")
            );
        }
    }
}
