//! Reads what the Redis servers and this process have spent.

use std::collections::HashMap;

use anyhow::{Context, Result};
use redis::{Connection, FromRedisValue, InfoDict};

/// A connection to each primary under test.
pub struct Meter {
    servers: Vec<Connection>,
}

/// The totals of all the servers, without the meter's own commands.
#[derive(Default)]
pub struct Spent {
    pub cpu_seconds: f64,
    /// How many were opened.
    pub connections: f64,
    /// By lower-case name. Commands that a script calls count too.
    pub commands: HashMap<String, f64>,
}

impl Spent {
    pub fn all_commands(&self) -> f64 {
        self.commands.values().sum()
    }

    pub fn calls_of(&self, names: &[&str]) -> f64 {
        names
            .iter()
            .filter_map(|name| self.commands.get(*name))
            .sum()
    }
}

impl Meter {
    pub fn new(urls: &[String]) -> Result<Self> {
        let servers = urls.iter().map(|url| crate::peers::connect_blocking(url));
        Ok(Self {
            servers: servers.collect::<Result<_>>()?,
        })
    }

    /// Runs `work`, and says what the servers spent meanwhile.
    pub fn during<T>(&mut self, work: impl FnOnce() -> T) -> Result<(T, Spent)> {
        let cpu_before = self.cpu_seconds()?;
        self.ask::<()>("CONFIG RESETSTAT")?;
        let output = work();
        let mut commands = HashMap::new();
        for line in self.ask::<String>("INFO commandstats")?.concat().lines() {
            if let Some((name, calls)) = command_calls(line)
                && !name.starts_with("config")
            {
                *commands.entry(name.to_owned()).or_default() += calls;
            }
        }
        let cpu_seconds = self.cpu_seconds()? - cpu_before;
        Ok((
            output,
            Spent {
                cpu_seconds,
                connections: self.total("stats", &["total_connections_received"])?,
                commands,
            },
        ))
    }

    /// Empties database 0.
    pub fn flush(&mut self) -> Result<()> {
        self.ask::<()>("FLUSHDB").map(drop)
    }

    pub fn keys(&mut self) -> Result<f64> {
        Ok(self.ask::<f64>("DBSIZE")?.iter().sum())
    }

    /// Such as "Redis 8.2.0".
    pub fn server_version(&mut self) -> Result<String> {
        let info = self.ask::<InfoDict>("INFO server")?;
        let named = |name: &str| {
            let version: String = info
                .first()?
                .get(&format!("{}_version", name.to_lowercase()))?;
            Some(format!("{name} {version}"))
        };
        named("Valkey")
            .or_else(|| named("Redis"))
            .context("INFO has no version")
    }

    fn cpu_seconds(&mut self) -> Result<f64> {
        self.total("cpu", &["used_cpu_sys", "used_cpu_user"])
    }

    /// Adds up these fields of a section of `INFO`, over all servers.
    fn total(&mut self, section: &str, fields: &[&str]) -> Result<f64> {
        let infos = self.ask::<InfoDict>(&format!("INFO {section}"))?;
        (infos.iter())
            .flat_map(|info| fields.iter().map(|field| info.get::<f64>(field)))
            .sum::<Option<f64>>()
            .with_context(|| format!("INFO lacks one of {fields:?}"))
    }

    fn ask<T: FromRedisValue>(&mut self, words: &str) -> Result<Vec<T>> {
        let mut command = redis::Cmd::new();
        command.arg(words.split(' ').collect::<Vec<_>>());
        (self.servers.iter_mut())
            .map(|server| {
                command
                    .query(server)
                    .with_context(|| format!("{words} failed"))
            })
            .collect()
    }
}

/// Parses a line such as `cmdstat_set:calls=12,usec=30`.
fn command_calls(line: &str) -> Option<(&str, f64)> {
    let (name, rest) = line.strip_prefix("cmdstat_")?.split_once(":calls=")?;
    Some((name, rest.split(',').next()?.parse().ok()?))
}

/// This process's resident memory, in bytes.
pub fn resident_bytes() -> Result<f64> {
    let stats = memory_stats::memory_stats().context("this system does not report memory use")?;
    Ok(stats.physical_mem as f64)
}
