use axum::Json;
use axum::body::Body;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use stockade_api::{Code, Error, ErrorBody};

pub type Reply<T> = Result<T, Failure>;

pub struct Failure(pub Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.code.http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let may_pass =
            status == StatusCode::TOO_MANY_REQUESTS || matches!(self.0.code, Code::PortNotOpen | Code::Unavailable);
        let elsewhere = self.0.elsewhere.clone().map(|it| axum::Extension(crate::member::Elsewhere(it)));
        let mut response = (status, elsewhere, Json(ErrorBody { error: self.0 })).into_response();
        let extra = match status {
            _ if may_pass => Some((header::RETRY_AFTER, HeaderValue::from_static("1"))),
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            _ => None,
        };
        response.headers_mut().extend(extra);
        response
    }
}

pub fn json_lines(lines: impl Stream<Item = Vec<u8>> + Send + 'static) -> Response {
    let body = Body::from_stream(lines.map(Ok::<_, std::convert::Infallible>));
    ([(header::CONTENT_TYPE, "application/x-ndjson")], body).into_response()
}
