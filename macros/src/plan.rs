//! Validates the options against each other and the function, and gives what the expansion needs.

use std::time::Duration;

use proc_macro2::{Ident, Span};
use syn::{Error, Expr, Lit, Path, Result, parse_quote};

use crate::detach::Detach;
use crate::duration;
use crate::function::Function;
use crate::options::{Attribute, Options, Setting, string_literal};
use crate::template::Template;

pub struct Plan {
    pub runtime: Path,
    pub keys: Keys,
    pub locks: Option<Expr>,
    /// The request's methods to call, in the order written.
    pub calls: Vec<(Ident, Argument)>,
    pub lease: Option<Ident>,
    pub or_else: Option<Expr>,
    pub detach: Option<Detach>,
    /// Present for `#[idempotent]`.
    pub record: Option<Record>,
}

pub enum Keys {
    Templates(Vec<Template>),
    Computed(Expr),
}

pub enum Argument {
    None,
    Fixed(Duration),
    Duration(Expr),
    Permits(Expr),
    Name(Expr),
    Owner(Expr),
    Fingerprint(Expr),
    /// A variant of `OnLost`.
    OnLost(&'static str),
}

pub struct Record {
    pub replay: bool,
    pub on_replay: Option<Expr>,
    pub record_err: Option<Expr>,
    /// The `name` option. Empty if it is not a string literal.
    pub name: Option<String>,
}

impl Plan {
    /// Whether the key has a `<name?>`.
    pub fn has_optional_key(&self) -> bool {
        matches!(&self.keys, Keys::Templates(all) if all.iter().any(Template::is_optional))
    }

    pub fn validate(attribute: Attribute, options: &Options, function: &Function) -> Result<Self> {
        let keys = keys(attribute, options, function)?;
        let mut calls = Vec::new();
        for setting in options.iter() {
            if let Some(argument) = argument(setting)? {
                calls.push((setting.name.clone(), argument));
            }
        }
        check_combinations(options, function)?;
        let record = match attribute {
            Attribute::DistributedLock => None,
            Attribute::Idempotent => Some(record(options, function)?),
        };
        Ok(Self {
            runtime: runtime(options.get("crate"))?,
            keys,
            locks: options.get("locks").map(locks).transpose()?,
            calls,
            lease: options
                .get("lease")
                .map(|setting| lease(setting, function))
                .transpose()?,
            or_else: options.get("or_else").map(code).transpose()?,
            detach: match options.get("detach") {
                None => Detach::by_default(function),
                Some(detach) if flag(detach)? => Some(Detach::asked(&detach.name, function)?),
                Some(_) => None,
            },
            record,
        })
    }
}

fn keys(attribute: Attribute, options: &Options, function: &Function) -> Result<Keys> {
    match (options.get("key"), options.get("keys")) {
        (Some(key), None) => templates(attribute, key, function).map(Keys::Templates),
        (None, Some(keys)) => {
            let is_template = |expr| string_literal(expr).is_some_and(|s| s.value().contains('<'));
            let has_templates = match &keys.value {
                Expr::Array(array) => array.elems.iter().any(is_template),
                _ => keys.literal().is_some(),
            };
            if has_templates {
                return Err(keys.error(
                    "`keys` takes an expression that yields finished keys; templates go in `key`, \
                     as in `key = [\"account:<from>\", \"account:<to>\"]`",
                ));
            }
            Ok(Keys::Computed(keys.value.clone()))
        }
        (Some(_), Some(keys)) => Err(Error::new(
            keys.name.span(),
            "`keys` stands instead of `key`; keep one, and put every key in it",
        )),
        (None, None) => Err(Error::new(
            Span::call_site(),
            format!("{attribute} needs a key, as in `key = \"order:<id>\"`"),
        )),
    }
}

fn templates(attribute: Attribute, key: &Setting, function: &Function) -> Result<Vec<Template>> {
    let items = match &key.value {
        Expr::Array(_) if attribute == Attribute::Idempotent => {
            return Err(key.error("a record has one key; join the parts, as in \"<a>:<b>\""));
        }
        Expr::Array(array) if array.elems.is_empty() => {
            return Err(key.error("an empty array locks nothing; add a key such as \"order:<id>\""));
        }
        Expr::Array(array) => array.elems.iter().collect(),
        single => vec![single],
    };
    let template = |item| match string_literal(item) {
        Some(literal) => match Template::parse(literal, &function.parameters)? {
            template if template.is_optional() && attribute != Attribute::Idempotent => {
                Err(Error::new_spanned(
                    item,
                    "a lock's key cannot be optional, since the body never runs unlocked; remove \
                     the `?`, and call this function only when there is a key",
                ))
            }
            template => Ok(template),
        },
        None => Err(Error::new_spanned(
            item,
            "a key is a string literal with parameters in angle brackets, as in \"order:<id>\"; \
             to use a parameter as the whole key, write \"<name>\"",
        )),
    };
    items.into_iter().map(template).collect()
}

/// What to pass to the request's method of the same name, if the option is one and is on.
fn argument(setting: &Setting) -> Result<Option<Argument>> {
    let value = || setting.value.clone();
    Ok(match setting.name.to_string().as_str() {
        "ttl" | "wait" | "max_hold" | "min_hold" | "window" => Some(
            duration::parse(setting)?.map_or_else(|| Argument::Duration(value()), Argument::Fixed),
        ),
        "shared" | "reentrant" => flag(setting)?.then_some(Argument::None),
        "permits" => match setting.literal() {
            None => Some(Argument::Permits(value())),
            Some(Lit::Int(count)) if count.base10_parse().is_ok_and(|count: u32| count > 0) => {
                Some(Argument::Permits(value()))
            }
            Some(_) => {
                return Err(setting.error(
                    "`permits` is how many callers may run at once; write a whole number from 1 up",
                ));
            }
        },
        "on_lost" => match string_literal(&setting.value)
            .map(syn::LitStr::value)
            .as_deref()
        {
            Some("cancel") => Some(Argument::OnLost("Cancel")),
            Some("finish") => Some(Argument::OnLost("Finish")),
            _ => return Err(setting.error("`on_lost` is \"cancel\" or \"finish\"")),
        },
        "name" => Some(Argument::Name(value())),
        "owner" => Some(Argument::Owner(value())),
        "fingerprint" => Some(Argument::Fingerprint(code(setting)?)),
        _ => None,
    })
}

fn check_combinations(options: &Options, function: &Function) -> Result<()> {
    let enabled = |name| {
        let is_off = |setting: &Setting| matches!(flag(setting), Ok(false));
        options.get(name).filter(|setting| !is_off(setting))
    };
    let refuse_if = |condition: bool, name, message: &str| match enabled(name) {
        Some(setting) if condition => Err(Error::new(setting.name.span(), message)),
        _ => Ok(()),
    };
    let fixed = |name| duration::parse(options.get(name)?).ok().flatten();
    let shared = enabled("shared").is_some();

    refuse_if(
        shared,
        "permits",
        "`shared` lets any number of readers in, and `permits` limits the number; keep one",
    )?;
    refuse_if(
        shared,
        "min_hold",
        "`min_hold` keeps the next caller out, but a `shared` holder keeps no reader out; keep one",
    )?;
    refuse_if(
        matches!((fixed("min_hold"), fixed("max_hold")), (Some(min), Some(max)) if min > max),
        "min_hold",
        "`min_hold` is longer than `max_hold`, when the key expires; lower one or raise the other",
    )?;
    refuse_if(
        function.is_async(),
        "reentrant",
        "an async function re-enters its own lock without `reentrant`; remove it",
    )?;
    refuse_if(
        !function.is_async(),
        "on_lost",
        "a plain function cannot be cancelled, so it always finishes; remove `on_lost`, and \
         check `is_held()` on a `lease` to stop early",
    )?;
    refuse_if(
        options.get("replay").is_some() && enabled("replay").is_none(),
        "on_replay",
        "with `replay = false` there is no replayed value for `on_replay`; keep one",
    )
}

fn record(options: &Options, function: &Function) -> Result<Record> {
    if function.cannot_return_result() {
        return Err(Error::new(
            function.output_span,
            "#[idempotent] records only `Ok`, so the function must return a `Result`; for a web \
             handler, use `fnlock::web::IdempotencyLayer`",
        ));
    }
    Ok(Record {
        replay: options.get("replay").map_or(Ok(true), flag)?,
        on_replay: options.get("on_replay").map(code).transpose()?,
        record_err: options.get("record_err").map(record_err).transpose()?,
        name: options
            .get("name")
            .map(|name| string_literal(&name.value).map_or_else(String::new, syn::LitStr::value)),
    })
}

fn record_err(setting: &Setting) -> Result<Expr> {
    if let Some(Lit::Bool(_)) = setting.literal() {
        return Err(setting.error(
            "`record_err` says which errors are final, as in `record_err = |error| \
             error.is_declined()`; recording a temporary one would stop every retry",
        ));
    }
    code(setting)
}

fn flag(setting: &Setting) -> Result<bool> {
    match setting.literal() {
        Some(Lit::Bool(flag)) => Ok(flag.value),
        _ => Err(setting.error(format!("`{}` is `true` or `false`", setting.name))),
    }
}

/// An expression. Quoting one is a habit from serde, and a quoted fingerprint would match everything.
fn code(setting: &Setting) -> Result<Expr> {
    if string_literal(&setting.value).is_some() {
        let name = &setting.name;
        return Err(setting.error(format!("`{name}` takes an expression; remove the quotes")));
    }
    Ok(setting.value.clone())
}

fn locks(setting: &Setting) -> Result<Expr> {
    match string_literal(&setting.value) {
        Some(text) if text.value().contains("://") => Err(setting.error(
            "`locks` takes a `Locks`, not a URL; remove it, and set REDIS_URL or call \
             `Locks::connect(url).await?.install()?` at start-up",
        )),
        _ => code(setting),
    }
}

fn lease(setting: &Setting, function: &Function) -> Result<Ident> {
    let name = match &setting.value {
        Expr::Path(path) => path.path.get_ident(),
        _ => None,
    }
    .ok_or_else(|| {
        setting.error("`lease` takes a name for the body to use, as in `lease = lease`")
    })?;
    if function.parameters.find(&name.to_string()).is_some() {
        return Err(setting.error(format!(
            "the lease would hide the parameter `{name}`; give it another name"
        )));
    }
    Ok(name.clone())
}

fn runtime(setting: Option<&Setting>) -> Result<Path> {
    let Some(setting) = setting else {
        return Ok(parse_quote!(::fnlock));
    };
    match &setting.value {
        Expr::Path(path) => Some(path.path.clone()),
        other => string_literal(other).and_then(|text| text.parse().ok()),
    }
    .ok_or_else(|| setting.error("`crate` takes the path to fnlock, as in `crate = ::my_fnlock`"))
}
