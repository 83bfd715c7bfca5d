//! A typo in an option gives one error, at the typo, and none in the body or the callers.

use fnlock::distributed_lock;

type Done = Result<(), fnlock::Error>;

#[distributed_lock(key = "order:<id>", tll = "20s", lease = lease)]
async fn pay(id: u64) -> Done {
    lease.fence().await?;
    Ok(())
}

fn main() {
    drop(async { pay(1).await.unwrap() });
}
