//! Locks and waiting on one real server, with faulty networks, dying processes and other clients.

mod harness;
