//! Mistakes inside a key template.

use fnlock::distributed_lock;

type Done = Result<(), fnlock::Error>;

#[distributed_lock(key = "order:<idd>")]
fn unknown_name(id: u64, (left, _): (u8, u8)) -> Done {
    Ok(())
}

#[distributed_lock(key = "order:<id>")]
fn no_parameters() -> Done {
    Ok(())
}

#[distributed_lock(key = "<a><b>")]
fn nothing_between(a: u8, b: u8) -> Done {
    Ok(())
}

#[distributed_lock(key = "<a>%<b>")]
fn percent_between(a: u8, b: u8) -> Done {
    Ok(())
}

#[distributed_lock(key = "order:{id}")]
fn format_braces(id: u64) -> Done {
    Ok(())
}

#[distributed_lock(key = "order:{pair.0:?}")]
fn format_braces_with_a_field(pair: (u8, u8)) -> Done {
    Ok(())
}

#[distributed_lock(key = "order:<id")]
fn unclosed(id: u64) -> Done {
    Ok(())
}

#[distributed_lock(key = "a-><id>")]
fn unopened(id: u64) -> Done {
    Ok(())
}

#[distributed_lock(key = "order:<>")]
fn empty_placeholder() -> Done {
    Ok(())
}

#[distributed_lock(key = "order:<id.pow(2)>")]
fn arguments(id: u64) -> Done {
    Ok(())
}

#[distributed_lock(key = "")]
fn empty() -> Done {
    Ok(())
}

#[distributed_lock(key = "order:<pair.id>")]
fn unknown_field(pair: (u8, u8)) -> Done {
    Ok(())
}

#[distributed_lock(key = "order:<id>")]
fn no_display(id: Option<u8>) -> Done {
    Ok(())
}

#[distributed_lock(key = "order:{}")]
fn empty_braces(id: u64) -> Done {
    Ok(())
}

#[distributed_lock(key = "order:<id?>")]
fn optional_lock(id: Option<u8>) -> Done {
    Ok(())
}

#[fnlock::idempotent(key = "order:<id?>")]
fn not_an_option(id: u8) -> Done {
    Ok(())
}

fn main() {}
