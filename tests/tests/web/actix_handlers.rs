//! actix-web handlers under the attribute.

use actix_web::http::StatusCode;
use actix_web::rt::System;
use actix_web::test::{TestRequest, call_service, init_service};
use actix_web::web::{Data, Path, post};
use actix_web::{App, HttpResponse, Responder};
use fnlock::{Error, Locks, distributed_lock};

use crate::errors::{Seen, check_every_kind};

#[tokio::test]
async fn every_error_has_its_status_and_hides_its_details() {
    check_every_kind(async |error| {
        let response = HttpResponse::from(error);
        assert!(response.error().unwrap().as_error::<Error>().is_some());
        let (head, body) = response.into_parts();
        let body = actix_web::body::to_bytes(body).await.unwrap();
        let retry_after = head.headers().get("retry-after");
        Seen {
            status: head.status().as_u16(),
            retry_after: retry_after.map(|value| value.to_str().unwrap().to_owned()),
            text: format!("{:?} {body:?}", head.headers()),
        }
    })
    .await;
}

#[test]
fn handlers_of_every_return_type_answer_a_busy_lock() {
    macro_rules! statuses {
        ($output:ty, $value:expr $(, $($option:tt)*)?) => {{
            #[distributed_lock(key = "order:<id>", locks = locks $(, $($option)*)?)]
            async fn handler(locks: Data<Locks>, id: Path<u64>) -> $output {
                $value
            }
            System::new().block_on(async {
                let locks = Locks::memory();
                let app = App::new().app_data(Data::new(locks.clone()));
                let service = init_service(app.route("/{id}", post().to(handler))).await;
                let _guard = locks.lock("order:7").await.unwrap();
                let status = async |path| {
                    let request = TestRequest::post().uri(path).to_request();
                    call_service(&service, request).await.status().as_u16()
                };
                (status("/8").await, status("/7").await)
            })
        }};
    }

    assert_eq!(statuses!(Result<&'static str, Error>, Ok("ok")), (200, 409));
    assert_eq!(
        statuses!(actix_web::Result<impl Responder>, Ok("ok")),
        (200, 409)
    );
    assert_eq!(
        statuses!(HttpResponse, HttpResponse::Created().finish()),
        (201, 409)
    );
    assert_eq!(statuses!(impl Responder, "ok"), (200, 409));
    assert_eq!(
        statuses!(
            impl Responder,
            "ok",
            or_else = |_| ("no", StatusCode::LOCKED)
        ),
        (200, 423)
    );
}
