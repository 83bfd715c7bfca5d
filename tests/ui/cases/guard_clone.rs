fn share(guard: fnlock::Guard) {
    let _second = guard.clone();
}

fn main() {}
