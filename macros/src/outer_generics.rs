//! Guesses whether a function uses the parameters of an `impl<T>` around it, which a macro cannot see.

use proc_macro2::{Delimiter, Ident, TokenStream, TokenTree};
use syn::Signature;

/// Names that handlers use without arguments, and that hardly anybody gives to a parameter.
const WELL_KNOWN: &str = "Arc Box Bytes Duration Error HeaderMap HttpRequest HttpResponse \
    IntoResponse Locks Method Multipart None Rc Responder Send StatusCode String Sync Uri Uuid Vec";

/// Whether `tokens` have a name such as `T` or `DB`.
pub fn likely_in(tokens: TokenStream, signature: &Signature) -> bool {
    has_candidate(tokens, signature, &|name| {
        name.len() <= 2 && !name.contains(char::is_lowercase)
    })
}

/// Whether `tokens` have a name such as `Store`.
pub fn possible_in(tokens: TokenStream, signature: &Signature) -> bool {
    has_candidate(tokens, signature, &|name| {
        !WELL_KNOWN.split(' ').any(|known| known == name)
    })
}

fn has_candidate(
    tokens: TokenStream,
    signature: &Signature,
    counts: &dyn Fn(&str) -> bool,
) -> bool {
    // An attribute at the start of its line is in no `impl`.
    if proc_macro::Span::call_site().column() == 1 {
        return false;
    }
    let tokens: Vec<_> = tokens.into_iter().collect();
    let is_at = |index: usize, wanted: char| matches!(tokens.get(index), Some(TokenTree::Punct(it)) if it.as_char() == wanted);
    tokens.iter().enumerate().any(|(index, token)| match token {
        TokenTree::Group(group) => has_candidate(group.stream(), signature, counts),
        TokenTree::Ident(word) => {
            let name = word.to_string();
            let ends_a_path = index >= 2 && is_at(index - 1, ':') && is_at(index - 2, ':');
            let is_constructor = matches!(tokens.get(index + 1), Some(TokenTree::Group(it)) if it.delimiter() == Delimiter::Parenthesis);
            name.starts_with(char::is_uppercase)
                && !is_constructor
                && !ends_a_path
                && !is_at(index + 1, '<')
                && !is_own(word, signature)
                && counts(&name)
        }
        _ => false,
    })
}

fn is_own(word: &Ident, signature: &Signature) -> bool {
    let generics = &signature.generics;
    generics.type_params().any(|param| param.ident == *word)
        || generics.const_params().any(|param| param.ident == *word)
}
