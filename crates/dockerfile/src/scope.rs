//! The variables that an instruction sees, and the allowance that bounds what is made of them.

use std::cell::Cell;
use std::collections::BTreeMap;

use stockade_api::{Code, Error, Result};

use crate::expand::{self, UNKNOWN};
use crate::fault::malformed;

/// Bytes made and characters compared, for one stage.
const ALLOWANCE: usize = 32 << 20;
/// What holding a string costs beyond its bytes.
const STRING_OVERHEAD: usize = 32;

pub(crate) type Variables = BTreeMap<String, String>;

pub(crate) struct Scope {
    pub variables: Variables,
    pub escape: char,
    /// A rehearsal checks a stage before its base is known: every variable expands to [`UNKNOWN`].
    pub is_rehearsal: bool,
    allowance: Cell<usize>,
}

impl Scope {
    pub(crate) fn new(variables: Variables, escape: char, is_rehearsal: bool) -> Self {
        Self { variables, escape, is_rehearsal, allowance: Cell::new(ALLOWANCE) }
    }

    pub(crate) fn expand(&self, word: &str) -> Result<String> {
        expand::word(word, self)
    }

    /// Expands a flag's value. One that comes out empty counts as not given.
    pub(crate) fn optional(&self, word: Option<&str>) -> Result<Option<String>> {
        Ok(word.map(|word| self.expand(word)).transpose()?.filter(|value| !value.is_empty()))
    }

    pub(crate) fn name(&self, word: &str) -> Result<String> {
        let name = self.expand(word)?;
        if name.is_empty() || name.contains('=') {
            return Err(malformed(word, "cannot name a variable", "write NAME=VALUE, with no space around `=`"));
        }
        Ok(name)
    }

    /// Whether an expanded value can be judged only once the base is known.
    pub(crate) fn is_unknown(&self, value: &str) -> bool {
        self.is_rehearsal && value.contains(UNKNOWN)
    }

    pub(crate) fn spend(&self, amount: usize) -> Result<()> {
        let left = self.allowance.get().checked_sub(amount).ok_or_else(|| {
            Error::new(
                Code::TooLarge,
                "the stage grows too large as its variables expand",
                "keep large values in files",
            )
        })?;
        self.allowance.set(left);
        Ok(())
    }

    pub(crate) fn spend_on<'a>(&self, copies: impl IntoIterator<Item = &'a String>) -> Result<()> {
        self.spend(copies.into_iter().map(|text| text.len() + STRING_OVERHEAD).sum())
    }
}
