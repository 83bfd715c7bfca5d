//! Parses a key template, such as `"order:<event.id>"`, and checks it against the parameters.

use proc_macro2::{Ident, Literal, Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::{Error, LitStr};

use crate::parameters::Parameters;

pub struct Template {
    pub source: String,
    /// The literal text before, between and after the placeholders: one more than `values`.
    pub texts: Vec<String>,
    pub values: Vec<Value>,
}

/// What a placeholder stands for.
pub struct Value {
    pub reference: TokenStream,
    /// Written `<name?>`: an `Option`.
    pub is_optional: bool,
}

impl Template {
    pub fn is_optional(&self) -> bool {
        self.values.iter().any(|value| value.is_optional)
    }

    pub fn parse(literal: &LitStr, parameters: &Parameters) -> syn::Result<Self> {
        Self::check(literal.value(), literal.span(), parameters)
            .map_err(|message| Error::new(literal.span(), message))
    }

    fn check(source: String, span: Span, parameters: &Parameters) -> Result<Self, String> {
        if source.is_empty() {
            return Err("the key is empty; write one such as \"order:<id>\"".into());
        }
        let (texts, placeholders) = split(&source)?;
        for (pair, between) in placeholders.windows(2).zip(&texts[1..]) {
            check_separator(pair[0], between, pair[1])?;
        }
        for text in &texts {
            check_braces(text, parameters)?;
        }
        let values = placeholders
            .iter()
            .map(|placeholder| value(placeholder, span, parameters))
            .collect::<Result<_, _>>()?;
        Ok(Self {
            source,
            texts,
            values,
        })
    }
}

fn split(mut rest: &str) -> Result<(Vec<String>, Vec<&str>), String> {
    let (mut texts, mut placeholders, mut text) = (Vec::new(), Vec::new(), String::new());
    while let Some(at) = rest.find(['<', '>']) {
        text.push_str(&rest[..at]);
        let (bracket, after) = rest[at..].split_at(1);
        if let Some(after) = after.strip_prefix(bracket) {
            text.push_str(bracket);
            rest = after;
        } else if bracket == ">" {
            return Err(
                "this key has a `>` that closes nothing; write `>>` for a literal one".into(),
            );
        } else {
            let (placeholder, after) = after.split_once('>').ok_or(
                "this key has a `<` that is never closed; add `>`, or write `<<` for a literal one",
            )?;
            texts.push(std::mem::take(&mut text));
            placeholders.push(placeholder);
            rest = after;
        }
    }
    texts.push(text + rest);
    Ok((texts, placeholders))
}

/// The key writer marks a value's end with the next character, and escapes with `%`.
fn check_separator(before: &str, between: &str, after: &str) -> Result<(), String> {
    let problem = match between.chars().next() {
        None => "nothing",
        Some('%') => "`%`, the escape character, first",
        Some(_) => return Ok(()),
    };
    Err(format!(
        "with {problem} between `<{before}>` and `<{after}>`, different values could give the \
         same key; write `<{before}>:{between}<{after}>`"
    ))
}

/// Catches the habit of `format!`, which here would quietly lock one key for every call.
fn check_braces(text: &str, parameters: &Parameters) -> Result<(), String> {
    for (inside, _) in text.split('{').skip(1).filter_map(|s| s.split_once('}')) {
        let path = match inside.split_once(':') {
            // `{id:?}` and `{id:08}` are formats; `{user:all}` is a hash tag.
            Some((path, format)) if format.matches(char::is_alphabetic).count() <= 1 => path,
            _ => inside,
        }
        .trim();
        // To Redis, `{}` is not a hash tag either.
        if inside.is_empty() {
            return Err(
                "braces are literal, so `{}` would be the same for every call; name the \
                 parameter in angle brackets, as in \"order:<id>\""
                    .into(),
            );
        }
        if parameters
            .find(path.split('.').next().unwrap_or(path))
            .is_some()
        {
            return Err(format!(
                "braces are literal, so `{{{inside}}}` would be the same for every call; write \
                 `<{path}>` for the value, or `{{<{path}>}}` to make it a hash tag"
            ));
        }
    }
    Ok(())
}

/// `event.id()` becomes `&event.id()`, with errors pointing at the literal.
fn value(placeholder: &str, span: Span, parameters: &Parameters) -> Result<Value, String> {
    let malformed = || {
        format!(
            "`<{placeholder}>` is not a placeholder; write a parameter and then any fields or \
             methods without arguments, as in `<order.id>` or `<order.id()>`, or `<<` for a literal `<`"
        )
    };
    let optional = placeholder.trim_end().strip_suffix('?');
    let mut steps = optional.unwrap_or(placeholder).split('.').map(str::trim);
    let root = steps.next().unwrap_or_default();
    let Some(parameter) = parameters.find(root) else {
        return Err(identifier(root, span).map_or_else(malformed, |_| unknown(root, parameters)));
    };
    // The parameter's own hygiene: inside `macro_rules!` the literal's may not see it.
    let mut parameter = parameter.clone();
    parameter.set_span(parameter.span().located_at(span));

    let span = Span::call_site().located_at(span);
    let steps: Option<Vec<_>> = steps.map(|text| step(text, span)).collect();
    let steps = steps.ok_or_else(malformed)?;
    Ok(Value {
        reference: quote_spanned!(span=> &#parameter #(.#steps)*),
        is_optional: optional.is_some(),
    })
}

fn unknown(name: &str, parameters: &Parameters) -> String {
    let names = parameters.names();
    if names.is_empty() {
        return format!("`{name}` is not a parameter: this function has none; add it as one");
    }
    format!(
        "`{name}` is not a parameter of this function; start the placeholder with one of `{}`",
        names.join("`, `")
    )
}

fn step(text: &str, span: Span) -> Option<TokenStream> {
    if let Some(method) = text.strip_suffix("()") {
        let method = identifier(method.trim_end(), span)?;
        Some(quote_spanned!(span=> #method()))
    } else if let Ok(index) = text.parse() {
        let mut index = Literal::u32_unsuffixed(index);
        index.set_span(span);
        Some(index.into_token_stream())
    } else {
        identifier(text, span).map(Ident::into_token_stream)
    }
}

/// Always raw, so that `<event.type>` finds the field `r#type`.
fn identifier(text: &str, span: Span) -> Option<Ident> {
    let name = text.trim_start_matches("r#");
    let is_word = name.chars().all(|c| c == '_' || c.is_alphanumeric());
    if !is_word || ["_", "crate", "super", "Self"].contains(&name) {
        return None;
    }
    let mut identifier = match name {
        "self" => Ident::new(name, span),
        _ => syn::parse_str(&format!("r#{name}")).ok()?,
    };
    identifier.set_span(span);
    Some(identifier)
}
