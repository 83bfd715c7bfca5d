//! Checks the linked list that `lua/queue.lua` keeps in a hash.

use super::keyspace::Fields;
use super::lua::unpack;

pub(super) fn is_queue(key: &str) -> bool {
    key.contains("~fnlock:w:")
}

/// Gives the number of waiters.
pub(super) fn check(fields: &Fields) -> usize {
    if fields.is_empty() {
        return 0;
    }
    let state = unpack(fields.get("state").expect("a queue has no state"));
    let (first, last, length) = (state[0], state[1], state[2].parse().unwrap());
    let link = |arrow: char, head: &str| fields.get(&format!("{arrow}{head}")).map(String::as_str);
    let mut waiters = Vec::from_iter((length > 0).then_some(first));
    while let Some(&before) = waiters.last().filter(|_| waiters.len() < length) {
        let next = link('>', before).expect("a queue is shorter than its length");
        assert_eq!(link('<', next), Some(before), "a queue's links disagree");
        waiters.push(next);
    }
    let ends = [waiters.first(), waiters.last()].map(|end| *end.unwrap_or(&""));
    assert_eq!(ends, [first, last], "a queue has other ends than it says");
    let tickets = waiters.iter().map(|head| {
        let waiter = fields.get(*head).expect("a queue links to nobody");
        unpack(waiter)[5].parse::<u64>().unwrap()
    });
    assert!(
        tickets.is_sorted_by(|a, b| a < b),
        "a queue is out of order"
    );
    for name in fields.keys().filter(|name| *name != "state") {
        let head = name.trim_start_matches(['<', '>']);
        assert!(waiters.contains(&head), "a queue has a stray field");
    }
    length
}
