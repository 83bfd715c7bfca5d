//! Transfers in opposite directions, each locking both accounts: no deadlock, and no money lost.
//!
//! `cargo run --example transfer`

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::ensure;
use fnlock::distributed_lock;
use futures_util::future::try_join_all;
use tokio::sync::Mutex;

/// Stands in for a store without transactions: a read and a write are separate calls.
struct Bank {
    balances: Mutex<BTreeMap<&'static str, u64>>,
}

impl Bank {
    async fn balance(&self, account: &str) -> u64 {
        self.balances.lock().await[account]
    }

    async fn set_balance(&self, account: &'static str, cents: u64) {
        tokio::time::sleep(Duration::from_millis(1)).await;
        self.balances.lock().await.insert(account, cents);
    }

    /// The keys may come in any order, and may be the same.
    #[distributed_lock(key = ["account:<from>", "account:<to>"], wait = "30s")]
    async fn transfer(
        &self,
        from: &'static str,
        to: &'static str,
        cents: u64,
    ) -> anyhow::Result<()> {
        let available = self.balance(from).await;
        ensure!(available >= cents, "{from} has only {available} cents");
        self.set_balance(from, available - cents).await;
        self.set_balance(to, self.balance(to).await + cents).await;
        Ok(())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    fnlock_examples::install_locks()?;
    let balances = BTreeMap::from([("checking", 1000), ("savings", 1000)]);
    println!("before: {balances:?}");
    let bank = Bank {
        balances: Mutex::new(balances),
    };

    let round = [
        ("checking", "savings", 10),
        ("savings", "checking", 3),
        ("savings", "savings", 1),
    ];
    let transfers = round.repeat(20).into_iter();
    let done =
        try_join_all(transfers.map(|(from, to, cents)| bank.transfer(from, to, cents))).await?;

    println!(
        "after {} transfers at once: {:?}",
        done.len(),
        bank.balances.lock().await
    );
    Ok(())
}
