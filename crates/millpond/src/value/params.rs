//! The parameters of one statement.

use super::{ToValue, Value};
use crate::error::{Error, Result};

/// A statement's parameters: `()`, a tuple of up to 16 [`ToValue`]s, or a list of [`Value`]s.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of parameters",
    note = "pass `()`, a tuple or `&[Value]`; a single parameter is written `(value,)`"
)]
pub trait Params {
    /// The values, in order.
    fn into_values(self) -> Result<Vec<Value>>;
}

impl Params for () {
    fn into_values(self) -> Result<Vec<Value>> {
        Ok(Vec::new())
    }
}

impl Params for Vec<Value> {
    fn into_values(self) -> Result<Vec<Value>> {
        Ok(self)
    }
}

impl Params for &Vec<Value> {
    fn into_values(self) -> Result<Vec<Value>> {
        Ok(self.clone())
    }
}

impl Params for &[Value] {
    fn into_values(self) -> Result<Vec<Value>> {
        Ok(self.to_vec())
    }
}

impl<const N: usize> Params for [Value; N] {
    fn into_values(self) -> Result<Vec<Value>> {
        Ok(self.into())
    }
}

impl<const N: usize> Params for &[Value; N] {
    fn into_values(self) -> Result<Vec<Value>> {
        Ok(self.to_vec())
    }
}

fn in_parameter(error: Error, index: usize) -> Error {
    error.context(format_args!("parameter {}", index + 1))
}

/// Calls `$each!` with the types and indexes of every tuple of 1 to 16.
macro_rules! for_tuples {
    ($each:ident) => {
        for_tuples!($each [] A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11 M 12 N 13 O 14 P 15);
    };
    ($each:ident [$($done:tt)*]) => {};
    ($each:ident [$($done:tt)*] $name:ident $index:tt $($rest:tt)*) => {
        $each!($($done)* $name $index);
        for_tuples!($each [$($done)* $name $index] $($rest)*);
    };
}

pub(super) use for_tuples;

macro_rules! tuple_params {
    ($($name:ident $index:tt)+) => {
        impl<$($name: ToValue),+> Params for ($($name,)+) {
            fn into_values(self) -> Result<Vec<Value>> {
                Ok(vec![$(self.$index.to_value().map_err(|error| in_parameter(error, $index))?),+])
            }
        }
    };
}

for_tuples!(tuple_params);
