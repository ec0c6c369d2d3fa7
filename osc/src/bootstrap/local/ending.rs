//! How a rank ended.

use std::fmt;

use crate::{Error, Rank};

/// How a rank ended. Its `Display` form continues the words "rank 3".
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// It joined the job and exited with code 0.
    Success,
    /// Its body returned an error with this message.
    Error(String),
    /// Its body panicked with this message.
    Panic(String),
    /// It exited with this code, which is not 0.
    Exit(i32),
    /// This signal killed it, and the launcher did not send it.
    Signal(i32),
    /// It exited with code 0 before it reached its body, as a test binary does whose filter matches no test.
    NeverJoined,
    /// The launcher killed it at the job's timeout.
    TimedOut,
    /// The launcher killed it because the job had failed.
    Cancelled,
    /// Its exit status was lost, because the launching process ignores `SIGCHLD` or waits for any child.
    Unknown,
}

impl Ending {
    /// Whether this failure only echoes another rank's.
    ///
    /// A failing rank drops its windows before it can report, so its peers may report first. The message is all that
    /// is left of an [`Error::PeerLost`] after `unwrap` or a conversion, so this looks for its two printed forms.
    pub(super) fn is_echo(&self) -> bool {
        let (Self::Error(message) | Self::Panic(message)) = self else { return false };
        let without_numbers = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
        let (message, lost) = (without_numbers(message), Error::PeerLost { rank: 0 });
        [format!("{lost}"), format!("{lost:?}")].iter().any(|form| message.contains(&without_numbers(form)))
    }

    pub(super) fn to_error(&self, rank: usize) -> Error {
        Error::RankFailed { rank: rank as Rank, ending: self.to_string() }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Success => f.write_str("succeeded"),
            Self::Error(message) => write!(f, "returned an error: {message}"),
            Self::Panic(message) => write!(f, "panicked: {message}"),
            Self::Exit(code) => write!(f, "exited with code {code}"),
            Self::Signal(number) => match signal_name(*number) {
                Some(name) => write!(f, "was killed by signal {number} ({name})"),
                None => write!(f, "was killed by signal {number}"),
            },
            Self::NeverJoined => f.write_str("exited without joining the job"),
            Self::TimedOut => f.write_str("was still running at the job's timeout"),
            Self::Cancelled => f.write_str("was killed because the job had failed"),
            Self::Unknown => f.write_str("ended, but something else in the launching process took its exit status"),
        }
    }
}

fn signal_name(number: i32) -> Option<&'static str> {
    Some(match number {
        libc::SIGABRT => "SIGABRT",
        libc::SIGBUS => "SIGBUS",
        libc::SIGFPE => "SIGFPE",
        libc::SIGHUP => "SIGHUP",
        libc::SIGILL => "SIGILL",
        libc::SIGINT => "SIGINT",
        libc::SIGKILL => "SIGKILL",
        libc::SIGPIPE => "SIGPIPE",
        libc::SIGSEGV => "SIGSEGV",
        libc::SIGTERM => "SIGTERM",
        _ => return None,
    })
}
