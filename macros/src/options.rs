//! Parses what stands between the attribute's parentheses into named values.

use std::fmt;

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Expr, ExprLit, Lit, LitStr, Result, Token, parse_quote_spanned};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attribute {
    DistributedLock,
    Idempotent,
}

const COMMON: &[&str] = &[
    "key", "ttl", "wait", "max_hold", "on_lost", "detach", "owner", "lease", "or_else", "locks",
    "crate",
];
/// Options that may stand alone, for `= true`.
const FLAGS: &[&str] = &["shared", "reentrant", "replay", "detach"];

impl Attribute {
    fn own_options(self) -> &'static [&'static str] {
        match self {
            Self::DistributedLock => &["keys", "min_hold", "permits", "shared", "reentrant"],
            Self::Idempotent => &[
                "window",
                "fingerprint",
                "replay",
                "on_replay",
                "record_err",
                "name",
            ],
        }
    }

    fn check_option(self, name: &Ident) -> Result<()> {
        let text = name.to_string();
        let known = [COMMON, self.own_options()].concat();
        if known.contains(&text.as_str()) {
            return Ok(());
        }
        let other = match self {
            Self::DistributedLock => Self::Idempotent,
            Self::Idempotent => Self::DistributedLock,
        };
        let problem = if other.own_options().contains(&text.as_str()) {
            format!("`{name}` is an option of {other}")
        } else {
            format!("unknown option `{name}`")
        };
        let message = format!("{problem}; {self} takes {}", known.join(", "));
        Err(Error::new(name.span(), message))
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::DistributedLock => "#[distributed_lock]",
            Self::Idempotent => "#[idempotent]",
        })
    }
}

/// One `name = value`.
pub struct Setting {
    pub name: Ident,
    pub value: Expr,
}

impl Setting {
    fn parse(attribute: Attribute, input: ParseStream) -> Result<Self> {
        let name = input.call(Ident::parse_any).map_err(|error| {
            let message = "expected an option's name, as in `key = \"order:<id>\"`";
            Error::new(error.span(), message)
        })?;
        attribute.check_option(&name)?;
        let stands_alone = input.is_empty() || input.peek(Token![,]);
        let value = if stands_alone && FLAGS.iter().any(|flag| name == flag) {
            parse_quote_spanned!(name.span()=> true)
        } else if input.parse::<Option<Token![=]>>()?.is_some() {
            ungroup(&input.parse()?).clone()
        } else {
            let message = format!("`{name}` needs a value: write `{name} = ...`");
            return Err(Error::new(name.span(), message));
        };
        Ok(Self { name, value })
    }

    pub fn literal(&self) -> Option<&Lit> {
        match &self.value {
            Expr::Lit(ExprLit { lit, .. }) => Some(lit),
            _ => None,
        }
    }

    /// An error that points at the value.
    pub fn error(&self, message: impl fmt::Display) -> Error {
        Error::new_spanned(self.value.to_token_stream(), message)
    }
}

/// The options as written: each is known to the attribute, and given once.
pub struct Options(Vec<Setting>);

impl Options {
    pub fn parse(attribute: Attribute, tokens: TokenStream) -> Result<Self> {
        let parser = |input: ParseStream| {
            let mut options = Self(Vec::new());
            while !input.is_empty() {
                let setting = Setting::parse(attribute, input)?;
                if options.get(&setting.name.to_string()).is_some() {
                    let message = format!("`{}` is given twice; remove one", setting.name);
                    return Err(Error::new(setting.name.span(), message));
                }
                options.0.push(setting);
                if !input.is_empty() {
                    input.parse::<Token![,]>()?;
                }
            }
            Ok(options)
        };
        parser.parse2(tokens)
    }

    pub fn get(&self, name: &str) -> Option<&Setting> {
        self.iter().find(|setting| setting.name == name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Setting> {
        self.0.iter()
    }
}

/// Looks through the invisible brackets that `macro_rules!` puts around a fragment.
pub fn ungroup(mut expr: &Expr) -> &Expr {
    while let Expr::Group(group) = expr {
        expr = &group.expr;
    }
    expr
}

pub fn string_literal(expr: &Expr) -> Option<&LitStr> {
    match ungroup(expr) {
        Expr::Lit(ExprLit {
            lit: Lit::Str(text),
            ..
        }) => Some(text),
        _ => None,
    }
}

/// Finds `lease = name` among options that may not parse.
pub fn find_lease(tokens: TokenStream) -> Option<Ident> {
    let tokens: Vec<_> = tokens.into_iter().collect();
    tokens.windows(3).find_map(|window| match window {
        [
            TokenTree::Ident(option),
            TokenTree::Punct(equals),
            TokenTree::Ident(name),
        ] if option == "lease" && equals.as_char() == '=' => Some(name.clone()),
        _ => None,
    })
}
