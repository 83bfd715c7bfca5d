//! Decides, from a function's types, whether and how its call outlives a caller that drops it.
//!
//! A macro sees only names, so the questions are put to method lookup. Each is a chain of
//! [`Try`]s: lookup takes the first whose bounds hold, and else goes on to the next by `Deref`.

use std::future::Pending;
use std::marker::PhantomData;
use std::ops::Deref;
use std::pin::Pin;

use crate::Locks;
use crate::detach::{self, Detach, Spawn};
use crate::shutdown::InFlight;

/// Stands for a type.
pub type Is<T> = PhantomData<fn() -> T>;

/// The type that `make` gives. It is never called.
pub fn type_of<T>(_make: impl FnOnce() -> T) -> Is<T> {
    PhantomData
}

/// The output of a future.
pub fn output_of<F: Future>(_: Is<F>) -> Is<F::Output> {
    PhantomData
}

/// An argument in a closure that is given to [`type_of`].
pub fn any<T>() -> T {
    unreachable!("`type_of` does not call its closure")
}

/// Stands for a call, which holds its body's value across the release. It is never polled.
pub async fn run<L, F: Future>(body: impl FnOnce(L) -> F) -> F::Output {
    let future = body(any());
    let value = future.await;
    std::future::ready(()).await;
    value
}

/// One test of the types `T`, and the tests to fall back on.
pub struct Try<const TEST: u8, T, Next>(Is<T>, Next);

/// What a question about `T` comes to when no test holds.
pub struct Otherwise<T>(Is<T>);

impl<const TEST: u8, T, Next> Deref for Try<TEST, T, Next> {
    type Target = Next;

    fn deref(&self) -> &Next {
        &self.1
    }
}

/// The tests from first to last.
pub type Question<T> = Try<0, T, Try<1, T, Try<2, T, Try<3, T, Otherwise<T>>>>>;

/// Its methods are the answers.
pub fn about<T>(of: Is<T>) -> Question<T> {
    Try(of, Try(of, Try(of, Try(of, Otherwise(of)))))
}

/// The function has shown no sign of being a web handler so far.
pub struct Ordinary;
/// It takes an extractor or returns a response.
pub struct Handler;
/// It has the `detach` option.
pub struct Asked;

/// A function whose call is to be detached.
pub trait Detaches {
    /// Whether the user has said so.
    const IS_ASKED: bool;
}

impl Detaches for Handler {
    const IS_ASKED: bool = false;
}

impl Detaches for Asked {
    const IS_ASKED: bool = true;
}

/// What must be known of a function's future. Asking whether it is `Send` fails to compile in
/// mutual recursion, so an ordinary function is not asked.
pub trait Needs {
    /// `F`, or nothing.
    type Of<F>;
}

impl Needs for Ordinary {
    type Of<F> = ();
}

impl<Kind: Detaches> Needs for Kind {
    type Of<F> = F;
}

/// What the frameworks take for an extractor or a response, though any function may use it.
pub trait PlainData {}
impl PlainData for () {}
impl PlainData for String {}
impl PlainData for &str {}
impl PlainData for Box<str> {}
impl PlainData for Vec<u8> {}
impl PlainData for &[u8] {}
impl PlainData for Box<[u8]> {}
impl<const N: usize> PlainData for [u8; N] {}
impl<T: ToOwned + ?Sized> PlainData for std::borrow::Cow<'_, T> {}
#[cfg(any(feature = "axum", feature = "actix-web"))]
impl PlainData for bytes::Bytes {}
impl PlainData for crate::Error {}
impl PlainData for std::io::Error {}
impl PlainData for Box<dyn std::error::Error> {}
impl<T: PlainData> PlainData for Option<T> {}
impl<T: PlainData, E: PlainData> PlainData for Result<T, E> {}

/// Says that `$method` gives `Handler` for the types that pass the test.
macro_rules! makes_a_handler {
    ($feature:literal, $test:literal, $method:ident, $type:ty, $($generics:tt)*) => {
        #[cfg(feature = $feature)]
        impl<Next, $($generics)*> Try<$test, $type, Next> {
            /// This is a handler's.
            pub fn $method<Kind>(&self, _so_far: Kind) -> Handler {
                Handler
            }
        }
    };
}

/// Says that `$method` changes nothing for plain data, or if no test holds.
macro_rules! says_nothing {
    ($($method:ident),*) => {
        impl<T: PlainData, Next> Try<0, T, Next> {$(
            /// Any function may have this.
            pub fn $method<Kind>(&self, so_far: Kind) -> Kind {
                so_far
            }
        )*}

        impl<T> Otherwise<T> {$(
            /// This is not a handler's.
            pub fn $method<Kind>(&self, so_far: Kind) -> Kind {
                so_far
            }
        )*}
    };
}

says_nothing!(parameter, body_parameter, output);
makes_a_handler!("axum", 1, parameter, axum::extract::State<T>, T);
makes_a_handler!("axum", 2, parameter, T, T: axum::extract::FromRequestParts<()>);
makes_a_handler!("actix-web", 3, parameter, T, T: actix_web::FromRequest);
makes_a_handler!("axum", 1, body_parameter, T, T: axum::extract::FromRequest<()>);
makes_a_handler!("axum", 1, output, T, T: axum::response::IntoResponse);
makes_a_handler!("actix-web", 2, output, T, T: actix_web::Responder);

/// Stands for a return type with `impl IntoResponse` in it.
#[cfg(feature = "axum")]
pub type AnyAxumResponse = axum::response::Response;
/// Stands for a return type with `impl Responder` in it.
#[cfg(feature = "actix-web")]
pub type AnyActixResponse = actix_web::HttpResponse;
/// Without the feature, it is no response.
#[cfg(not(feature = "axum"))]
pub type AnyAxumResponse = ();
/// Without the feature, it is no response.
#[cfg(not(feature = "actix-web"))]
pub type AnyActixResponse = ();

/// The future of a copy of the function, which shows whether the call is `Send`.
pub struct Copied<F>(Is<F>);
/// Where there can be no copy, the parameters and the return type must do.
pub struct Signature<Parameters, Output>(Is<(Parameters, Output)>);

/// For [`Copied`].
pub fn by_copy<Kind: Needs, F>(_: Kind, _: Is<F>) -> Question<(Kind, Copied<Kind::Of<F>>)> {
    about(PhantomData)
}

/// For [`Signature`].
pub fn by_signature<Kind, P, R>(_: Kind, _: Is<P>, _: Is<R>) -> Question<(Kind, Signature<P, R>)> {
    about(PhantomData)
}

/// Says that `mode` gives `$mode` for the types that pass the test.
macro_rules! has_mode {
    ($mode:ident, $test:literal, ($kind:ty, $evidence:ty), $($generics:tt)*) => {
        impl<Next, $($generics)*> Try<$test, ($kind, $evidence), Next> {
            /// How the call is run.
            pub fn mode(&self) -> $mode {
                $mode(Terms {
                    is_asked: <$kind>::IS_ASKED,
                    in_flight: None,
                })
            }
        }
    };
}

has_mode!(AnyThread, 0, (K, Copied<F>), K: Detaches, F: Send);
#[cfg(feature = "actix-web")]
has_mode!(ThisThread, 1, (K, Copied<F>), K: Detaches, F);
#[cfg(feature = "axum")]
has_mode!(AnyThread, 0, (K, Signature<P, R>), K: Detaches, P: Send, R: axum::response::IntoResponse);
#[cfg(feature = "actix-web")]
has_mode!(ThisThread, 1, (K, Signature<P, R>), K: Detaches, P, R: actix_web::Responder);
// If it is not `Send`, the compiler then says why.
has_mode!(AnyThread, 2, (Asked, T), T);

impl<T> Otherwise<T> {
    /// How the call is run.
    pub fn mode(&self) -> Attached {
        Attached
    }
}

/// Dropping the call cancels it.
pub struct Attached;
/// A dropped call becomes a task of its runtime.
pub struct AnyThread(Terms);
/// A dropped call becomes a task of its thread.
#[cfg(feature = "actix-web")]
pub struct ThisThread(Terms);

impl Attached {
    /// Nothing to count.
    pub fn count_in(&mut self, _: Option<&Locks>) {}

    /// Gives the parts back, for the function to run in place.
    pub fn detach<P, F: Future>(
        self,
        parts: P,
        _: impl FnOnce(P) -> F,
    ) -> Result<Pending<F::Output>, P> {
        Err(parts)
    }
}

/// Hides a call's type, which the compiler would go through again for each caller.
type Erased<T> = dyn Future<Output = T> + Send;

impl AnyThread {
    /// Has `shutdown` wait for the call.
    pub fn count_in(&mut self, locks: Option<&Locks>) {
        self.0.count_in(locks);
    }

    /// Makes the call from its parts.
    pub fn detach<P, F: Future + Send + 'static>(
        self,
        parts: P,
        call: impl FnOnce(P) -> F,
    ) -> Result<Detach<Erased<F::Output>>, P> {
        let call: Pin<Box<Erased<F::Output>>> = Box::pin(call(parts));
        Ok(self.0.detach(call, detach::spawn))
    }
}

#[cfg(feature = "actix-web")]
impl ThisThread {
    /// Has `shutdown` wait for the call.
    pub fn count_in(&mut self, locks: Option<&Locks>) {
        self.0.count_in(locks);
    }

    /// Makes the call from its parts. It stays `Send` if it is.
    pub fn detach<P, F: Future + 'static>(
        self,
        parts: P,
        call: impl FnOnce(P) -> F,
    ) -> Result<Detach<F>, P> {
        Ok(self.0.detach(Box::pin(call(parts)), detach::spawn_local))
    }
}

struct Terms {
    is_asked: bool,
    in_flight: Option<InFlight>,
}

impl Terms {
    fn count_in(&mut self, locks: Option<&Locks>) {
        let current = || Some(Locks::current().ok()?.in_flight());
        self.in_flight = locks.map(Locks::in_flight).or_else(current);
    }

    fn detach<F: Future + ?Sized>(self, call: Pin<Box<F>>, spawn: Spawn<F>) -> Detach<F> {
        let call = Detach::new(self.in_flight, call, spawn);
        if self.is_asked {
            call
        } else {
            call.within_outer_locks()
        }
    }
}
