use std::fmt::Display;
use std::io;

/// Says what was being done when an operation failed, and keeps the error's kind.
pub trait Context<T> {
    fn context(self, action: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: impl Display) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(error.kind(), format!("cannot {action}: {error}"))
        })
    }
}

/// Turns the -1 of a C call into its `errno`.
pub(crate) fn check(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}
