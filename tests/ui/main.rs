//! Snapshots of the compile errors. `TRYBUILD=overwrite cargo test -p fnlock-ui-tests` renews them.

#[test]
fn each_mistake_gives_one_error_that_says_the_fix() {
    trybuild::TestCases::new().compile_fail("cases/*.rs");
}
