//! A prepared statement, and the checks on its parameters.
//!
//! mysql_async closes the connection over parameters that do not fit, so they are checked first.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use mysql_async::{Params, Statement};
use mysql_common::named_params::ParsedNamedParams;

use super::session::Zone;
use super::values::{Layout, encode};
use crate::error::{Error, Result};
use crate::sql::driver::Call;
use crate::value::Value;

const COLON_REMEDY: &str = "where a colon starts no parameter, put a space after it, \
    or before a quote that follows - or /, or run the SQL with script()";

pub(super) struct MySqlStatement {
    /// `None` for a statement that the server cannot prepare.
    pub native: Option<Statement>,
    /// The `:name` of each parameter, if it was written with those.
    names: Vec<Vec<u8>>,
    layout: Mutex<Layout>,
}

/// SQL as mysql_async prepares it, with `?` for each `:name`, and those names. It offers no way
/// around that, so the portable API refuses what it would alter.
pub(super) fn split_names(sql: &str) -> Result<(Vec<u8>, Vec<Vec<u8>>)> {
    let parsed = ParsedNamedParams::parse(sql.as_bytes()).map_err(|_| {
        Error::misuse(format!("the statement has both ? and :name parameters; {COLON_REMEDY}"))
    })?;
    Ok((parsed.query().to_vec(), parsed.params().iter().map(|name| name.to_vec()).collect()))
}

impl MySqlStatement {
    pub fn new(native: Option<Statement>, names: Vec<Vec<u8>>) -> Arc<Self> {
        let columns = native.as_ref().map(Statement::columns).unwrap_or_default();
        Arc::new(Self { layout: Mutex::new(Layout::new(columns)), native, names })
    }

    pub fn of(call: Call<'_>) -> Result<&Arc<Self>> {
        let foreign = || Error::misuse("the statement was prepared by another driver");
        call.prepared.downcast_ref().ok_or_else(foreign)
    }

    pub fn layout(&self) -> MutexGuard<'_, Layout> {
        self.layout.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn bind(&self, params: &[Value], zone: Zone) -> Result<Params> {
        if let Some(name) = self.names.first() {
            return Err(Error::misuse(format!(
                ":{} reads as a named parameter, which needs a MySqlPool: use ?; {COLON_REMEDY}",
                String::from_utf8_lossy(name)
            )));
        }
        self.counted(encode(params, zone)?)
    }

    pub fn bind_native(&self, params: &Params) -> Result<Params> {
        self.counted(match params {
            Params::Empty => Vec::new(),
            Params::Positional(values) => values.clone(),
            Params::Named(_) if self.names.is_empty() => {
                return Err(Error::misuse(
                    "the parameters are named, and the statement has no :name",
                ));
            }
            Params::Named(values) => {
                let find = |name: &Vec<u8>| {
                    values.get(name).cloned().ok_or_else(|| {
                        let name = String::from_utf8_lossy(name);
                        Error::misuse(format!("no value was given for the parameter :{name}"))
                    })
                };
                self.names.iter().map(find).collect::<Result<_>>()?
            }
        })
    }

    fn counted(&self, values: Vec<mysql_async::Value>) -> Result<Params> {
        match (usize::from(self.native.as_ref().map_or(0, Statement::num_params)), values.len()) {
            (0, 0) => Ok(Params::Empty),
            (wanted, given) if wanted == given => Ok(Params::Positional(values)),
            (wanted, given) => Err(Error::misuse(format!(
                "the statement takes {wanted} parameter{}, and was given {given}",
                if wanted == 1 { "" } else { "s" }
            ))),
        }
    }
}
