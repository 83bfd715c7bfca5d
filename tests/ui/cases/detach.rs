use fnlock::{Error, distributed_lock, idempotent};

#[distributed_lock(key = "<id>", detach)]
async fn borrowed(id: &str) -> Result<(), Error> {
    Ok(())
}

struct Till;

impl Till {
    #[idempotent(key = "<id>", detach)]
    async fn by_reference(&self, id: u64) -> Result<(), Error> {
        Ok(())
    }
}

#[distributed_lock(key = "all", detach)]
async fn borrowed_inside(ids: Vec<std::borrow::Cow<'_, str>>) -> Result<(), Error> {
    Ok(())
}

#[distributed_lock(key = "plain", detach)]
fn plain() -> Result<(), Error> {
    Ok(())
}

fn main() {}
