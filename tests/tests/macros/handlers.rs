//! Whose record it is: type arguments, moves and renames, and handlers that share a key.

use fnlock::{Error, ErrorKind, Locks, idempotent};
use fnlock_tests::fails_with;

type Answer = Result<u8, Error>;

struct Mail;
struct Sms;

/// Leaves the record that a function at `path` left in an earlier build.
fn recorded_by(path: &'static str, key: &str) {
    let request = Locks::current().unwrap().idempotent(key).name(path);
    request.run_blocking(|_| Answer::Ok(1)).unwrap();
}

#[test]
fn other_type_arguments_are_other_work() {
    const NAME: &str = "notify";

    #[idempotent(key = "default:<event>")]
    fn by_default<C>(event: u8) -> Result<usize, Error> {
        Ok(size_of::<C>())
    }
    #[idempotent(key = "literal:<event>", name = "notify")]
    fn by_literal<C>(event: u8) -> Result<usize, Error> {
        Ok(size_of::<C>())
    }
    #[idempotent(key = "constant:<event>", name = NAME)]
    fn by_constant<const CHANNEL: usize>(event: u8) -> Result<usize, Error> {
        Ok(CHANNEL)
    }
    #[idempotent(key = "argument:<event>")]
    fn by_argument(event: u8, _: impl Sized) -> Result<usize, Error> {
        Ok(0)
    }

    type Notify = fn(u8) -> Result<usize, Error>;
    let pairs: [[Notify; 2]; 4] = [
        [by_default::<Mail>, by_default::<Sms>],
        [by_literal::<Mail>, by_literal::<Sms>],
        [by_constant::<0>, by_constant::<1>],
        [
            |event| by_argument(event, Mail),
            |event| by_argument(event, Sms),
        ],
    ];
    Locks::memory().scope_blocking(|| {
        for [mail, sms] in pairs {
            mail(1).unwrap();
            fails_with(sms(1), ErrorKind::OtherHandler);
            mail(1).unwrap();
        }
    });
}

#[test]
fn a_borrowed_and_an_owned_argument_are_the_same_work() {
    #[idempotent(key = "length")]
    fn length(text: impl AsRef<str>) -> Result<usize, Error> {
        Ok(text.as_ref().len())
    }

    Locks::memory().scope_blocking(|| {
        assert_eq!(length("a").unwrap(), 1);
        assert_eq!(length(String::new()).unwrap(), 1);
    });
}

#[test]
fn a_moved_or_renamed_function_replays() {
    #[idempotent(key = "charge:<id>")]
    fn charge(id: u8) -> Answer {
        Ok(2)
    }

    Locks::memory().scope_blocking(|| {
        recorded_by("macros::billing::charge", "charge:1");
        recorded_by("macros::billing::Till::take_money", "charge:2");
        assert_eq!([1, 2].map(|id| charge(id).unwrap()), [1, 1]);

        recorded_by("another_crate::charge", "charge:3");
        recorded_by("a given name", "charge:4");
        fails_with(charge(3), ErrorKind::OtherHandler);
        fails_with(charge(4), ErrorKind::OtherHandler);
    });
}

#[idempotent(key = "shared:<id>")]
fn bill(id: u8) -> Answer {
    Ok(2)
}

#[idempotent(key = "shared:<id>")]
fn mail(id: u8) -> Answer {
    Ok(3)
}

#[idempotent(key = "<key>")]
fn anything(key: &str) -> Answer {
    Ok(4)
}

#[test]
fn of_two_handlers_with_one_template_neither_takes_a_record_that_may_be_the_others() {
    Locks::memory().scope_blocking(|| {
        bill(1).unwrap();
        fails_with(mail(1), ErrorKind::OtherHandler);

        recorded_by("macros::old::bill", "shared:2");
        assert_eq!(bill(2).unwrap(), 1);
        fails_with(mail(2), ErrorKind::OtherHandler);

        recorded_by("macros::old::renamed", "shared:3");
        fails_with(bill(3), ErrorKind::OtherHandler);
        fails_with(mail(3), ErrorKind::OtherHandler);
    });
}

#[test]
fn a_record_of_a_function_that_has_not_been_called_yet_is_not_taken_for_a_rename() {
    #[idempotent(key = "user:<id>")]
    fn user(id: &str) -> Answer {
        Ok(2)
    }
    #[idempotent(key = "user:<id>:cart")]
    #[expect(dead_code)]
    fn cart(id: u8) -> Answer {
        Ok(3)
    }

    Locks::memory().scope_blocking(|| {
        recorded_by(
            "macros::handlers::a_record_of_a_function_that_has_not_been_called_yet_is_not_taken_for_a_rename::cart",
            "user:1:cart",
        );
        fails_with(user("1:cart"), ErrorKind::OtherHandler);
        fails_with(anything("user:1:cart"), ErrorKind::OtherHandler);
    });
}
