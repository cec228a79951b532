//! Users, their sessions, and a page that is cached for each of them alone.

use axum::{
    Extension, Json,
    extract::{Request, State},
    http::header,
    middleware::Next,
    response::{IntoResponse, Response},
};
use headers::{Cookie, HeaderMapExt};
use serde::Deserialize;

use crate::{
    Shop,
    failure::{NO_SESSION, Result, WRONG_PASSWORD},
};

#[derive(Clone)]
pub struct User {
    pub name: String,
    token: String,
}

#[derive(Deserialize)]
pub struct Login {
    name: String,
    password: String,
}

pub async fn sign_up(State(shop): State<Shop>, Json(login): Json<Login>) -> Result<impl IntoResponse> {
    let insert = sqlx::query("INSERT INTO users VALUES ($1, crypt($2, gen_salt('bf', 10)))");
    insert
        .bind(&login.name)
        .bind(&login.password)
        .execute(&shop.db)
        .await?;
    log_in(State(shop), Json(login)).await
}

pub async fn log_in(State(shop): State<Shop>, Json(login): Json<Login>) -> Result<impl IntoResponse> {
    let insert = sqlx::query_scalar(
        "INSERT INTO sessions (name)
         SELECT name FROM users WHERE name = $1 AND password_hash = crypt($2, password_hash)
         RETURNING token",
    );
    let token = insert
        .bind(login.name)
        .bind(login.password)
        .fetch_optional(&shop.db)
        .await?;
    let token: String = token.ok_or(WRONG_PASSWORD)?;
    Ok([(
        header::SET_COOKIE,
        format!("session={token}; Path=/; HttpOnly; SameSite=Strict"),
    )])
}

pub async fn log_out(State(shop): State<Shop>, Extension(user): Extension<User>) -> Result<()> {
    sqlx::query("DELETE FROM sessions WHERE token = $1")
        .bind(user.token)
        .execute(&shop.db)
        .await?;
    Ok(())
}

/// Leaves the [`User`] in the request, where the handlers and the layer's `identity` find it.
pub async fn require_session(State(shop): State<Shop>, mut request: Request, next: Next) -> Result<Response> {
    let cookies: Cookie = request.headers().typed_get().ok_or(NO_SESSION)?;
    let token = cookies.get("session").ok_or(NO_SESSION)?.to_owned();
    let find = sqlx::query_scalar("SELECT name FROM sessions WHERE token = $1 AND expires > now()");
    let name = find
        .bind(&token)
        .fetch_optional(&shop.db)
        .await?
        .ok_or(NO_SESSION)?;
    request.extensions_mut().insert(User { name, token });

    // Added outside our cache, so it binds only the caches beyond, which don't know who is calling.
    Ok((
        [(header::CACHE_CONTROL, "private, no-cache")],
        next.run(request).await,
    )
        .into_response())
}

pub async fn page(Extension(user): Extension<User>) -> String {
    format!("Hello, {}\n", user.name)
}
