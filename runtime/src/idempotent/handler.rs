//! Tells whether a record is the work of the function that finds it.
//!
//! A record under another name comes from another handler, or from this one before it was moved or
//! renamed. It is taken for this one's only if nothing else explains it. To know what else could,
//! every `#[idempotent]` function of the program is listed when the program is linked.

use std::any::type_name;
use std::fmt::{self, Display};
use std::sync::OnceLock;

use super::name;
use super::record::{Header, Origin, Rivals};

/// In the path of the copy that an attribute makes of a body, to see its type. It never runs.
const COPY: &str = "::__fnlock_copy";

/// An `#[idempotent]` function, as it is written.
pub struct Site {
    /// Gives the type name of a closure in the `static` that holds this.
    location: fn() -> &'static str,
    /// With `<>` for each placeholder.
    template: &'static str,
    /// The `name` option. Empty if it is worked out at each call.
    given_name: Option<&'static str>,
    /// A list that only grows, so that a call finds its handler without a lock.
    handlers: OnceLock<Box<Handler>>,
}

inventory::collect!(&'static Site);

/// A function with its type arguments filled in.
pub(crate) struct Handler {
    site: &'static Site,
    closure: &'static str,
    pub(super) name: String,
    types: String,
    rivals: Rivals,
    next: OnceLock<Box<Handler>>,
}

impl Site {
    /// For a `static` directly inside the function.
    pub const fn new(
        location: fn() -> &'static str,
        template: &'static str,
        given_name: Option<&'static str>,
    ) -> Self {
        Self {
            location,
            template,
            given_name,
            handlers: OnceLock::new(),
        }
    }

    /// The handler in which the closure `F` is written. `selectors` are the type arguments that no
    /// parameter has, and so can only be there to choose the work.
    pub(crate) fn handler<F>(&'static self, selectors: &[&dyn Display]) -> &'static Handler {
        self.find_or_add(type_name::<F>(), selectors)
    }

    fn find_or_add(
        &'static self,
        closure: &'static str,
        selectors: &[&dyn Display],
    ) -> &'static Handler {
        let mut slot = &self.handlers;
        loop {
            let handler = slot.get_or_init(|| Box::new(Handler::new(self, closure, selectors)));
            if handler.closure == closure {
                return handler;
            }
            slot = &handler.next;
        }
    }

    /// The function's path, with no type filled in.
    fn path(&self) -> String {
        let (own_static, _) = name::function_of((self.location)());
        name::parent(&own_static).trim_end_matches("::").to_owned()
    }

    fn leading_text(&self) -> &str {
        self.template.split("<>").next().unwrap_or_default()
    }

    fn all() -> impl Iterator<Item = &'static Self> {
        inventory::iter::<&Self>.into_iter().copied()
    }

    fn others(&self) -> impl Iterator<Item = &'static Self> {
        let is_copy = |site: &Self| (site.location)().contains(COPY);
        Self::all().filter(move |site| !std::ptr::eq(*site, self) && !is_copy(site))
    }

    fn rivals(&self) -> Rivals {
        // Where the platform cannot list functions, there may be any.
        if !Self::all().any(|site| std::ptr::eq(site, self)) {
            return Rivals::Namesakes;
        }
        let path = self.path();
        let rivals = self
            .others()
            .filter(|other| other.template == self.template);
        let likeness =
            |other: &Self| match name::last_segment(&other.path()) == name::last_segment(&path) {
                true => Rivals::Namesakes,
                false => Rivals::OtherFunctions,
            };
        rivals.map(likeness).max().unwrap_or_default()
    }

    fn may_have_recorded(&self, key: &str, recorded: &str) -> bool {
        let path = self.path();
        // A generic function has a name for each type, and those are known only once it is called.
        let is_namesake = name::last_segment(&path) == name::last_segment(recorded);
        path == recorded
            || self.given_name == Some(recorded)
            || (is_namesake && key.starts_with(self.leading_text()))
    }
}

impl Handler {
    fn new(site: &'static Site, closure: &'static str, selectors: &[&dyn Display]) -> Self {
        let ((name, types), rivals) = match site.given_name {
            None => (name::function_of(closure), site.rivals()),
            Some(given) => {
                let selectors: Vec<_> = selectors.iter().map(ToString::to_string).collect();
                let types = name::data_types(&selectors.join(", "));
                ((given.to_owned(), types), Rivals::None)
            }
        };
        Self {
            site,
            closure,
            name,
            types,
            rivals,
            next: OnceLock::new(),
        }
    }

    /// Whether its name is worked out at each call, so that no list has it.
    pub(super) fn has_computed_name(&self) -> bool {
        self.site.given_name == Some("")
    }

    pub(super) fn origin(&self) -> Origin<'_> {
        Origin {
            template: self.site.template,
            types: &self.types,
            rivals: self.rivals,
        }
    }

    /// Whether the name and the key say too little. Two templates that start with text and give
    /// the same key are taken for one, but one that starts with a placeholder can give any key.
    pub(super) fn must_record_origin(&self) -> bool {
        !self.types.is_empty()
            || self.rivals != Rivals::None
            || (self.site.given_name.is_none() && self.site.template.starts_with("<>"))
    }

    /// Whether a record under this handler's name is for its type arguments. One that names none
    /// is for all.
    pub(super) fn has_types_of(&self, record: &Header) -> bool {
        let theirs = record.origin.types;
        theirs.is_empty() || self.types.is_empty() || theirs == self.types
    }

    /// Whether a record under another name is this handler's own, from before a move or a rename.
    pub(super) fn was_named_as(&self, record: &Header, key: &str) -> bool {
        let (site, origin) = (self.site, &record.origin);
        let theirs = &name::same_on_every_compiler(record.name);
        let ours = &name::same_on_every_compiler(&self.name);
        if site.given_name.is_some() || name::crates(theirs) != name::crates(ours) {
            return false;
        }
        let is_move = name::last_segment(theirs) == name::last_segment(ours);
        let same_template = match origin.template {
            "" => is_move || !site.leading_text().is_empty(),
            template => template == site.template,
        };
        // The writer's rivals count too: in a rolling deploy it may have a handler that is new.
        let is_only_heir = match self.rivals.max(origin.rivals) {
            Rivals::None => true,
            Rivals::OtherFunctions => is_move,
            Rivals::Namesakes => false,
        };
        let is_of_generic_type = site.path() != self.name;
        let same_self = !is_of_generic_type || name::bracketed(theirs) == name::bracketed(ours);
        // Types that lie beside the function move with it.
        let moved_types = origin
            .types
            .replace(name::parent(theirs), name::parent(ours));
        let same_types =
            origin.types.is_empty() || [origin.types, &moved_types].contains(&&*self.types);

        same_template
            && is_only_heir
            && same_self
            && same_types
            && !site
                .others()
                .any(|other| other.may_have_recorded(key, record.name))
    }
}

impl fmt::Debug for Handler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.closure)
    }
}
