//! Getting commands to their servers, and trying again where that is the cure.

use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all};
use redis::{Arg, Cmd, Pipeline, Value};

use super::{
    RedisResult, Script, cluster, connection::Connection, link::Link, proxy, routes::Routes, url::Kind,
};

/// Enough for a resend, a MOVED, an ASK, and a script that the last server lacks.
const MAX_TRIES: u8 = 5;

pub(super) struct Request {
    command: Cmd,
    trip: Trip,
}

#[derive(Clone)]
struct Trip {
    /// The place of its reply.
    index: usize,
    slot: u16,
    /// Until it has been spelled out.
    script: Option<&'static Script>,
    /// Where a Cluster node sent it, and whether that was with an ASK.
    redirected: Option<(Arc<Link>, bool)>,
    may_resend: bool,
    tries: u8,
}

impl Request {
    pub fn new(command: Cmd, script: Option<&'static Script>, slot: u16) -> Self {
        Self { command, trip: Trip { index: 0, slot, script, redirected: None, may_resend: true, tries: 0 } }
    }
}

/// A reply for each request, in order. An error reply is an `Err`.
pub(super) async fn exchange(routes: &Routes, mut requests: Vec<Request>) -> Vec<RedisResult<Value>> {
    if requests.is_empty() {
        return Vec::new();
    }
    let mut replies = vec![Ok(Value::Nil); requests.len()];
    requests.iter_mut().enumerate().for_each(|(index, request)| request.trip.index = index);
    for (index, reply) in route(routes, requests).await {
        if reply.is_err() {
            routes.suspected.notify_one();
        }
        replies[index] = reply;
    }
    replies
}

type Replies = Vec<(usize, RedisResult<Value>)>;

/// One pipeline for each server, side by side.
fn route(routes: &Routes, requests: Vec<Request>) -> BoxFuture<'_, Replies> {
    Box::pin(async move {
        let table = routes.table().await;
        let (mut replies, mut parcels) = (Vec::new(), Vec::<Parcel>::new());
        for request in requests {
            let link = match &request.trip.redirected {
                Some((link, _)) => Ok(link),
                None => {
                    table.as_ref().map_err(Clone::clone).and_then(|table| table.link_for(request.trip.slot))
                }
            };
            match link {
                Err(error) => replies.push((request.trip.index, Err(error))),
                Ok(link) => {
                    let place = parcels
                        .iter()
                        .position(|parcel| Arc::ptr_eq(&parcel.link, link))
                        .unwrap_or_else(|| {
                            parcels.push(Parcel {
                                link: link.clone(),
                                commands: Pipeline::new(),
                                trips: Vec::new(),
                            });
                            parcels.len() - 1
                        });
                    parcels[place].add(request);
                }
            }
        }
        replies.extend(
            join_all(parcels.into_iter().map(|parcel| parcel.deliver(routes))).await.into_iter().flatten(),
        );
        replies
    })
}

struct Parcel {
    link: Arc<Link>,
    commands: Pipeline,
    /// One for each command. `None` for one whose reply is of no use.
    trips: Vec<Option<Trip>>,
}

impl Parcel {
    fn add(&mut self, Request { command, trip }: Request) {
        if let Some((_, true)) = trip.redirected {
            self.commands.cmd("ASKING");
            self.trips.push(None);
        }
        self.commands.add_command(command);
        self.trips.push(Some(trip));
    }

    async fn deliver(self, routes: &Routes) -> Replies {
        let Self { link, commands, trips } = self;
        let connection = match link.connection().await {
            Ok(connection) => connection,
            Err(error) => {
                return trips.iter().flatten().map(|trip| (trip.index, Err(error.clone()))).collect();
            }
        };
        let outcomes = super::spread(connection.send_all(&commands).await.map(Value::Array), trips.len());
        let (mut replies, mut again) = (Vec::with_capacity(trips.len()), Vec::new());
        for ((command, trip), outcome) in commands.cmd_iter().zip(trips).zip(outcomes) {
            let Some(mut trip) = trip else { continue };
            let cure = || trip.cure(command, &outcome, routes, &link, &connection);
            match matches!(outcome, Err(_) | Ok(Value::ServerError(_))).then(cure).flatten() {
                Some(command) => again.push(Request { command, trip }),
                None => replies.push((trip.index, outcome.and_then(super::accept))),
            }
        }
        if !again.is_empty() {
            replies.extend(route(routes, again).await);
        }
        replies
    }
}

impl Trip {
    /// What to send next, if this failure has a cure. Every command is safe to repeat.
    fn cure(
        &mut self,
        command: &Cmd,
        failure: &RedisResult<Value>,
        routes: &Routes,
        link: &Link,
        connection: &Connection,
    ) -> Option<Cmd> {
        self.tries = Some(self.tries + 1).filter(|tries| *tries < MAX_TRIES)?;
        let Ok(Value::ServerError(error)) = failure else {
            return std::mem::take(&mut self.may_resend).then(|| command.clone());
        };
        match error.code() {
            "NOSCRIPT" => Some(spell_out(command, self.script.take()?)),
            code @ ("MOVED" | "ASK") if routes.access.kind == Kind::Cluster => {
                let address = cluster::redirection(error.details()?, &link.address)?;
                self.redirected = Some((routes.link_to(&address), code == "ASK"));
                routes.suspected.notify_one();
                Some(command.clone())
            }
            code => {
                if matches!(code, "READONLY" | "NOAUTH") || proxy::is_stall(error) {
                    connection.close();
                }
                None
            }
        }
    }
}

/// Turns EVALSHA into EVAL, which also teaches the server the script. Proxies refuse SCRIPT LOAD.
fn spell_out(by_digest: &Cmd, script: &Script) -> Cmd {
    let mut command = redis::cmd("EVAL").arg(script.source()).take();
    for argument in by_digest.args_iter().skip(2) {
        if let Arg::Simple(bytes) = argument {
            command.arg(bytes);
        }
    }
    command
}
