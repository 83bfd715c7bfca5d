//! The attributes of fnlock.
