//! Which `Locks` an attribute uses when it names none.

use std::cell::RefCell;
use std::env;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::OnceLock;

use crate::{Error, Locks};

static INSTALLED: OnceLock<Locks> = OnceLock::new();
static FROM_ENVIRONMENT: OnceLock<Locks> = OnceLock::new();

thread_local! {
    static SCOPED: RefCell<Option<Locks>> = const { RefCell::new(None) };
}

impl Locks {
    /// Makes this the default for the attributes, for the rest of the process's life.
    ///
    /// # Errors
    ///
    /// `Config` if another `Locks` is installed, or the one from the environment is in use.
    pub fn install(&self) -> Result<(), Error> {
        if FROM_ENVIRONMENT
            .get()
            .is_some_and(|in_use| !in_use.is(self))
        {
            return Err(Error::config(
                "calls already use the `Locks` from FNLOCK_URL or REDIS_URL, and later ones would \
                 not see their locks; install before the first call",
            ));
        }
        if INSTALLED.get_or_init(|| self.clone()).is(self) {
            return Ok(());
        }
        Err(Error::config(
            "another `Locks` is installed already; install one at start-up, and use \
             `locks.scope(..)` in tests",
        ))
    }

    /// Makes this the default inside `future` only. Tasks that it spawns need a scope of their own.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops `future`.
    pub fn scope<F: IntoFuture>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        let locks = self.clone();
        async move {
            let mut future = pin!(future.into_future());
            poll_fn(|cx| locks.scope_blocking(|| future.as_mut().poll(cx))).await
        }
    }

    /// Makes this the default on this thread while `work` runs.
    pub fn scope_blocking<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Locks>);

        impl Drop for Restore {
            fn drop(&mut self) {
                _ = SCOPED.try_with(|scoped| scoped.replace(self.0.take()));
            }
        }

        let outer = SCOPED.try_with(|scoped| scoped.replace(Some(self.clone())));
        let _restore = Restore(outer.ok().flatten());
        work()
    }

    /// The `Locks` that an attribute would use here: that of the scope, else the installed one,
    /// else one for the URL in `FNLOCK_URL`, else in `REDIS_URL`.
    ///
    /// # Errors
    ///
    /// `Config` if there is none of these, or the URL is bad.
    pub fn current() -> Result<Self, Error> {
        match scoped().or_else(|| INSTALLED.get().or(FROM_ENVIRONMENT.get()).cloned()) {
            Some(locks) => Ok(locks),
            None => {
                let locks = from_environment()?;
                Ok(FROM_ENVIRONMENT.get_or_init(|| locks).clone())
            }
        }
    }
}

/// The `Locks` of the scope that this thread is in.
pub(crate) fn scoped() -> Option<Locks> {
    SCOPED.try_with(|scoped| scoped.borrow().clone()).ok()?
}

fn from_environment() -> Result<Locks, Error> {
    for name in ["FNLOCK_URL", "REDIS_URL"] {
        let url = env::var_os(name).unwrap_or_default();
        let url = url.to_string_lossy();
        if !url.trim().is_empty() {
            let named = |error: Error| Error::new(error.kind(), format!("{name}: {error}"));
            return Locks::builder(url).build().map_err(named);
        }
    }
    Err(Error::config(
        "fnlock does not know where Redis is; set REDIS_URL or FNLOCK_URL (such as \
         redis://localhost, or memory:// for one process), or call \
         `Locks::connect(url).await?.install()?` at start-up",
    ))
}
