//! axum handlers under the attribute.

use axum::extract::{Path, Request, State};
use axum::handler::Handler;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use fnlock::{Error, Locks, distributed_lock};

use crate::errors::{Seen, check_every_kind};

#[tokio::test]
async fn every_error_has_its_status_and_hides_its_details() {
    check_every_kind(async |error| {
        let (head, body) = error.into_response().into_parts();
        assert!(head.extensions.get::<Error>().is_some());
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        let retry_after = head.headers.get("retry-after");
        Seen {
            status: head.status.as_u16(),
            retry_after: retry_after.map(|value| value.to_str().unwrap().to_owned()),
            text: format!("{:?} {body:?}", head.headers),
        }
    })
    .await;
}

#[tokio::test]
async fn handlers_of_every_return_type_answer_a_busy_lock() {
    macro_rules! statuses {
        ($output:ty, $value:expr $(, $($option:tt)*)?) => {{
            #[distributed_lock(key = "order:<id>", locks = locks $(, $($option)*)?)]
            async fn handler(State(locks): State<Locks>, Path(id): Path<u64>) -> $output {
                $value
            }
            let call = |State(locks): State<Locks>| handler(State(locks), Path(7));
            let locks = Locks::memory();
            let free = call.call(Request::default(), locks.clone()).await;
            let _guard = locks.lock("order:7").await.unwrap();
            let busy = call.call(Request::default(), locks.clone()).await;
            (free.status().as_u16(), busy.status().as_u16())
        }};
    }

    assert_eq!(statuses!(Result<&'static str, Error>, Ok("ok")), (200, 409));
    assert_eq!(statuses!(axum::response::Result<()>, Ok(())), (200, 409));
    assert_eq!(
        statuses!(Result<impl IntoResponse, StatusCode>, Ok("ok")),
        (200, 409)
    );
    assert_eq!(
        statuses!(Result<(), (StatusCode, String)>, Ok(())),
        (200, 409)
    );
    assert_eq!(statuses!(Response, "ok".into_response()), (200, 409));
    assert_eq!(statuses!(StatusCode, StatusCode::CREATED), (201, 409));
    assert_eq!(statuses!(impl IntoResponse, "ok"), (200, 409));
    assert_eq!(
        statuses!(impl IntoResponse, "ok", or_else = |_| StatusCode::LOCKED),
        (200, 423)
    );
}
