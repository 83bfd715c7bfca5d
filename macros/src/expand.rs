//! Writes the function again, with its body inside a call to the runtime.
//!
//! The expansion's own variables have `mixed_site` hygiene, so user code cannot name them. It has
//! no `#[allow]`, which a user's `#[forbid]` would make an error.

use proc_macro2::{Group, Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Expr, GenericParam, Signature, Type};

use crate::function::{Function, Response, Shape, braced};
use crate::generics;
use crate::in_place::InPlace;
use crate::plan::{Argument, Keys, Plan, Record};
use crate::template::{Template, Value};

/// `quote!` with the expansion's hygiene, optionally reporting errors at the user's `$span`.
macro_rules! code {
    (at $span:expr => $($tokens:tt)*) => {
        quote_spanned!(Span::mixed_site().located_at($span)=> $($tokens)*)
    };
    ($($tokens:tt)*) => {
        quote_spanned!(Span::mixed_site()=> $($tokens)*)
    };
}
pub(crate) use code;

// Before:
//     #[distributed_lock(key = "order:<id>", ttl = "20s")]
//     async fn pay(id: u64) -> Result<T, E> { body }
//
// After:
//     async fn pay(id: u64) -> Result<T, E> {
//         let request = { .. };
//         let mut call = start_lock(request).await;
//         let value = match call.running() {
//             Some(running) => running.drive(pin!(async move { .. body .. })).await,
//             None => None,
//         };
//         let outcome = call.finish(value, failed).await;
//         outcome.unwrap_or_else(FromLockError::from_lock_error)
//     }
pub fn guarded(plan: &Plan, function: &Function) -> TokenStream {
    let private = private(plan);
    let (output, is_async) = (&function.output, function.is_async());
    let wait = |future: TokenStream| match is_async {
        true => code!(#future.await),
        false => code!(#private::block_on(#future)),
    };
    let request = request(plan, function);
    let or_else = plan.or_else.as_ref().map(|or_else| {
        code!(at or_else.span()=> let __or_else = #private::or_else::<#output, _>(#or_else);)
    });

    let (start, closures, outcome) = match &plan.record {
        None => {
            let failed = match output {
                // `impl Trait` and `!` show the caller no `Err`, and may have no type yet to look at.
                Type::Verbatim(_) => code!(|_| false),
                _ => code!(|__value| #private::Returned(__value).failed()),
            };
            let outcome = wait(code!(__call.finish(__value, #failed)));
            (code!(start_lock), None, outcome)
        }
        Some(record) => {
            let replay = match record.replay {
                true => code!(at function.output_span=> #private::replay()),
                false => code!(#private::Replay::off()),
            };
            let outcome = wait(code!(__call.finish(__value, #replay, __final_errors)));
            let closures = Some(record_closures(plan, record, function));
            (code!(start_record), closures, outcome)
        }
    };
    let start = wait(code!(#private::#start(__request, #is_async)));
    let running = match plan.has_optional_key() {
        true => code!(maybe_running),
        false => code!(running),
    };
    let lease = plan.lease.as_ref();
    let lease = lease.map(|name| code!(let #name = __running.lease();));
    let records_errors = (plan.record.as_ref()).is_some_and(|record| record.record_err.is_some());
    let in_place = InPlace::of(function, records_errors);
    let (signature, run) = match &in_place {
        Some(in_place) => (&in_place.signature, run_in_place(plan, function, in_place)),
        None => (&function.signature, run(plan, function)),
    };
    let answer = answer(plan, function);
    // Clippy can be set to demand a `return`, and rustc objects to one that is unreachable.
    let answer = match function.never_returns {
        true => answer,
        false => code!(return #answer;),
    };

    let run_with = |run: TokenStream| {
        code! {
            let __value = match __call.#running() {
                #private::Some(__running) => {
                    #lease
                    let __running = #private::maybe(__running);
                    #run
                }
                #private::None => #private::None,
            };
        }
    };
    let call = match plan.detach {
        None => {
            let run = run_with(run);
            code!(let mut __call = #start; #run let __outcome = #outcome;)
        }
        Some(_) => detachable(plan, function, &start, &run_with, &outcome),
    };
    let mode = plan.detach.map(|detach| {
        let mode = detach.mode(&private, function, &body_closure(plan, function));
        code!(let mut __mode = #mode;)
    });
    let settle = (plan.record.as_ref())
        .map(|_| code!(let __outcome = #private::settle(__outcome, __on_replay);));

    let statements = code! {
        #mode
        let __request = #request;
        #or_else
        #closures
        #call
        #settle
        #answer
    };
    with_statements(function, signature, &statements)
}

fn record_closures(plan: &Plan, record: &Record, function: &Function) -> TokenStream {
    let (private, output) = (private(plan), &function.output);
    let on_replay = match &record.on_replay {
        Some(on_replay) => quote!(#on_replay),
        None => code!(#private::identity),
    };
    let mut record_err = record.record_err.clone();
    // It goes along with a detached call, so it must not borrow from the function.
    if let (Some(Expr::Closure(closure)), Some(_)) = (&mut record_err, plan.detach) {
        closure.capture.get_or_insert_default();
    }
    let final_errors = match &record_err {
        Some(is_final) => code!(at is_final.span()=> #private::record_err::<#output, _>(#is_final)),
        None => code!(#private::FinalErrors::none()),
    };
    code! {
        let __on_replay = #private::on_replay::<#output, _>(#on_replay);
        let __final_errors = #final_errors;
    }
}

/// The error, beside the function as it was, so that its callers and its body report nothing more.
pub fn rejected(error: Error, lease: Option<Ident>, function: &Function) -> TokenStream {
    let body = &function.body;
    let lease = lease.map(|name| code!(let #name: ::fnlock::Lease = ::core::unreachable!();));
    let function = with_statements(function, &function.signature, &code!(#lease #body));
    let error = error.into_compile_error();
    quote!(#error #[allow(unused)] #function)
}

fn private(plan: &Plan) -> TokenStream {
    let runtime = &plan.runtime;
    code!(#runtime::__private)
}

fn with_statements(
    function: &Function,
    signature: &Signature,
    statements: &TokenStream,
) -> TokenStream {
    let Function {
        head,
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
    if plan.detach.is_some() {
        bindings.extend(code!(__mode.count_in(#locks);));
    }

    let mut calls = TokenStream::new();
    for (method, argument) in &plan.calls {
        let variable = Ident::new(&format!("__{method}"), Span::mixed_site());
        let mut bind = |annotation: TokenStream, value: TokenStream| {
            bindings.extend(code!(let #variable #annotation = #value;));
            quote!(#variable)
        };
        let argument = match argument {
            Argument::None => quote!(),
            Argument::OnLost(variant) => {
                let variant = Ident::new(variant, Span::mixed_site());
                code!(#runtime::OnLost::#variant)
            }
            Argument::Fixed(duration) => {
                let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
                code!(#private::Duration::new(#seconds, #nanos))
            }
            Argument::Duration(value) => bind(code!(: #private::Duration), quote!(#value)),
            Argument::Permits(value) => bind(code!(: #private::u32), quote!(#value)),
            Argument::Name(value) => bind(quote!(), quote!(#value)),
            Argument::Owner(value) => bind(quote!(), code!(&(#value))),
            Argument::Fingerprint(value) => bind(quote!(), borrowed(value)),
        };
        calls.extend(code!(at method.span()=> .#method(#argument)));
    }

    let start = match &plan.keys {
        Keys::Templates(templates) => {
            if let (Some(record), [template]) = (&plan.record, &templates[..]) {
                let request = record_request(plan, record, template, function, &locks, &calls);
                return code!({ #bindings #request });
            }
            let sources: Vec<_> = templates.iter().map(|t| t.source.as_str()).collect();
            let label = sources.join(", ");
            let keys = templates.iter().map(|Template { texts, values, .. }| {
                let values = values.iter().map(|value| &value.reference);
                code!(#private::Key(&[#(#texts),*], &[#(#values),*]))
            });
            code!(#private::lock(#locks, #label, &[#(#keys),*]))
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

// Before:
//     key = "pay:<account>:<id?>"
//
// After:
//     static SITE: Site = Site::new(.., "pay:<>:<>", None);
//     submit!(&SITE);
//     match (Some(&account), present(&id)) {
//         (Some(value0), Some(value1)) => match idempotent(None, .., &Key(.., &[value0, value1])) {
//             Ok(request) => Ok(Some(made_by(request, &SITE, || (), &[]))),
//             Err(error) => Err(error),
//         },
//         _ => Ok(None),
//     }
fn record_request(
    plan: &Plan,
    record: &Record,
    template: &Template,
    function: &Function,
    locks: &TokenStream,
    calls: &TokenStream,
) -> TokenStream {
    let private = private(plan);
    let Template {
        source,
        texts,
        values,
    } = template;
    let shape = texts.join("<>");
    let name = match &record.name {
        Some(name) => code!(#private::Some(#name)),
        None => code!(#private::None),
    };
    let selectors = generics::selectors(&function.signature).filter_map(|param| match param {
        GenericParam::Type(syn::TypeParam { ident, .. }) => {
            Some(code!(&#private::type_name::<#ident>()))
        }
        GenericParam::Const(syn::ConstParam { ident, .. }) => Some(code!(&#ident)),
        GenericParam::Lifetime(_) => None,
    });
    let selectors: Vec<_> = selectors.collect();
    let start = |values: &[TokenStream]| {
        code! {
            match #private::idempotent(#locks, #source, &#private::Key(&[#(#texts),*], &[#(#values),*])) {
                #private::Ok(__request) => #private::Ok(#private::Some(
                    #private::made_by(__request, &__FNLOCK_SITE, || (), &[#(#selectors),*]) #calls
                )),
                #private::Err(__error) => #private::Err(__error),
            }
        }
    };
    let request = if template.is_optional() {
        let variable = |position| Ident::new(&format!("__value{position}"), Span::mixed_site());
        let variables: Vec<_> = (0..values.len())
            .map(variable)
            .map(|it| quote!(#it))
            .collect();
        let options = values.iter().map(
            |Value {
                 reference,
                 is_optional,
             }| match is_optional {
                true => code!(at reference.span()=> #private::present(#reference)),
                false => code!(#private::Some(#reference)),
            },
        );
        let start = start(&variables);
        code!(match (#(#options,)*) {
            (#(#private::Some(#variables),)*) => #start,
            _ => #private::Ok(#private::None),
        })
    } else {
        let references = values.iter().map(|value| value.reference.clone());
        start(&references.collect::<Vec<_>>())
    };
    code!({
        static __FNLOCK_SITE: #private::Site =
            #private::Site::new(|| #private::type_name_of_val(&|| ()), #shape, #name);
        #private::submit!(&__FNLOCK_SITE);
        #request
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
//     running.drive(pin!(async move {
//         let _ = &b;                        // moves each argument in, used or not;
//         let _ = &a;                        // they drop in this order, as before
//         if let Some(value) = None::<R> {   // tells `?` and `return` the type
//             return value;
//         }
//         let value: R = { body };
//         value
//     })).await
fn run(plan: &Plan, function: &Function) -> TokenStream {
    let (private, output) = (private(plan), &function.output);
    let statements = body_statements(plan, function);
    match function.is_async() {
        true => code!(__running.drive(#private::pin!(async move { #statements })).await),
        false => code!(__running.call(move || -> #output { #statements })),
    }
}

// Only what follows the start is detached, so a call that still waits for its key is cancelled.
// A call that stays attached gets no future around it, which would count against the compiler's
// recursion limit.
//
//     let body = move |lease| async move { .. };
//     let call = start_lock(request).await;
//     let outcome = match mode.detach((call, body), |(call, body)| async move { .. run, finish .. }) {
//         Ok(detached) => detached.await,
//         Err((call, body)) => { .. run, finish .. }
//     };
fn detachable(
    plan: &Plan,
    function: &Function,
    start: &TokenStream,
    run_with: &dyn Fn(TokenStream) -> TokenStream,
    outcome: &TokenStream,
) -> TokenStream {
    let private = private(plan);
    let body = body_closure(plan, function);
    let lease = (plan.lease.as_ref()).map_or_else(|| code!(()), |name| quote!(#name));
    let run = run_with(code!(__running.drive(#private::pin!(__body(#lease))).await));
    let final_errors = plan.record.as_ref().map(|_| code!(__final_errors));
    let parts = code!((mut __call, __body, #final_errors));
    code! {
        let __body = #body;
        let __parts = (#start, __body, #final_errors);
        let __detached = __mode.detach(__parts, |#parts| return async move { #run return #outcome; });
        let __outcome = match __detached {
            #private::Ok(__detached) => __detached.await,
            #private::Err(#parts) => { #run #outcome }
        };
    }
}

/// A closure from the lease, or from `()`, to the body's future.
fn body_closure(plan: &Plan, function: &Function) -> TokenStream {
    let runtime = &plan.runtime;
    let lease = match &plan.lease {
        Some(name) if plan.has_optional_key() => {
            code!(#name: ::core::option::Option<#runtime::Lease>)
        }
        Some(name) => code!(#name: #runtime::Lease),
        None => code!(()),
    };
    let statements = body_statements(plan, function);
    code!(move |#lease| return async move { #statements })
}

fn body_statements(plan: &Plan, function: &Function) -> TokenStream {
    let private = private(plan);
    let output = &function.output;
    let body = never_diverging(plan, function, &function.body);
    let captures = function.parameters.owned().rev().map(|binding| {
        let (name, conditions) = (&binding.name, &binding.conditions);
        code!(#(#conditions)* let _ = &#name;)
    });
    code! {
        #(#captures)*
        if let #private::Some(__value) = #private::None::<#output> {
            return __value;
        }
        let __value: #output = #body;
        __value
    }
}

fn run_in_place(plan: &Plan, function: &Function, in_place: &InPlace) -> TokenStream {
    let (private, output) = (private(plan), &function.output);
    let label = &in_place.label;
    let body = never_diverging(plan, function, &in_place.body);
    let moves = function.parameters.owned().map(|binding| {
        let (name, mutability, conditions) =
            (&binding.name, binding.mutability, &binding.conditions);
        // `@ _` marks the binding as ours for clippy, and the borrow counts as a use for rustc.
        code! {
            #(#conditions)* let #mutability #name @ _ = #name;
            #(#conditions)* let _ = &#name;
        }
    });
    code! {
        match __running.enter() {
            #private::Some(__entered) => {
                let __value: #output = #label: {
                    #(#moves)*
                    #body
                };
                __entered.leave();
                #private::Some(__value)
            }
            #private::None => #private::None,
        }
    }
}

/// Keeps the code after a body such as `{ todo!() }` from being reported as unreachable.
fn never_diverging(plan: &Plan, function: &Function, body: &Group) -> TokenStream {
    let (private, output) = (private(plan), &function.output);
    code!(match #private::None::<#output> {
        #private::Some(__value) => __value,
        #private::None => #body
    })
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
