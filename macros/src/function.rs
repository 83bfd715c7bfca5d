//! Parses the annotated function: its signature in full, its body only as far as its shape.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::{ParseStream, Parser};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{
    AssocType, Error, Expr, ExprAsync, ExprPath, GenericArgument, PathArguments, PathSegment,
    Result, ReturnType, Signature, Stmt, Token, Type, TypeParamBound, Visibility, parse_quote,
};

use crate::options::{Attribute, ungroup};
use crate::parameters::Parameters;

/// Common return types that get one plain error from the macro, instead of several from rustc.
const NOT_RESULTS: &str =
    "Option String Vec bool i32 i64 u32 u64 usize Json Response HttpResponse StatusCode";

pub struct Function {
    /// Outer attributes, visibility and `default`.
    pub head: TokenStream,
    pub tracks_caller: bool,
    pub signature: Signature,
    pub parameters: Parameters,
    pub braces: Span,
    pub inner_attributes: Vec<syn::Attribute>,
    pub shape: Shape,
    /// The code to guard, in its braces.
    pub body: Group,
    /// The type of the body's value, with `_` for what a `let` cannot name.
    pub output: Type,
    pub never_returns: bool,
    pub output_span: Span,
    pub response: Option<Response>,
}

pub enum Shape {
    Plain,
    Async,
    /// A plain function that is one async block, as `#[async_trait]` leaves a method.
    AsyncBlock {
        /// The path to `Box::pin`, if the block is boxed.
        pin: Option<ExprPath>,
        /// The statements that bind the parameters' patterns.
        unpacking: Vec<Stmt>,
    },
}

/// A return type that is one of the web frameworks' traits and nothing more.
#[derive(Clone, Copy)]
pub enum Response {
    Axum,
    Actix,
}

impl Function {
    pub fn parse(attribute: Attribute, item: TokenStream) -> Result<Self> {
        let (head, mut signature, braces) =
            (|input: ParseStream| split_item(attribute, input)).parse2(item)?;
        if let Some(constness) = signature.constness {
            let message = format!("{attribute} calls Redis at run time; remove `const`");
            return Err(Error::new(constness.span, message));
        }
        let (inner_attributes, mut body) = split_inner_attributes(braces.clone())?;
        let mut parameters = Parameters::of(&mut signature);
        let (mut output, output_span) = match &signature.output {
            ReturnType::Default => (parse_quote!(()), signature.ident.span()),
            ReturnType::Type(_, output) => ((**output).clone(), output.span()),
        };

        let shape = if signature.asyncness.is_some() {
            Shape::Async
        } else if let Some(future_output) = future_output(&output) {
            let Some((pin, mut block)) = lone_async_block(&body) else {
                let message = format!(
                    "{attribute} would let go before this future runs; make the function an \
                     `async fn`, or make its whole body one `async move` block"
                );
                return Err(Error::new_spanned(output, message));
            };
            let mut lifetimes = signature.generics.lifetimes();
            let unpacking = match lifetimes.any(|param| param.lifetime.ident == "async_trait") {
                true => parameters.take_unpacking(&mut block.block.stmts),
                false => Vec::new(),
            };
            let statements = &block.block.stmts;
            body = braced(quote!(#(#statements)*), block.block.brace_token.span.join());
            output = future_output;
            Shape::AsyncBlock { pin, unpacking }
        } else {
            Shape::Plain
        };

        let response = response(&output);
        let never_returns = is_never(&output);
        if never_returns {
            output = parse_quote!(!);
        }
        InferUnnameable.visit_type_mut(&mut output);
        Ok(Self {
            tracks_caller: tracks_caller(head.clone())?,
            head,
            signature,
            parameters,
            braces: braces.span(),
            inner_attributes,
            shape,
            body,
            output,
            never_returns,
            output_span,
            response,
        })
    }

    pub fn is_async(&self) -> bool {
        !matches!(self.shape, Shape::Plain)
    }

    /// Whether the syntax alone rules out a `Result`. Other names may be aliases of one.
    pub fn cannot_return_result(&self) -> bool {
        match bare(&self.output) {
            Type::Path(path) => (path.path.segments.last())
                .is_some_and(|last| NOT_RESULTS.split(' ').any(|name| last.ident == name)),
            Type::Macro(_) => false,
            _ => true,
        }
    }
}

pub fn braced(tokens: TokenStream, span: Span) -> Group {
    let mut group = Group::new(Delimiter::Brace, tokens);
    group.set_span(span);
    group
}

fn split_item(attribute: Attribute, input: ParseStream) -> Result<(TokenStream, Signature, Group)> {
    let attributes = input.call(syn::Attribute::parse_outer)?;
    let visibility: Visibility = input.parse()?;
    let default: Option<Token![default]> = input.parse()?;
    let signature: Signature = input.parse().map_err(|_| {
        let message = format!("{attribute} goes on a function or a method");
        Error::new(Span::call_site(), message)
    })?;
    let mut rest: TokenStream = input.parse()?;
    loop {
        match rest.into_iter().next() {
            Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Brace => {
                return Ok((
                    quote!(#(#attributes)* #visibility #default),
                    signature,
                    group,
                ));
            }
            // A `$body:block` from `macro_rules!`.
            Some(TokenTree::Group(group)) => rest = group.stream(),
            _ => {
                let message = format!(
                    "{attribute} needs a body to guard; put it on each implementation of this method"
                );
                return Err(Error::new(signature.ident.span(), message));
            }
        }
    }
}

fn tracks_caller(head: TokenStream) -> Result<bool> {
    let parser = |input: ParseStream| {
        let attributes = input.call(syn::Attribute::parse_outer)?;
        input.parse::<TokenStream>()?;
        Ok(attributes
            .iter()
            .any(|it| it.path().is_ident("track_caller")))
    };
    parser.parse2(head)
}

/// Inner attributes are allowed on a function's braces, but not where the body ends up.
fn split_inner_attributes(braces: Group) -> Result<(Vec<syn::Attribute>, Group)> {
    let split = |input: ParseStream| Ok((syn::Attribute::parse_inner(input)?, input.parse()?));
    let (attributes, rest) = split.parse2(braces.stream())?;
    if attributes.is_empty() {
        return Ok((attributes, braces));
    }
    Ok((attributes, braced(rest, braces.span())))
}

/// Matches `{ async { .. } }` and `{ Box::pin(async { .. }) }`.
fn lone_async_block(body: &Group) -> Option<(Option<ExprPath>, ExprAsync)> {
    let expr: Expr = syn::parse2(body.stream()).ok()?;
    let (pin, future) = match ungroup(&expr) {
        Expr::Call(call) if call.args.len() == 1 => match ungroup(&call.func) {
            Expr::Path(path) if path.path.segments.last()?.ident == "pin" => {
                (Some(path.clone()), ungroup(&call.args[0]))
            }
            _ => return None,
        },
        other => (None, other),
    };
    match future {
        Expr::Async(block) => Some((pin, block.clone())),
        _ => None,
    }
}

/// What the type yields, if it is written as a future, bare or boxed.
fn future_output(ty: &Type) -> Option<Type> {
    let bounds = match bare(ty) {
        Type::ImplTrait(ty) => &ty.bounds,
        Type::TraitObject(ty) => &ty.bounds,
        Type::Path(ty) => {
            let last = ty.path.segments.last()?;
            return match last.ident.to_string().as_str() {
                "Pin" | "Box" => future_output(last_type_argument(last)?),
                "BoxFuture" | "LocalBoxFuture" => last_type_argument(last).cloned(),
                _ => None,
            };
        }
        _ => return None,
    };
    let future = bounds
        .iter()
        .find_map(|bound| trait_named(bound, "Future"))?;
    Some(last_type_argument(future).map_or_else(|| parse_quote!(_), Type::clone))
}

fn response(ty: &Type) -> Option<Response> {
    let Type::ImplTrait(ty) = bare(ty) else {
        return None;
    };
    ty.bounds.iter().find_map(|bound| {
        let axum = trait_named(bound, "IntoResponse").map(|_| Response::Axum);
        axum.or(trait_named(bound, "Responder").map(|_| Response::Actix))
    })
}

fn trait_named<'a>(bound: &'a TypeParamBound, name: &str) -> Option<&'a PathSegment> {
    match bound {
        TypeParamBound::Trait(bound) => {
            bound.path.segments.last().filter(|last| last.ident == name)
        }
        _ => None,
    }
}

fn last_type_argument(segment: &PathSegment) -> Option<&Type> {
    let PathArguments::AngleBracketed(arguments) = &segment.arguments else {
        return None;
    };
    match arguments.args.last()? {
        GenericArgument::Type(ty) | GenericArgument::AssocType(AssocType { ty, .. }) => Some(ty),
        _ => None,
    }
}

/// `Infallible` is another name for `!`.
fn is_never(ty: &Type) -> bool {
    match bare(ty) {
        Type::Path(ty) => (ty.path.segments.last()).is_some_and(|last| last.ident == "Infallible"),
        ty => matches!(ty, Type::Never(_)),
    }
}

/// The type without brackets, visible or not.
pub fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Group(ty) => bare(&ty.elem),
        Type::Paren(ty) => bare(&ty.elem),
        ty => ty,
    }
}

/// `Result<impl Display, E>` becomes `Result<_, E>`.
struct InferUnnameable;

impl VisitMut for InferUnnameable {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        match bare(ty) {
            Type::ImplTrait(_) | Type::Never(_) => {
                *ty = Type::Verbatim(Token![_](ty.span()).into_token_stream());
            }
            _ => visit_mut::visit_type_mut(self, ty),
        }
    }
}
