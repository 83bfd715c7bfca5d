//! The attributes of [fnlock](https://docs.rs/fnlock), which re-exports and documents them.
//!
//! Both take one path. `options` and `function` parse, `plan` validates (with `template` and
//! `duration` for the two small languages inside strings), and `expand` writes calls to the runtime.

mod detach;
mod duration;
mod expand;
mod function;
mod generics;
mod in_place;
mod options;
mod outer_generics;
mod parameters;
mod plan;
mod template;

use proc_macro::TokenStream;

use crate::function::Function;
use crate::options::{Attribute, Options};
use crate::plan::Plan;

#[proc_macro_attribute]
pub fn distributed_lock(options: TokenStream, item: TokenStream) -> TokenStream {
    apply(Attribute::DistributedLock, options, item)
}

#[proc_macro_attribute]
pub fn idempotent(options: TokenStream, item: TokenStream) -> TokenStream {
    apply(Attribute::Idempotent, options, item)
}

fn apply(attribute: Attribute, options: TokenStream, item: TokenStream) -> TokenStream {
    let function = match Function::parse(attribute, item.clone().into()) {
        Ok(function) => function,
        Err(error) => return TokenStream::from_iter([error.into_compile_error().into(), item]),
    };
    let options = proc_macro2::TokenStream::from(options);
    let plan = Options::parse(attribute, options.clone())
        .and_then(|options| Plan::validate(attribute, &options, &function));
    match plan {
        Ok(plan) => expand::guarded(&plan, &function),
        Err(error) => expand::rejected(error, options::find_lease(options), &function),
    }
    .into()
}
