//! A workload is a module with a `Subject` for each contender, and a line in [`ALL`].

mod acquire;

use crate::harness::{Effort, Result};

type Run = fn(Effort) -> Result;

pub const ALL: &[(&str, Run)] = &[("acquire", acquire::run)];
