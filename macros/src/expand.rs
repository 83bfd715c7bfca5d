//! Writes the function again, with its body inside a call to the runtime.
//!
//! The expansion's own variables have `mixed_site` hygiene, so user code cannot name them.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Expr, Type};

use crate::function::{Function, Response, Shape, braced};
use crate::plan::{Argument, Keys, Plan};
use crate::template::Template;

/// `quote!` with the expansion's hygiene, optionally reporting errors at the user's `$span`.
macro_rules! code {
    (at $span:expr => $($tokens:tt)*) => {
        quote_spanned!(Span::mixed_site().located_at($span)=> $($tokens)*)
    };
    ($($tokens:tt)*) => {
        quote_spanned!(Span::mixed_site()=> $($tokens)*)
    };
}

// Before:
//     #[distributed_lock(key = "order:<id>", ttl = "20s")]
//     async fn pay(id: u64) -> Result<T, E> { body }
//
// After:
//     async fn pay(id: u64) -> Result<T, E> {
//         let request = { .. };
//         let outcome = match request {
//             Ok(request) => request.run_with(move |_| async move { .. body .. }, failed).await,
//             Err(error) => Err(error),
//         };
//         outcome.unwrap_or_else(FromLockError::from_lock_error)
//     }
pub fn guarded(plan: &Plan, function: &Function) -> TokenStream {
    let private = private(plan);
    let output = &function.output;
    let request = request(plan, function);
    let body = body(plan, function);
    let or_else = plan.or_else.as_ref().map(|or_else| {
        code!(at or_else.span()=> let __or_else = #private::or_else::<#output, _>(#or_else);)
    });

    let (last_argument, on_replay, settle) = match &plan.record {
        // `impl Trait` and `!` show the caller no `Err`, and may have no type yet to look at.
        None if matches!(output, Type::Verbatim(_)) => (code!(|_| false), None, None),
        None => (
            code!(|__value| #private::Returned(__value).failed()),
            None,
            None,
        ),
        Some(record) => {
            let replay = match record.replay {
                true => code!(at function.output_span=> #private::replay()),
                false => code!(#private::Replay::off()),
            };
            let on_replay = match &record.on_replay {
                Some(on_replay) => quote!(#on_replay),
                None => code!(::core::convert::identity),
            };
            (
                replay,
                Some(code!(let __on_replay = #private::on_replay::<#output, _>(#on_replay);)),
                Some(code!(let __outcome = #private::settle(__outcome, __on_replay);)),
            )
        }
    };
    let run = match function.is_async() {
        true => code!(__request.run_with(#body, #last_argument).await),
        false => code!(__request.run_with_blocking(#body, #last_argument)),
    };
    let answer = answer(plan, function);

    let statements = code! {
        let __request = #request;
        #or_else
        #on_replay
        let __outcome = match __request {
            #private::Ok(__request) => #run,
            #private::Err(__error) => #private::Err(__error),
        };
        #settle
        #answer
    };
    with_statements(function, &statements)
}

/// The error, beside the function as it was, so that its callers and its body report nothing more.
pub fn rejected(error: Error, lease: Option<Ident>, function: &Function) -> TokenStream {
    let body = &function.body;
    let lease = lease.map(|name| code!(let #name: ::fnlock::Lease = ::core::unreachable!();));
    let function = with_statements(function, &code!(#lease #body));
    let error = error.into_compile_error();
    quote!(#error #[allow(unused)] #function)
}

fn private(plan: &Plan) -> TokenStream {
    let runtime = &plan.runtime;
    code!(#runtime::__private)
}

fn with_statements(function: &Function, statements: &TokenStream) -> TokenStream {
    let Function {
        head,
        signature,
        inner_attributes,
        ..
    } = function;
    let statements = match &function.shape {
        Shape::Plain | Shape::Async => quote!(#statements),
        Shape::AsyncBlock { pin, unpacking } => {
            let future = code!(async move { #(#unpacking)* #statements });
            match pin {
                Some(pin) => code!(#pin(#future)),
                None => future,
            }
        }
    };
    let braces = braced(quote!(#(#inner_attributes)* #statements), function.braces);
    quote!(#head #signature #braces)
}

// Before:
//     key = "order:<id>", ttl = config.ttl
//
// After:
//     let ttl: Duration = config.ttl;
//     match lock(None, "order:<id>", &[Key(&["order:", ""], &[&id])]) {
//         Ok(request) => Ok(request.ttl(ttl)),
//         Err(error) => Err(error),
//     }
//
// An expression has a statement to itself, so that a mutex guard in it is gone before the next.
fn request(plan: &Plan, function: &Function) -> TokenStream {
    let (runtime, private) = (&plan.runtime, private(plan));
    let mut bindings = TokenStream::new();
    let locks = match &plan.locks {
        Some(locks) => {
            bindings.extend(code!(let __locks = &(#locks);));
            code!(at locks.span()=> #private::Some(__locks))
        }
        None => code!(#private::None),
    };

    let mut calls = TokenStream::new();
    for (method, argument) in &plan.calls {
        let variable = Ident::new(&format!("__{method}"), Span::mixed_site());
        let mut bind = |annotation: TokenStream, value: TokenStream| {
            bindings.extend(code!(let #variable #annotation = #value;));
            quote!(#variable)
        };
        let argument = match argument {
            Argument::None => quote!(),
            Argument::Finish => code!(#runtime::OnLost::Finish),
            Argument::Fixed(duration) => {
                let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
                code!(#private::Duration::new(#seconds, #nanos))
            }
            Argument::Duration(value) => bind(code!(: #private::Duration), quote!(#value)),
            Argument::Permits(value) => bind(code!(: u32), quote!(#value)),
            Argument::Name(value) => bind(quote!(), quote!(#value)),
            Argument::Fingerprint(value) => bind(quote!(), borrowed(value)),
        };
        calls.extend(code!(at method.span()=> .#method(#argument)));
    }
    if plan.record.as_ref().is_some_and(|record| !record.named) {
        calls.extend(code!(.name(#private::function_path(|| ()))));
    }

    let start = match &plan.keys {
        Keys::Templates(templates) => {
            let sources: Vec<_> = templates.iter().map(|t| t.source.as_str()).collect();
            let label = sources.join(", ");
            let keys = templates.iter().map(|Template { texts, values, .. }| {
                code!(#private::Key(&[#(#texts),*], &[#(#values),*]))
            });
            match plan.record {
                Some(_) => code!(#private::idempotent(#locks, #label, &#(#keys)*)),
                None => code!(#private::lock(#locks, #label, &[#(#keys),*])),
            }
        }
        Keys::Computed(keys) => {
            let label = format!("keys of {}", function.signature.ident);
            // A collection that is only named stays whole for the body.
            let keys = match keys {
                Expr::Path(_) | Expr::Field(_) => code!(at keys.span()=> #keys.iter()),
                _ => quote!(#keys),
            };
            code!(#private::lock_all(#locks, #label, #keys))
        }
    };
    code!({
        #bindings
        match #start {
            #private::Ok(__request) => #private::Ok(__request #calls),
            #private::Err(__error) => #private::Err(__error),
        }
    })
}

/// `(a, b)` becomes `&(&a, &b)`, which serializes alike and leaves both for the body.
fn borrowed(value: &Expr) -> TokenStream {
    match value {
        Expr::Tuple(tuple) => {
            let items = tuple.elems.iter().map(borrowed);
            code!(&(#(#items,)*))
        }
        _ => code!(&(#value)),
    }
}

// Before:
//     async fn f(a: A, b: B) -> R { body }
//
// After:
//     move |_| async move {
//         if let Some(value) = None::<R> { return value; }   // tells `?` and `return` the type
//         let _ = &b;                                        // moves each argument in, used or not;
//         let _ = &a;                                        // they drop in this order, as before
//         let value: R = { body };
//         value
//     }
fn body(plan: &Plan, function: &Function) -> TokenStream {
    let private = private(plan);
    let Function { body, output, .. } = function;
    let lease = plan
        .lease
        .as_ref()
        .map(|name| code!(let #name = __lease.clone();));
    let captures = function.parameters.owned().rev().map(|binding| {
        let (name, conditions) = (&binding.name, &binding.conditions);
        let underscored = name.to_string().starts_with('_');
        let allow = underscored.then(|| code!(#[allow(clippy::used_underscore_binding)]));
        code!(#(#conditions)* #allow let _ = &#name;)
    });
    let statements = code! {
        #(#captures)*
        #[allow(clippy::diverging_sub_expression)]
        let __value: #output = #body;
        #[allow(unreachable_code)]
        __value
    };
    if function.is_async() {
        code!(move |__lease| {
            #lease
            async move {
                if let #private::Some(__value) = #private::None::<#output> {
                    return __value;
                }
                #statements
            }
        })
    } else {
        code!(move |__lease| -> #output { #lease #statements })
    }
}

/// Turns `Result<body's value, fnlock::Error>` into the function's return value.
fn answer(plan: &Plan, function: &Function) -> TokenStream {
    let private = private(plan);
    let (output, span) = (&function.output, function.output_span);
    match (function.response, plan.or_else.is_some()) {
        (None, true) => code!(__outcome.unwrap_or_else(__or_else)),
        (None, false) => code!(at span=> #private::or_error::<#output>(__outcome)),
        // To axum, a `Result` of two responses is a response.
        (Some(Response::Axum), true) => code!(__outcome.map_err(__or_else)),
        (Some(Response::Actix), true) => code!(#private::either(__outcome.map_err(__or_else))),
        (Some(Response::Axum), false) => {
            code!(at span=> #private::or_response::<#private::Axum, _>(__outcome))
        }
        (Some(Response::Actix), false) => {
            code!(at span=> #private::or_response::<#private::Actix, _>(__outcome))
        }
    }
}
