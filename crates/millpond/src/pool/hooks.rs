//! Users' code that runs at fixed moments in a connection's life.

use std::pin::Pin;

use crate::error::BoxError;

/// What a hook returns: `Box::pin(async move { .. })`. Where `T` is `bool`, both `false` and an
/// error reject the connection.
pub type HookFuture<'a, T = bool> = Pin<Box<dyn Future<Output = Result<T, BoxError>> + Send + 'a>>;

pub(crate) type Hook<C, T = bool> = Box<dyn Fn(&mut C) -> HookFuture<'_, T> + Send + Sync>;

pub(crate) struct Hooks<C> {
    pub after_connect: Option<Hook<C>>,
    pub before_acquire: Option<Hook<C>>,
    pub after_release: Option<Hook<C>>,
    pub before_close: Option<Hook<C, ()>>,
}

impl<C> Default for Hooks<C> {
    fn default() -> Self {
        Self { after_connect: None, before_acquire: None, after_release: None, before_close: None }
    }
}

/// Whether a hook's answer lets the connection stay.
pub(super) fn accepts(name: &str, answer: Result<bool, BoxError>) -> bool {
    answer.unwrap_or_else(|error| {
        tracing::warn!(%error, "the {name} hook failed, so its connection is closed");
        false
    })
}
