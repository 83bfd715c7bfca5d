//! Finds the generic parameters that make one `#[idempotent]` function several handlers.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{GenericParam, Signature, WherePredicate};

/// The generic parameters that follow from no argument, and so can only be there to choose the work.
pub fn selectors(signature: &Signature) -> impl Iterator<Item = &GenericParam> {
    let generics = &signature.generics;
    // `Fut` follows from an argument of type `F: Fn() -> Fut`.
    let mut implied = signature.inputs.to_token_stream();
    implied.extend(generics.type_params().map(|it| it.bounds.to_token_stream()));
    for predicate in generics.where_clause.iter().flat_map(|it| &it.predicates) {
        if let WherePredicate::Type(predicate) = predicate {
            predicate.bounds.to_tokens(&mut implied);
        }
    }
    generics.params.iter().filter(move |param| match param {
        GenericParam::Type(param) => !mentions(implied.clone(), &param.ident),
        GenericParam::Const(param) => !mentions(implied.clone(), &param.ident),
        GenericParam::Lifetime(_) => false,
    })
}

/// `C::Event` does not count, since two types may have the same.
fn mentions(tokens: TokenStream, name: &Ident) -> bool {
    let mut tokens = tokens.into_iter().peekable();
    while let Some(token) = tokens.next() {
        let is_path = matches!(tokens.peek(), Some(TokenTree::Punct(it)) if it.as_char() == ':');
        match token {
            TokenTree::Ident(word) if word == *name && !is_path => return true,
            TokenTree::Group(group) if mentions(group.stream(), name) => return true,
            _ => {}
        }
    }
    false
}
