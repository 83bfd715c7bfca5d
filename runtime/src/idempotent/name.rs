//! Reads the names of functions and types, as `std::any::type_name` gives them.
//!
//! A macro cannot see the `impl` around a method, but the type of a closure inside the method
//! names it. Records outlive builds, so the parts of that name that vary with the compiler are
//! removed: closure markers, lifetimes, and the private modules of the standard library.

use std::collections::BTreeSet;

/// The path of the function in which `closure` is written, and that function's type arguments.
pub(super) fn function_of(closure: &str) -> (String, String) {
    let mut function = closure;
    while function.ends_with('}')
        && let Some((parent, _)) = function.rsplit_once("::{")
    {
        function = parent;
    }
    let path = without_last_arguments(function);
    let arguments = function[path.len()..].trim_start_matches("::");
    let arguments = data_types(arguments);
    let inner = arguments
        .strip_prefix('<')
        .and_then(|rest| rest.strip_suffix('>'));
    (without_noise(path), inner.unwrap_or_default().to_owned())
}

/// Names types by the data that they hold, however it is owned: `f::<&str>` and `f::<String>` are
/// one handler.
pub(super) fn data_types(types: &str) -> String {
    let types = same_on_every_compiler(&without_noise(types))
        .replace("&mut ", "")
        .replace('&', "");
    let (mut name, mut closers) = (String::new(), Vec::new());
    let mut tokens = tokens(&types).peekable();
    while let Some(token) = tokens.next() {
        let (text, closer) = match token {
            "Box" | "Arc" | "Rc" | "Cow" if tokens.next_if_eq(&"<").is_some() => ("", Some("")),
            "Vec" if tokens.next_if_eq(&"<").is_some() => ("[", Some("]")),
            "<" => ("<", Some(">")),
            ">" if !name.ends_with('-') => (closers.pop().unwrap_or(">"), None),
            "String" => ("str", None),
            "PathBuf" => ("Path", None),
            _ => (token, None),
        };
        name.push_str(text);
        closers.extend(closer);
    }
    name
}

/// `Infallible` has become another name for `!`.
pub(super) fn same_on_every_compiler(name: &str) -> String {
    name.replace('!', "Infallible")
}

pub(super) fn last_segment(path: &str) -> &str {
    path.rsplit_once("::").map_or(path, |(_, last)| last)
}

pub(super) fn parent(path: &str) -> &str {
    &path[..path.len() - last_segment(path).len()]
}

/// What a method's path says of the types that it belongs to.
pub(super) fn bracketed(path: &str) -> Option<&str> {
    path.get(path.find('<')?..path.rfind('>')?)
}

/// The crates that a name draws on, but for the standard library.
pub(super) fn crates(name: &str) -> BTreeSet<&str> {
    let roots = tokens(name).filter_map(|token| Some(token.split_once("::")?.0));
    roots.filter(|root| !root.is_empty()).collect()
}

fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let token;
        (token, rest) = rest.split_at(token_length(rest));
        (!token.is_empty()).then_some(token)
    })
}

fn without_noise(path: &str) -> String {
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
    name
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
    use super::function_of;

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
            assert_eq!(function_of(closure).0, name);
        }
    }

    #[test]
    fn type_arguments_are_named_by_the_data_that_they_hold() {
        for (arguments, types) in [
            ("", ""),
            ("<'_>", ""),
            ("<&str>", "str"),
            ("<'_, &'_ mut alloc::string::String>", "str"),
            ("<alloc::borrow::Cow<'_, str>, 3>", "str, 3"),
            (
                "<alloc::sync::Arc<alloc::vec::Vec<u8>>, &[u8]>",
                "[u8], [u8]",
            ),
            (
                "<alloc::boxed::Box<fn() -> a::B<!>>>",
                "fn() -> a::B<Infallible>",
            ),
            (
                "<shop::String, shop::Box<u8>>",
                "shop::String, shop::Box<u8>",
            ),
            ("<shop::main::{{closure}}>", "shop::main"),
        ] {
            let closure = format!("shop::pay{arguments}::{{{{closure}}}}");
            assert_eq!(function_of(&closure), ("shop::pay".into(), types.into()));
        }
    }
}
