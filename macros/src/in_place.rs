//! Prepares the body of a `#[track_caller]` function to run where it is written.
//!
//! A closure does not know its function's caller. Without one, the code after the body is reached
//! only if each `return` becomes a `break`. An error may still leave directly, by `?`: the runtime
//! then releases the lock on the way out, and there is nothing to record.

use proc_macro2::{Group, Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Item, Lifetime, Macro, PatIdent, Signature, parse_quote};

use crate::function::Function;

/// Macros that are known to hide no `return`.
const STAYING: &str = "assert assert_eq assert_ne assert_matches debug_assert debug_assert_eq \
    debug_assert_ne panic todo unimplemented unreachable format format_args print println eprint \
    eprintln write writeln dbg vec matches concat stringify cfg env file line column module_path \
    include_str include_bytes trace debug info warn error anyhow json submit";
/// Macros that are known to return only an error.
const FAILING: &str = "bail ensure";

pub struct InPlace {
    /// Without `mut` on the parameters that the body binds again.
    pub signature: Signature,
    /// What the body breaks from.
    pub label: Lifetime,
    pub body: Group,
}

impl InPlace {
    /// `None` if the function does not track its caller, or if only a closure can guard its body.
    pub fn of(function: &Function, records_errors: bool) -> Option<Self> {
        // An owned `self` cannot be bound again, to be dropped before the release.
        let owns_self = function.parameters.owned().any(|it| it.name == "self");
        if !function.tracks_caller || function.is_async() || owns_self {
            return None;
        }
        let mut block: Block = syn::parse2(function.body.to_token_stream()).ok()?;
        let mut exits = Exits {
            label: Lifetime::new("'__body", Span::mixed_site()),
            may_fail: false,
            may_hide_return: false,
        };
        exits.visit_block_mut(&mut block);
        let needs_errors = records_errors || function.cannot_return_result();
        if exits.may_hide_return || (exits.may_fail && needs_errors) {
            return None;
        }
        let mut signature = function.signature.clone();
        Immutable(function).visit_signature_mut(&mut signature);
        Some(Self {
            signature,
            label: exits.label,
            body: syn::parse2(block.into_token_stream()).ok()?,
        })
    }
}

struct Exits {
    label: Lifetime,
    may_fail: bool,
    may_hide_return: bool,
}

impl Exits {
    fn scan(&mut self, tokens: TokenStream) {
        let mut last_word = None;
        let mut tokens = tokens.into_iter().peekable();
        while let Some(token) = tokens.next() {
            match &token {
                TokenTree::Group(group) => self.scan(group.stream()),
                TokenTree::Ident(word) => self.may_hide_return |= word == "return",
                TokenTree::Punct(mark) if mark.as_char() == '?' => self.may_fail = true,
                TokenTree::Punct(mark) if mark.as_char() == '!' => {
                    if let (Some(TokenTree::Ident(name)), Some(TokenTree::Group(_))) =
                        (&last_word, tokens.peek())
                    {
                        let is_in = |names: &str| names.split(' ').any(|known| name == known);
                        self.may_fail |= is_in(FAILING);
                        self.may_hide_return |= !is_in(STAYING) && !is_in(FAILING);
                    }
                }
                _ => {}
            }
            last_word = Some(token);
        }
    }
}

impl VisitMut for Exits {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        if matches!(expr, Expr::Closure(_) | Expr::Async(_) | Expr::Const(_)) {
            return;
        }
        visit_mut::visit_expr_mut(self, expr);
        match expr {
            Expr::Return(exit) => {
                let (label, value) = (&self.label, &exit.expr);
                let keyword = syn::Token![break](Span::mixed_site());
                let attributes = &exit.attrs;
                *expr = parse_quote!(#(#attributes)* #keyword #label #value);
            }
            Expr::Try(_) => self.may_fail = true,
            Expr::Verbatim(_) => self.may_hide_return = true,
            _ => {}
        }
    }

    fn visit_item_mut(&mut self, item: &mut Item) {
        // It could take the name of a known macro.
        self.may_hide_return |= matches!(item, Item::Macro(item) if item.ident.is_some());
    }

    fn visit_macro_mut(&mut self, call: &mut Macro) {
        self.scan(call.to_token_stream());
    }
}

struct Immutable<'a>(&'a Function);

impl VisitMut for Immutable<'_> {
    fn visit_pat_ident_mut(&mut self, pattern: &mut PatIdent) {
        let mut owned = self.0.parameters.owned();
        if owned.any(|binding| binding.name == pattern.ident && binding.mutability.is_some()) {
            pattern.mutability = None;
        }
    }
}
