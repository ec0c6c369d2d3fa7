//! Why a wait will never end.

use std::sync::Arc;

use crate::ids::Rank;

/// Why ranks have given up.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Loss {
    /// This rank has died, stopped answering or left the window.
    Rank(Rank),
    /// A rank could not get a message to one that is not known to be lost.
    Transport {
        /// The sender.
        rank: Rank,
        /// Whom it could not reach, and the medium's own words. Empty if they are not known here.
        cause: Arc<str>,
    },
}
