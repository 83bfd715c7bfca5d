//! Finds whether a function can be detached, and writes the questions that the runtime answers
//! from its types: is it a web handler, and is its future `Send`?

use proc_macro2::{Delimiter, Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Error, FnArg, GenericParam, Lifetime, PatIdent, PatType, ReceiverKind, Result, ReturnType,
    Type, TypeParamBound, WherePredicate,
};

use crate::expand::code;
use crate::function::{Function, Shape, bare};
use crate::outer_generics;

/// Types that no framework takes for an extractor or a response.
const NUMBERS: &str = "bool char f32 f64 i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detach {
    Asked,
    IfHandler,
}

impl Detach {
    /// For `detach` and `detach = true`.
    pub fn asked(option: &Ident, function: &Function) -> Result<Self> {
        if !function.is_async() {
            let message =
                "a plain function cannot be cancelled, so it always finishes; remove `detach`";
            return Err(Error::new(option.span(), message));
        }
        let mut inputs = function.signature.inputs.iter();
        match inputs.find(|input| borrows(input)) {
            Some(input) => Err(Error::new_spanned(
                input,
                "`detach` lets the body outlive its caller, so it needs owned parameters; take a \
                 `String` for a `&str`, or `self: Arc<Self>` for `&self`",
            )),
            None => Ok(Self::Asked),
        }
    }

    /// Without the option. It must never keep a function from compiling, so any doubt is a no.
    pub fn by_default(function: &Function) -> Option<Self> {
        let signature = &function.signature;
        let body = function.body.stream();
        let is_recursive = calls(body.clone(), &signature.ident)
            && mentions(body, &|word| word == "pin" || word == "boxed");
        // Without a copy, a body that is not `Send` would not compile. A routed one always is.
        let is_unroutable = parameters(function).any(|parameter| is_number(&parameter.ty));
        let is_possible = cfg!(feature = "web")
            && matches!(function.shape, Shape::Async)
            && !function.never_returns
            && !is_recursive
            && !(is_unroutable && needs_its_place(function))
            && signature.receiver().is_none()
            && !signature.inputs.iter().any(borrows)
            && !mentions(signature.inputs.to_token_stream(), &|word| word == "impl")
            && !outer_generics::likely_in(signature.to_token_stream(), signature)
            && generics_are_static(function);
        is_possible.then_some(Self::IfHandler)
    }

    /// An expression for the mode of the call. `body` is a closure that gives the body's future.
    pub fn mode(
        self,
        private: &TokenStream,
        function: &Function,
        body: &TokenStream,
    ) -> TokenStream {
        let detach = code!(#private::detach);
        let types: Vec<_> = parameters(function)
            .filter(|parameter| !is_conditional(parameter))
            .map(|parameter| &parameter.ty)
            .collect();
        let is = |ty: &dyn ToTokens| code!(#detach::type_of(#detach::any::<#ty>));
        let mut kind = code!(#detach::Asked);
        if self == Self::IfHandler {
            kind = code!(#detach::Ordinary);
            for ty in types.iter().map(|ty| is(ty)) {
                kind =
                    code!(#detach::about(#ty).body_parameter(#detach::about(#ty).parameter(#kind)));
            }
            kind = code!(#detach::about(__output).output(#kind));
        }
        if !self.can_copy(function) {
            let output = is(&nameable_output(&detach, function));
            let parameters = match self {
                Self::IfHandler => is(&code!((#(#types,)*))),
                Self::Asked => is(&code!(())),
            };
            return code!({
                let __output = #output;
                #detach::by_signature(#kind, #parameters, __output).mode()
            });
        }

        // The compiler knows whether an async block is `Send` only after it has checked the
        // function around it, so the question is asked of a copy.
        let mut copy = function.signature.clone();
        copy.ident = Ident::new("__fnlock_copy", Span::mixed_site());
        let name = &copy.ident;
        let generics = copy.generics.params.iter().filter_map(|param| match param {
            GenericParam::Type(param) => Some(&param.ident),
            GenericParam::Const(param) => Some(&param.ident),
            GenericParam::Lifetime(_) => None,
        });
        let arguments = types.iter().map(|_| code!(#detach::any()));
        let output =
            (self == Self::IfHandler).then(|| code!(let __output = #detach::output_of(__copy);));
        code!({
            #copy { return #detach::run(#body).await; }
            let __copy = #detach::type_of(|| return #name::<#(#generics),*>(#(#arguments),*));
            #output
            #detach::by_copy(#kind, __copy).mode()
        })
    }

    /// Whether the function would compile a second time, as an item inside itself.
    fn can_copy(self, function: &Function) -> bool {
        let Function {
            signature, body, ..
        } = function;
        let mut searched: TokenStream = parameters(function)
            .flat_map(|it| {
                let ty = &it.ty;
                quote!(#ty,)
            })
            .collect();
        // Unasked, the copy is made of functions that are no handlers too, and must not break them.
        if self == Self::IfHandler {
            let (output, bounds) = (&signature.output, &signature.generics.where_clause);
            let generics = &signature.generics;
            searched.extend(quote!(#generics #output, #bounds, #body));
        }
        matches!(function.shape, Shape::Async)
            && signature.receiver().is_none()
            && !needs_its_place(function)
            && !outer_generics::possible_in(searched, signature)
    }
}

fn parameters(function: &Function) -> impl Iterator<Item = &PatType> {
    function
        .signature
        .inputs
        .iter()
        .filter_map(|input| match input {
            FnArg::Typed(typed) => Some(typed),
            FnArg::Receiver(_) => None,
        })
}

/// Whether it uses the `impl` around it, or defines what can exist only once.
fn needs_its_place(function: &Function) -> bool {
    let Function {
        signature, body, ..
    } = function;
    mentions(quote!(#signature #body), &|word| word == "Self")
        || outer_generics::likely_in(quote!(#signature #body), signature)
        || mentions(body.stream(), &|word| word == "impl" || word == "no_mangle")
        || parameters(function).any(is_conditional)
}

fn is_conditional(parameter: &PatType) -> bool {
    let mut attributes = parameter.attrs.iter();
    attributes.any(|attribute| attribute.path().is_ident("cfg"))
}

fn generics_are_static(function: &Function) -> bool {
    let generics = &function.signature.generics;
    let is_static = |bound: &TypeParamBound| matches!(bound, TypeParamBound::Lifetime(lifetime) if lifetime.ident == "static");
    let predicates = || generics.where_clause.iter().flat_map(|it| &it.predicates);
    generics.lifetimes().next().is_none()
        && generics.type_params().all(|param| {
            param.bounds.iter().any(is_static)
                || predicates().any(|predicate| {
                    matches!(predicate, WherePredicate::Type(it)
                        if is_named(&it.bounded_ty, &param.ident.to_string())
                            && it.bounds.iter().any(is_static))
                })
        })
}

/// The return type, or one that stands for it if it has an `impl Trait`.
fn nameable_output(detach: &TokenStream, function: &Function) -> TokenStream {
    let ReturnType::Type(_, output) = &function.signature.output else {
        return code!(());
    };
    let has = |name| mentions(output.to_token_stream(), &|word| word == name);
    if matches!(function.shape, Shape::Async) && !has("impl") && !function.never_returns {
        output.to_token_stream()
    } else if has("Responder") || has("HttpResponse") {
        code!(#detach::AnyActixResponse)
    } else if has("IntoResponse") {
        code!(#detach::AnyAxumResponse)
    } else {
        code!(())
    }
}

fn is_named(ty: &Type, name: &str) -> bool {
    matches!(bare(ty), Type::Path(ty) if ty.path.is_ident(name))
}

fn is_number(ty: &Type) -> bool {
    NUMBERS.split(' ').any(|name| is_named(ty, name))
}

fn mentions(tokens: TokenStream, is_wanted: &dyn Fn(&Ident) -> bool) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(word) => is_wanted(&word),
        TokenTree::Group(group) => mentions(group.stream(), is_wanted),
        _ => false,
    })
}

/// Whether `tokens` call the function `name` of this module or type, as `bank.name()` does not.
fn calls(tokens: TokenStream, name: &Ident) -> bool {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let is =
        |token: &TokenTree, mark| matches!(token, TokenTree::Punct(it) if it.as_char() == mark);
    tokens.iter().enumerate().any(|(index, token)| match token {
        TokenTree::Group(group) => calls(group.stream(), name),
        TokenTree::Ident(word) if word == name => {
            let is_ours = match &tokens[..index] {
                [.., owner, a, b] if is(a, ':') && is(b, ':') => {
                    matches!(owner, TokenTree::Ident(it) if it == "Self" || it == "self" || it == "crate")
                }
                [.., dot] => !is(dot, '.'),
                [] => true,
            };
            let is_call = match &tokens[index + 1..] {
                [TokenTree::Group(next), ..] => next.delimiter() == Delimiter::Parenthesis,
                [a, b, c, ..] => is(a, ':') && is(b, ':') && is(c, '<'),
                _ => false,
            };
            is_ours && is_call
        }
        _ => false,
    })
}

/// Whether the body would borrow from its caller, or from the function's own frame.
fn borrows(input: &FnArg) -> bool {
    struct Borrows(bool);

    impl VisitMut for Borrows {
        fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
            self.0 |= lifetime.ident != "static";
        }

        fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
            self.0 |= binding.by_ref.is_some();
            visit_mut::visit_pat_ident_mut(self, binding);
        }

        fn visit_type_mut(&mut self, ty: &mut Type) {
            match ty {
                Type::Reference(reference) if reference.lifetime.is_none() => self.0 = true,
                // What a callback borrows lasts only as long as each of its calls.
                Type::FnPtr(_) => {}
                _ => visit_mut::visit_type_mut(self, ty),
            }
        }

        fn visit_parenthesized_generic_arguments_mut(
            &mut self,
            _: &mut syn::ParenthesizedGenericArguments,
        ) {
        }
    }

    let mut found = Borrows(
        matches!(input, FnArg::Receiver(it) if matches!(it.kind, ReceiverKind::Reference(_, None, _))),
    );
    found.visit_fn_arg_mut(&mut input.clone());
    found.0
}
