//! A syntax error in the body is reported once.

use fnlock::distributed_lock;

type Done = Result<(), fnlock::Error>;

#[distributed_lock(key = "order:<id>")]
fn pay(id: u64) -> Done {
    let total = id + ;
    Ok(())
}

fn main() {
    pay(1).unwrap();
}
