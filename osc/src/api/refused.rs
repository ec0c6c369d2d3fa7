//! An error that gives its argument back.

use std::fmt;

use crate::Error;

/// The failure of a call that took a value, with that value, so that nothing is lost.
///
/// `?` turns it into an [`Error`], and drops the value.
pub struct Refused<V>(Box<(Error, V)>);

impl<V> Refused<V> {
    pub(super) fn new(error: Error, value: V) -> Self {
        Self(Box::new((error, value)))
    }

    /// Why the call failed.
    pub fn error(&self) -> &Error {
        &self.0.0
    }

    /// The value that the call took.
    pub fn into_inner(self) -> V {
        self.0.1
    }
}

impl<V> From<Refused<V>> for Error {
    fn from(refused: Refused<V>) -> Self {
        refused.0.0
    }
}

impl<V> fmt::Debug for Refused<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.error())
    }
}

impl<V> fmt::Display for Refused<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.error())
    }
}

impl<V> std::error::Error for Refused<V> {}
