//! Getting commands to their servers, and sending them again after a failure that allows it.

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
    retry: Retry,
}

/// What it takes to send a request again.
#[derive(Clone)]
struct Retry {
    /// The place of its reply among those of the exchange.
    index: usize,
    slot: u16,
    /// The script that it runs, until that has been sent with its source.
    script: Option<&'static Script>,
    /// Where a Cluster node sent it, and whether that was with an ASK.
    redirected: Option<(Arc<Link>, bool)>,
    may_resend: bool,
    tries: u8,
}

impl Request {
    pub fn new(command: Cmd, script: Option<&'static Script>, slot: u16) -> Self {
        Self {
            command,
            retry: Retry {
                index: 0,
                slot,
                script,
                redirected: None,
                may_resend: true,
                tries: 0,
            },
        }
    }
}

/// A reply for each request, in order. An error reply is an `Err`.
pub(super) async fn exchange(routes: &Routes, mut requests: Vec<Request>) -> Vec<RedisResult<Value>> {
    if requests.is_empty() {
        return Vec::new();
    }
    let mut replies = vec![Ok(Value::Nil); requests.len()];
    requests
        .iter_mut()
        .enumerate()
        .for_each(|(index, request)| request.retry.index = index);
    for (index, reply) in route(routes, requests).await {
        if reply.is_err() {
            routes.layout_in_doubt.notify_one();
        }
        replies[index] = reply;
    }
    replies
}

type Replies = Vec<(usize, RedisResult<Value>)>;

/// Sends one pipeline to each server, all at the same time.
fn route(routes: &Routes, requests: Vec<Request>) -> BoxFuture<'_, Replies> {
    Box::pin(async move {
        let table = routes.table().await;
        let (mut replies, mut batches) = (Vec::new(), Vec::<Batch>::new());
        for request in requests {
            let link = match &request.retry.redirected {
                Some((link, _)) => Ok(link),
                None => table
                    .as_ref()
                    .map_err(Clone::clone)
                    .and_then(|table| table.link_for(request.retry.slot)),
            };
            match link {
                Err(error) => replies.push((request.retry.index, Err(error))),
                Ok(link) => {
                    let place = batches
                        .iter()
                        .position(|batch| Arc::ptr_eq(&batch.link, link))
                        .unwrap_or_else(|| {
                            batches.push(Batch {
                                link: link.clone(),
                                commands: Pipeline::new(),
                                retries: Vec::new(),
                            });
                            batches.len() - 1
                        });
                    batches[place].add(request);
                }
            }
        }
        replies.extend(
            join_all(batches.into_iter().map(|batch| batch.deliver(routes)))
                .await
                .into_iter()
                .flatten(),
        );
        replies
    })
}

/// The requests that go to one server.
struct Batch {
    link: Arc<Link>,
    commands: Pipeline,
    /// One for each command. `None` for one whose reply is of no use.
    retries: Vec<Option<Retry>>,
}

impl Batch {
    fn add(&mut self, Request { command, retry }: Request) {
        if let Some((_, true)) = retry.redirected {
            self.commands.cmd("ASKING");
            self.retries.push(None);
        }
        self.commands.add_command(command);
        self.retries.push(Some(retry));
    }

    async fn deliver(self, routes: &Routes) -> Replies {
        let Self {
            link,
            commands,
            retries,
        } = self;
        let connection = match link.connection().await {
            Ok(connection) => connection,
            Err(error) => {
                return retries
                    .iter()
                    .flatten()
                    .map(|retry| (retry.index, Err(error.clone())))
                    .collect();
            }
        };
        let outcomes = super::spread(
            connection.send_all(&commands).await.map(Value::Array),
            retries.len(),
        );
        let (mut replies, mut again) = (Vec::with_capacity(retries.len()), Vec::new());
        for ((command, retry), outcome) in commands.cmd_iter().zip(retries).zip(outcomes) {
            let Some(mut retry) = retry else { continue };
            let next = || retry.next(command, &outcome, routes, &link, &connection);
            match matches!(outcome, Err(_) | Ok(Value::ServerError(_)))
                .then(next)
                .flatten()
            {
                Some(command) => again.push(Request { command, retry }),
                None => replies.push((retry.index, outcome.and_then(super::accept))),
            }
        }
        if !again.is_empty() {
            replies.extend(route(routes, again).await);
        }
        replies
    }
}

impl Retry {
    /// The command to send after this failure, if another try can help. Every command is safe to repeat.
    fn next(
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
            "NOSCRIPT" => Some(with_source(command, self.script.take()?)),
            code @ ("MOVED" | "ASK") if routes.access.kind == Kind::Cluster => {
                let address = cluster::redirection(error.details()?, &link.address)?;
                self.redirected = Some((routes.link_to(&address), code == "ASK"));
                routes.layout_in_doubt.notify_one();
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
fn with_source(by_digest: &Cmd, script: &Script) -> Cmd {
    let mut command = redis::cmd("EVAL").arg(script.source()).take();
    for argument in by_digest.args_iter().skip(2) {
        if let Arg::Simple(bytes) = argument {
            command.arg(bytes);
        }
    }
    command
}
