//! The scenarios, by name.

mod batch;
mod cluster;
mod crowds;
mod distinct;
mod held;
mod hot;
mod idempotent;
mod idle;
mod layer;
mod link;
mod plain;
mod replica;
mod sharing;
mod wide;

use anyhow::{Context, Result};

use crate::race::Bench;
use crate::report::Report;

pub struct Scenario {
    pub name: &'static str,
    pub run: fn(&Bench) -> Result<Report>,
}

const fn scenario(name: &'static str, run: fn(&Bench) -> Result<Report>) -> Scenario {
    Scenario { name, run }
}

pub const ALL: &[Scenario] = &[
    scenario("distinct", distinct::by_attribute),
    scenario("guards", distinct::by_guards),
    scenario("current-thread", distinct::on_one_thread),
    scenario("link", link::run),
    scenario("hot", hot::run),
    scenario("idempotent", idempotent::run),
    scenario("batch", batch::run),
    scenario("layer", layer::run),
    scenario("cluster", cluster::run),
    scenario("replica", replica::run),
    scenario("permits", sharing::permits),
    scenario("readers", sharing::readers),
    scenario("plain", plain::run),
    scenario("clients", crowds::clients::run),
    scenario("semaphore", crowds::semaphore::run),
    scenario("refusals", crowds::refusals::run),
    scenario("large-values", crowds::large_values::run),
    scenario("flood", crowds::flood::run),
    scenario("pollers", crowds::pollers::run),
    scenario("held", held::by_guards),
    scenario("held-calls", held::by_calls),
    scenario("idle", idle::run),
    scenario("wide", wide::run),
];

pub fn find(name: &str) -> Result<&'static Scenario> {
    (ALL.iter()
        .find(|scenario| scenario.name.eq_ignore_ascii_case(name)))
    .with_context(|| format!("there is no scenario `{name}`; choose from {}", names()))
}

pub fn names() -> String {
    let names: Vec<_> = ALL.iter().map(|scenario| scenario.name).collect();
    names.join(", ")
}
