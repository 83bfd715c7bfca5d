//! Whose record it is: type arguments, moves and renames, and handlers that share a key.

use fnlock::{Error, ErrorKind, Locks, idempotent};
use fnlock_tests::{Server, fails_with};

type Answer = Result<u8, Error>;

struct Mail;
struct Sms;

/// Runs `test` on a server of its own.
fn on_redis(test: impl FnOnce(&Server)) {
    let redis = Server::start();
    let locks = Locks::builder(redis.url()).connect_blocking().unwrap();
    locks.scope_blocking(|| test(&redis));
}

/// Leaves the record of `Ok(1)` that a function at `path` left in an earlier build.
fn recorded_by(redis: &Server, path: &str, key: &str) {
    let (token, length) = (
        "0".repeat(32),
        char::from(u8::try_from(path.len()).unwrap()),
    );
    let record = format!("fnlock1:R:{token}:\0\0\0{length}{path}-V\x01");
    redis.query::<()>(&["SET", key, &record, "EX", "600"]);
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

    on_redis(|redis| {
        recorded_by(redis, "macros::billing::charge", "charge:1");
        recorded_by(redis, "macros::billing::Till::take_money", "charge:2");
        assert_eq!([1, 2].map(|id| charge(id).unwrap()), [1, 1]);

        recorded_by(redis, "another_crate::charge", "charge:3");
        recorded_by(redis, "a given name", "charge:4");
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
    on_redis(|redis| {
        bill(1).unwrap();
        fails_with(mail(1), ErrorKind::OtherHandler);

        recorded_by(redis, "macros::old::bill", "shared:2");
        assert_eq!(bill(2).unwrap(), 1);
        fails_with(mail(2), ErrorKind::OtherHandler);

        recorded_by(redis, "macros::old::renamed", "shared:3");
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

    on_redis(|redis| {
        recorded_by(
            redis,
            "macros::handlers::a_record_of_a_function_that_has_not_been_called_yet_is_not_taken_for_a_rename::cart",
            "user:1:cart",
        );
        fails_with(user("1:cart"), ErrorKind::OtherHandler);
        fails_with(anything("user:1:cart"), ErrorKind::OtherHandler);
    });
}

#[test]
fn under_a_given_name_every_type_that_may_choose_the_work_counts() {
    mod mail {
        pub struct Client;
    }
    mod sms {
        pub struct Client;
    }
    trait Handles<Event> {}
    impl<Event> Handles<Event> for () {}
    trait Channel {
        type Id;
    }
    impl<C> Channel for C {
        type Id = u8;
    }
    trait Replies {
        type To;
    }
    impl<C> Replies for C {
        type To = C;
    }

    #[idempotent(key = "namesakes", name = "notify")]
    fn namesakes<C>() -> Result<usize, Error> {
        Ok(size_of::<C>())
    }
    #[idempotent(key = "in a bound", name = "notify")]
    fn in_a_bound<C, H: Handles<C>>(_: H) -> Result<usize, Error> {
        Ok(size_of::<C>())
    }
    #[idempotent(key = "in its own bound", name = "notify")]
    fn in_its_own_bound<C: Replies<To = C>>() -> Result<usize, Error> {
        Ok(size_of::<C>())
    }
    #[idempotent(key = "in a projection", name = "notify")]
    fn in_a_projection<C: Channel>(_: <C as Channel>::Id) -> Result<usize, Error> {
        Ok(size_of::<C>())
    }

    type Notify = fn() -> Result<usize, Error>;
    let pairs: [[Notify; 2]; 4] = [
        [namesakes::<mail::Client>, namesakes::<sms::Client>],
        [|| in_a_bound::<Mail, _>(()), || in_a_bound::<Sms, _>(())],
        [in_its_own_bound::<Mail>, in_its_own_bound::<Sms>],
        [|| in_a_projection::<Mail>(1), || in_a_projection::<Sms>(1)],
    ];
    let second_calls = Locks::memory().scope_blocking(|| {
        pairs.map(|[mail, sms]| mail().and_then(|_| sms()).map_err(|error| error.kind()))
    });
    assert_eq!(second_calls, [Err(ErrorKind::OtherHandler); 4]);
}

#[test]
fn under_a_given_name_another_callback_is_the_same_work() {
    #[idempotent(key = "callback", name = "callback")]
    fn call<F: Fn() -> R, R: Into<u8>>(callback: F) -> Answer {
        Ok(callback().into())
    }

    Locks::memory().scope_blocking(|| {
        assert_eq!((call(|| 7_u8).unwrap(), call(|| true).unwrap()), (7, 7));
    });
}

#[test]
fn a_name_that_only_looks_like_a_path_is_not_taken_for_a_rename() {
    #[idempotent(key = "invoice:<id>")]
    fn invoice(id: u8) -> Answer {
        Ok(2)
    }

    let locks = Locks::memory();
    let mailer = locks
        .idempotent("invoice:1")
        .name(std::any::type_name::<Mail>());
    mailer.run_blocking(|_| Answer::Ok(1)).unwrap();
    fails_with(locks.scope_blocking(|| invoice(1)), ErrorKind::OtherHandler);
}
