//! Finds the generic parameters that make one `#[idempotent]` function several handlers.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::visit_mut::VisitMut;
use syn::{AssocType, GenericParam, ParenthesizedGenericArguments, Signature, WherePredicate};

/// The generic parameters that follow from no argument, and so can only be there to choose the work.
pub fn selectors(signature: &Signature) -> impl Iterator<Item = &GenericParam> {
    signature
        .generics
        .params
        .iter()
        .filter(|param| match param {
            GenericParam::Type(param) => !follows(signature, &param.ident),
            GenericParam::Const(param) => !follows(signature, &param.ident),
            GenericParam::Lifetime(_) => false,
        })
}

/// Whether `name` is in an argument's type, or is fixed by the bounds of another type.
fn follows(signature: &Signature, name: &Ident) -> bool {
    let generics = &signature.generics;
    let mut fixed = Fixed(signature.inputs.to_token_stream());
    for param in generics.type_params().filter(|it| it.ident != *name) {
        fixed.visit_type_param_mut(&mut param.clone());
    }
    for predicate in generics.where_clause.iter().flat_map(|it| &it.predicates) {
        if let WherePredicate::Type(predicate) = predicate
            && !mentions(predicate.bounded_ty.to_token_stream(), name)
        {
            fixed.visit_predicate_type_mut(&mut predicate.clone());
        }
    }
    mentions(fixed.0, name)
}

/// Collects the `T` of `F: Fn() -> T` and of `I: Iterator<Item = T>`. That of `H: Handler<T>` is
/// not fixed, since `H` may handle many.
struct Fixed(TokenStream);

impl VisitMut for Fixed {
    fn visit_assoc_type_mut(&mut self, binding: &mut AssocType) {
        let ty = &binding.ty;
        self.0.extend(quote!(, #ty));
    }

    fn visit_parenthesized_generic_arguments_mut(
        &mut self,
        arguments: &mut ParenthesizedGenericArguments,
    ) {
        self.0.extend(quote!(, #arguments));
    }
}

/// `C::Event` and `<C as Channel>::Event` do not count, since two types may have the same.
fn mentions(tokens: TokenStream, name: &Ident) -> bool {
    let mut tokens = tokens.into_iter().peekable();
    while let Some(token) = tokens.next() {
        let is_path = match tokens.peek() {
            Some(TokenTree::Punct(next)) => next.as_char() == ':',
            Some(TokenTree::Ident(next)) => next == "as",
            _ => false,
        };
        match token {
            TokenTree::Ident(word) if word == *name && !is_path => return true,
            TokenTree::Group(group) if mentions(group.stream(), name) => return true,
            _ => {}
        }
    }
    false
}
