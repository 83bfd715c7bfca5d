//! Items that cannot be guarded.

use fnlock::distributed_lock;

type Done = Result<(), fnlock::Error>;

#[distributed_lock(key = "k")]
const fn constant() -> Done {
    Ok(())
}

#[distributed_lock(key = "k")]
struct NotAFunction;

trait Job {
    #[distributed_lock(key = "k")]
    fn without_a_body(&self) -> Done;
}

#[distributed_lock(key = "k")]
fn works_before_its_future() -> impl Future<Output = Done> {
    println!("this would run without the lock");
    async { Ok(()) }
}

fn main() {}
