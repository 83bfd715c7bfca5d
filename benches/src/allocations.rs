//! Counts the whole process's allocations. Each thread has its own counters, so none waits for another.

use alloc_tracker::{Allocator, Session};

#[global_allocator]
static ALLOCATOR: Allocator<std::alloc::System> = Allocator::system();

/// Runs `work`, and says how often any thread allocated or reallocated meanwhile.
pub fn during<T>(work: impl FnOnce() -> T) -> (T, u64) {
    let session = Session::new().no_stdout().no_file();
    let operation = session.operation("work");
    let span = operation.measure_process().iterations(1);
    let output = work();
    drop(span);
    let report = session.to_report();
    let counts = report
        .operations()
        .map(|(_, it)| it.total_allocations_count());
    (output, counts.sum())
}
