//! The generic pool against a scripted manager, on paused time unless a module says otherwise.

mod cancellation;
mod closing;
mod connecting;
mod cost;
mod fake;
mod health;
mod hooks;
mod leases;
mod lifetime;
mod overload;
mod runtimes;
mod settings;
mod stats;
mod stress;
mod verdict;
mod waiting;
