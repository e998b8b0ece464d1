//! Checks that the servers and faults do what other tests rely on.

mod fault_proxy;
mod servers;
