//! Seeded runs of several engines against a model store.
