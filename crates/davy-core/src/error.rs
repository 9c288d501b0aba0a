//! The one error type.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt;

use davy_kernels::memory::OutOfMemory;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of an [`Error`]. Each is the Python exception of the same name, chosen as PyTorch does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    Runtime,
    Value,
    Type,
    Index,
    NotImplemented,
    OutOfMemory,
    /// A matrix has no such decomposition or inverse.
    LinAlg,
    /// There are no more batches. Any other error outranks this one.
    EndOfData,
    /// The system refused to read or write a file; see [`std::error::Error::source`].
    Io,
    /// Raised by the user's own code, such as a hook; see [`std::error::Error::source`].
    External,
    /// Ctrl-C, which only the Python package listens for.
    Interrupted,
}

/// A refused call. It prints as the op, the broken rule with its values, and a hint if there is one.
pub struct Error(Box<Details>);

struct Details {
    kind: ErrorKind,
    op: Option<String>,
    message: String,
    hint: Option<String>,
    source: Option<Box<dyn std::error::Error + Send + Sync>>,
    backtrace: Backtrace,
    /// Whether `op` is final, as it is for a recorded op that failed under some later call.
    named: bool,
    /// How many nodes of a graph come before the one that failed.
    position: usize,
    notes: Vec<Error>,
}

impl Error {
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        let backtrace = Backtrace::capture();
        Error(Box::new(Details {
            kind,
            op: None,
            message: message.into(),
            hint: None,
            source: None,
            backtrace,
            named: false,
            position: 0,
            notes: Vec::new(),
        }))
    }

    /// Carries an error of the user's code through davy unchanged.
    pub fn external(source: impl std::error::Error + Send + Sync + 'static) -> Error {
        let mut error = Error::new(ErrorKind::External, "a callback failed");
        error.0.source = Some(Box::new(source));
        error
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Where it was raised, if `RUST_BACKTRACE` is set.
    pub fn backtrace(&self) -> Option<&Backtrace> {
        Some(&self.0.backtrace).filter(|trace| trace.status() == BacktraceStatus::Captured)
    }

    /// The other errors of the same run, in program order.
    pub fn notes(&self) -> &[Error] {
        &self.0.notes
    }

    /// The error to raise of two in program order, with the other as a note. The earlier wins, unless it
    /// is only the end of the data.
    #[doc(hidden)]
    pub fn first_of<T>(earlier: Result<()>, later: Result<T>) -> Result<T> {
        let (mut winner, mut loser) = match (earlier, later) {
            (Ok(()), later) => return later,
            (Err(earlier), Ok(_)) => return Err(earlier),
            (Err(earlier), Err(later)) if earlier.kind() == ErrorKind::EndOfData => (later, earlier),
            (Err(earlier), Err(later)) => (earlier, later),
        };
        let further = std::mem::take(&mut loser.0.notes);
        winner.0.notes.extend([loser].into_iter().chain(further));
        Err(winner)
    }

    /// Names the recorded op that failed, and the line that recorded it.
    #[doc(hidden)]
    pub fn in_node(mut self, op: &str, origin: Option<&str>) -> Error {
        origin.iter().for_each(|origin| self.0.message += &format!(" (recorded at {origin})"));
        let mut error = self.in_op(op);
        error.0.named = true;
        error
    }

    /// Says that `nodes` more nodes come before the one that failed.
    #[doc(hidden)]
    pub fn after(mut self, nodes: usize) -> Error {
        self.0.position += nodes;
        self
    }

    #[doc(hidden)]
    pub fn position(&self) -> usize {
        self.0.position
    }

    /// Says where it happened, at the end of the message.
    #[doc(hidden)]
    pub fn within(mut self, place: impl fmt::Display) -> Error {
        self.0.message += &format!(" (in {place})");
        self
    }

    #[doc(hidden)]
    pub fn hint(mut self, hint: impl Into<String>) -> Error {
        self.0.hint = Some(hint.into());
        self
    }

    #[doc(hidden)]
    pub fn with_kind(mut self, kind: ErrorKind) -> Error {
        self.0.kind = kind;
        self
    }

    /// Says it in the caller's terms, unless the cause lies outside the arguments.
    #[doc(hidden)]
    #[cold]
    pub fn reworded(self, other: Error) -> Error {
        let is_outside =
            matches!(self.kind(), ErrorKind::OutOfMemory | ErrorKind::External | ErrorKind::Interrupted);
        if is_outside { self } else { other }
    }

    /// The outermost op names the error, since that is the one the user called.
    #[doc(hidden)]
    #[cold]
    pub fn in_op(mut self, op: &str) -> Error {
        if !self.0.named {
            self.0.op = Some(op.to_owned());
        }
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { op, message, hint, .. } = &*self.0;
        op.iter().try_for_each(|op| write!(f, "{op}: "))?;
        f.write_str(message)?;
        hint.iter().try_for_each(|hint| write!(f, "\nhint: {hint}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")?;
        self.0.source.iter().try_for_each(|source| write!(f, ": {source}"))?;
        self.backtrace().iter().try_for_each(|trace| write!(f, "\n\nnative frames:\n{trace}"))
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

impl From<OutOfMemory> for Error {
    #[cold]
    fn from(OutOfMemory(bytes): OutOfMemory) -> Error {
        Error::new(ErrorKind::OutOfMemory, format!("out of memory: the system refused {bytes} bytes"))
    }
}

impl From<std::io::Error> for Error {
    #[cold]
    fn from(source: std::io::Error) -> Error {
        let mut error = Error::new(ErrorKind::Io, source.to_string());
        error.0.source = Some(Box::new(source));
        error
    }
}

/// `error!(Index, "format", ...)` makes an [`Error`] of that kind.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => { $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+)) };
}

/// Returns an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error!($($error)+)) };
}

/// Returns an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($($error)+);
        }
    };
}
