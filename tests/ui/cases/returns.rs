//! Return types that cannot carry the error, or cannot be recorded.

use fnlock::{distributed_lock, idempotent};

struct Receipt;
struct OwnError;
trait IntoResponse {}
impl IntoResponse for () {}

#[distributed_lock(key = "k")]
async fn nothing() {}

#[distributed_lock(key = "k")]
fn optional() -> Option<u8> {
    None
}

#[distributed_lock(key = "k")]
async fn without_from() -> Result<(), OwnError> {
    Ok(())
}

#[distributed_lock(key = "k", or_else = |_| "busy")]
fn or_else_of_another_type() -> u8 {
    1
}

#[distributed_lock(key = "k")]
async fn without_the_web_feature() -> impl IntoResponse {}

#[idempotent(key = "k")]
async fn handler() -> impl IntoResponse {
    println!("handled");
}

#[idempotent(key = "k", or_else = |_| Receipt)]
async fn not_a_result() -> Receipt {
    Receipt
}

#[idempotent(key = "k")]
async fn without_serde() -> Result<Receipt, fnlock::Error> {
    Ok(Receipt)
}

#[idempotent(key = "k", record_err = |_| true)]
async fn error_without_serde() -> Result<(), fnlock::Error> {
    Ok(())
}

fn main() {}
