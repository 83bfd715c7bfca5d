//! Works out the default `name` of an `#[idempotent]` function: its full path.
//!
//! A macro cannot see the `impl` around a method, but the type of a closure inside the method
//! names it. Records outlive builds, so the parts of that name that vary with the compiler are
//! removed: closure markers, lifetimes, and the private modules of the standard library. So are
//! the function's own type arguments, since `f::<&str>` and `f::<String>` are one handler.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;

/// The path of the function in which `marker`, a closure, is written.
pub fn function_path<F>(_marker: F) -> Cow<'static, str> {
    cached(std::any::type_name::<F>())
}

/// Normalizing a method's path takes about as long as the rest of a call.
fn cached(closure: &'static str) -> Cow<'static, str> {
    thread_local! {
        static NAMES: RefCell<BTreeMap<*const str, Cow<'static, str>>> = const { RefCell::new(BTreeMap::new()) };
    }
    let known = NAMES.try_with(|names| {
        let mut names = names.borrow_mut();
        names
            .entry(closure)
            .or_insert_with(|| normalize(closure))
            .clone()
    });
    known.unwrap_or_else(|_| normalize(closure))
}

fn normalize(closure: &'static str) -> Cow<'static, str> {
    let mut path = closure;
    while path.ends_with('}')
        && let Some((parent, _)) = path.rsplit_once("::{")
    {
        path = parent;
    }
    let path = without_last_arguments(path);
    if !path.contains(['<', '{']) {
        return Cow::Borrowed(path);
    }

    let mut name = String::with_capacity(path.len());
    let mut rest = path;
    while !rest.is_empty() {
        if let Some(after) = after_noise(rest) {
            rest = after;
            continue;
        }
        let (token, after) = rest.split_at(token_length(rest));
        let in_std = ["core::", "alloc::", "std::"]
            .iter()
            .any(|root| token.starts_with(root));
        name.push_str(match token.rsplit_once("::") {
            Some((_, item)) if in_std => item,
            _ => token,
        });
        rest = after;
    }
    Cow::Owned(name)
}

/// `a::f<u8, fn() -> u8>` becomes `a::f`.
fn without_last_arguments(path: &str) -> &str {
    let mut depth = 0_usize;
    for (at, character) in path.char_indices().rev() {
        match character {
            '>' if !path[..at].ends_with('-') => depth += 1,
            '<' if depth == 1 => return path[..at].trim_end_matches("::"),
            _ if depth == 0 => break,
            '<' => depth -= 1,
            _ => {}
        }
    }
    path
}

/// Steps over an erased lifetime or a closure marker at the start of `text`.
fn after_noise(text: &str) -> Option<&str> {
    if let Some(marker) = text.strip_prefix("::{") {
        return Some(marker[marker.find('}')?..].trim_start_matches('}'));
    }
    let mut rest = text.strip_prefix("<'_").unwrap_or_default();
    while let Some(after) = rest.strip_prefix(", '_") {
        rest = after;
    }
    rest.strip_prefix('>').or_else(|| {
        ["'_, ", "'_ ", " + '_"]
            .iter()
            .find_map(|lifetime| text.strip_prefix(lifetime))
    })
}

/// The length of the path, or else of the one character, that `text` starts with.
fn token_length(text: &str) -> usize {
    let mut characters = text.char_indices();
    let ends_path = |&(at, c): &(usize, char)| {
        !(c.is_alphanumeric() || c == '_' || c == ':') || text[at..].starts_with("::{")
    };
    match characters.find(ends_path) {
        Some((0, c)) => c.len_utf8(),
        Some((at, _)) => at,
        None => text.len(),
    }
}

#[cfg(test)]
mod tests {
    use super::normalize;

    #[test]
    fn a_name_keeps_only_what_compilers_agree_on() {
        for (closure, name) in [
            ("shop::pay::{{closure}}::{{closure}}", "shop::pay"),
            ("shop::pay::{closure#0}", "shop::pay"),
            (
                "shop::pay<&str, fn(u8) -> a::B<u8>>::{{closure}}",
                "shop::pay",
            ),
            (
                "shop::main::{{closure}}::pay::{{closure}}",
                "shop::main::pay",
            ),
            ("shop::Till<'_>::pay::{{closure}}", "shop::Till::pay"),
            (
                "shop::Till<'_, '_>::pay<'_>::{{closure}}",
                "shop::Till::pay",
            ),
            (
                "shop::Till<'_, '_, u8>::pay::{{closure}}",
                "shop::Till<u8>::pay",
            ),
            (
                "shop::Till<&'_ str>::pay::{{closure}}",
                "shop::Till<&str>::pay",
            ),
            ("büro::Till<3>::zahl::{{closure}}", "büro::Till<3>::zahl"),
            (
                "<shop::Till as shop::Pay<alloc::vec::Vec<my_core::Euro>>>::pay::{{closure}}",
                "<shop::Till as shop::Pay<Vec<my_core::Euro>>>::pay",
            ),
        ] {
            assert_eq!(normalize(closure), name);
        }
    }
}
