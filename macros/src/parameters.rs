//! Finds the names that a function's parameters bind, and gives names to those that have none.

use proc_macro2::{Ident, Span};
use quote::format_ident;
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Attribute, Expr, FieldPat, FnArg, Pat, ReceiverKind, Signature, Stmt, Token, Type,
    parse_quote_spanned,
};

use crate::function::bare;

/// What `#[async_trait]` calls a parameter whose pattern it has moved into the body.
const MOVED_PATTERN: &str = "__arg";
const UNNAMED: &str = "__unnamed";

pub struct Binding {
    pub name: Ident,
    /// The `mut` of `mut name`.
    pub mutability: Option<Token![mut]>,
    /// The parameter's `#[cfg]` attributes.
    pub conditions: Vec<Attribute>,
    /// False if it is plainly a reference, which has nothing to drop.
    pub owned: bool,
}

/// Every binding, `self` included, in the order of declaration.
pub struct Parameters(Vec<Binding>);

impl Parameters {
    pub fn of(signature: &mut Signature) -> Self {
        let mut parameters = Self(Vec::new());
        for input in &mut signature.inputs {
            match input {
                FnArg::Receiver(receiver) => parameters.0.push(Binding {
                    name: Ident::new("self", receiver.self_token.span),
                    mutability: None,
                    conditions: conditions(&receiver.attrs),
                    owned: !matches!(receiver.kind, ReceiverKind::Reference(..)),
                }),
                FnArg::Typed(typed) => {
                    let owned = !matches!(bare(&typed.ty), Type::Reference(_));
                    parameters.add(&mut typed.pat, &typed.attrs, owned);
                }
            }
        }
        parameters
    }

    /// Takes `let n = n;` and `let Path(id) = { let __arg1 = __arg1; __arg1 };` out of an
    /// `#[async_trait]` body, so that they can run first and keys and options can use their names.
    pub fn take_unpacking(&mut self, body: &mut Vec<Stmt>) -> Vec<Stmt> {
        body.extract_if(.., |statement| {
            let Stmt::Local(local) = statement else {
                return false;
            };
            let source = local.init.as_ref().and_then(|init| moved(&init.expr));
            let is_source = |binding: &Binding| Some(&binding.name) == source;
            let Some(index) = self.0.iter().position(is_source) else {
                return false;
            };
            self.0.remove(index);
            self.add(&mut local.pat, &local.attrs, true);
            true
        })
        .collect()
    }

    pub fn find(&self, name: &str) -> Option<&Ident> {
        let mut names = self.0.iter().map(|binding| &binding.name);
        names.find(|candidate| candidate.unraw() == name.trim_start_matches("r#"))
    }

    /// The names that the user wrote.
    pub fn names(&self) -> Vec<String> {
        let names = self
            .0
            .iter()
            .map(|binding| binding.name.unraw().to_string());
        names.filter(|name| !name.starts_with("__")).collect()
    }

    pub fn owned(&self) -> impl DoubleEndedIterator<Item = &Binding> {
        self.0.iter().filter(|binding| binding.owned)
    }

    fn add(&mut self, pattern: &mut Pat, attributes: &[Attribute], owned: bool) {
        Collector {
            bindings: &mut self.0,
            attributes,
            owned,
        }
        .visit_pat_mut(pattern);
    }
}

fn conditions(attributes: &[Attribute]) -> Vec<Attribute> {
    let is_condition = |attribute: &&Attribute| attribute.path().is_ident("cfg");
    attributes.iter().filter(is_condition).cloned().collect()
}

/// The parameter that `x` or `{ let x = x; x }` moves. `self` has no name to be rebound under.
fn moved(initializer: &Expr) -> Option<&Ident> {
    match initializer {
        Expr::Path(path) => path.path.get_ident().filter(|name| *name != "self"),
        Expr::Block(block) => match &block.block.stmts[..] {
            [Stmt::Local(_), Stmt::Expr(tail, None)] => {
                moved(tail).filter(|name| name.to_string().starts_with(MOVED_PATTERN))
            }
            _ => None,
        },
        _ => None,
    }
}

struct Collector<'a> {
    bindings: &'a mut Vec<Binding>,
    attributes: &'a [Attribute],
    owned: bool,
}

impl VisitMut for Collector<'_> {
    fn visit_field_pat_mut(&mut self, field: &mut FieldPat) {
        visit_mut::visit_field_pat_mut(self, field);
        // `name @ _` has no short form.
        if matches!(&*field.pat, Pat::Ident(binding) if binding.subpat.is_some()) {
            field.colon_token.get_or_insert_default();
        }
    }

    fn visit_pat_mut(&mut self, pattern: &mut Pat) {
        let owned = self.owned;
        match pattern {
            // Only what has a name can move into the body, so `_: Permit` becomes
            // `(__unnamed1): Permit`. The brackets keep `#[tracing::instrument]` from recording it.
            Pat::Wild(_) if owned => {
                let span = Span::mixed_site();
                let name = format_ident!("{UNNAMED}{}", self.bindings.len(), span = span);
                *pattern = parse_quote_spanned!(span=> (#name));
            }
            // A capital letter starts a unit struct or a constant, which binds nothing.
            Pat::Ident(binding) if binding.ident.to_string().starts_with(char::is_uppercase) => {}
            Pat::Ident(binding) => {
                // Clippy would object to the expansion's use of `_name`, unless the expansion has
                // a part in the pattern. An `#[allow]` is an error under the user's `#[forbid]`.
                if owned && binding.ident.to_string().starts_with('_') {
                    let span = Span::mixed_site();
                    let rest = || (Token![@](span), Box::new(parse_quote_spanned!(span=> _)));
                    binding.subpat.get_or_insert_with(rest);
                }
                self.bindings.push(Binding {
                    name: binding.ident.clone(),
                    mutability: binding.mutability.filter(|_| binding.by_ref.is_none()),
                    conditions: conditions(self.attributes),
                    owned,
                });
                self.owned = false;
            }
            // Every arm binds the same names, so no arm may gain one.
            Pat::Reference(_) | Pat::Or(_) => self.owned = false,
            _ => {}
        }
        visit_mut::visit_pat_mut(self, pattern);
        self.owned = owned;
    }
}
