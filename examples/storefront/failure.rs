//! What a client is told when its request fails.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use sqlx::error::ErrorKind;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

pub const NO_PRODUCT: Failure = Failure::Client(StatusCode::NOT_FOUND, "There is no such product");
pub const NO_SESSION: Failure = Failure::Client(StatusCode::UNAUTHORIZED, "Log in first");
pub const WRONG_PASSWORD: Failure = Failure::Client(StatusCode::UNAUTHORIZED, "Wrong name or password");

pub enum Failure {
    Client(StatusCode, &'static str),
    Cache(cofferdam::Error),
    Database(sqlx::Error),
}

impl From<cofferdam::Error> for Failure {
    fn from(error: cofferdam::Error) -> Self {
        Self::Cache(error)
    }
}

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        match error.as_database_error().map(|error| error.kind()) {
            Some(ErrorKind::UniqueViolation) => Self::Client(StatusCode::CONFLICT, "That name is taken"),
            Some(ErrorKind::CheckViolation) => {
                Self::Client(StatusCode::BAD_REQUEST, "A price can't be negative")
            }
            _ => Self::Database(error),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self {
            Self::Client(status, reason) => (status, reason).into_response(),
            Self::Cache(error) => error.into_response(),
            Self::Database(error) => {
                tracing::error!(%error, "a query failed");
                StatusCode::INTERNAL_SERVER_ERROR.into_response()
            }
        }
    }
}
