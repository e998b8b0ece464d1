//! The `FromRow` derive macro of millpond.
