//! Getting commands to their server, and trying again where that is the cure.

use redis::{Arg, Cmd, Value};

use super::{RedisError, RedisResult, Script, link::Link};

pub(super) struct Request {
    pub command: Cmd,
    pub script: Option<&'static Script>,
}

impl Request {
    /// Turns EVALSHA into EVAL, which also teaches the server the script. Proxies refuse SCRIPT LOAD.
    fn spell_out(&mut self) {
        let Some(script) = self.script.take() else { return };
        let mut command = redis::cmd("EVAL").arg(script.source()).take();
        for argument in self.command.args_iter().skip(2) {
            if let Arg::Simple(bytes) = argument {
                command.arg(bytes);
            }
        }
        self.command = command;
    }
}

pub(super) async fn exchange(link: &Link, mut request: Request) -> RedisResult<Value> {
    let mut may_resend = true;
    loop {
        let connection = link.connection().await?;
        match connection.send(&request.command).await {
            Ok(Value::ServerError(error)) if error.code() == "NOSCRIPT" && request.script.is_some() => {
                request.spell_out()
            }
            Ok(Value::ServerError(error)) => {
                if error.code() == "READONLY" {
                    connection.close();
                }
                return Err(RedisError::refusal(error.code(), error.details().unwrap_or_default()));
            }
            Err(_) if may_resend => may_resend = false,
            reply => return reply,
        }
    }
}
