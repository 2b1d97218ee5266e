//! Reaches into an engine: its functions by name, and its memory with every access checked.

use wasmtime::{AsContextMut, Extern, Func, Memory, Result, Val, format_err};

use super::Host;

pub trait Guest: AsContextMut<Data = Host> + Sized {
    /// For a function that takes only 32-bit integers. Gives 0 if it returns nothing.
    fn call(&mut self, name: &str, arguments: &[u32]) -> Result<u32> {
        let function = self.function(name)?;
        let arguments: Vec<_> = arguments.iter().map(|it| Val::I32(*it as i32)).collect();
        let mut results = vec![Val::I32(0); function.ty(&*self).results().len()];
        function.call(&mut *self, &arguments, &mut results)?;
        Ok(results.first().and_then(Val::i32).unwrap_or(0) as u32)
    }

    fn symbol(&self, name: &str) -> Option<Extern> {
        self.as_context().data().symbols.get(name).cloned()
    }

    fn function(&self, name: &str) -> Result<Func> {
        self.symbol(name).and_then(Extern::into_func).ok_or_else(|| format_err!("an isolate has no `{name}`"))
    }

    fn memory(&self) -> Result<Memory> {
        self.symbol("memory").and_then(Extern::into_memory).ok_or_else(|| format_err!("the engine has no memory"))
    }

    fn bytes(&self, at: u32, length: u32) -> Result<&[u8]> {
        let rest = self.memory()?.data(self.as_context()).get(at as usize..);
        rest.and_then(|rest| rest.get(..length as usize)).ok_or_else(|| format_err!("an address is out of bounds"))
    }

    fn word(&self, at: u32) -> Result<u32> {
        Ok(u32::from_le_bytes(self.bytes(at, 4)?.try_into()?))
    }

    fn write(&mut self, at: u32, bytes: &[u8]) -> Result<()> {
        Ok(self.memory()?.write(&mut *self, at as usize, bytes)?)
    }

    fn write_words(&mut self, at: u32, words: &[u32]) -> Result<()> {
        self.write(at, &Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())))
    }

    /// With a zero after them. They are the engine's to `free`.
    fn allocate(&mut self, bytes: &[u8]) -> Result<u32> {
        let length = u32::try_from(bytes.len())?;
        let at = self.call("malloc", &[length.saturating_add(1)])?;
        wasmtime::ensure!(at != 0, "the engine is out of memory");
        self.write(at, bytes).and_then(|()| self.write(at.saturating_add(length), &[0])).map(|()| at)
    }

    /// Has `work` see a copy of `bytes`, by its address and length.
    fn lend(&mut self, bytes: &[u8], work: impl FnOnce(&mut Self, u32, u32) -> Result<u32>) -> Result<u32> {
        let at = self.allocate(bytes)?;
        let result = work(self, at, bytes.len() as u32)?;
        self.call("free", &[at]).map(|_| result)
    }
}

impl<T: AsContextMut<Data = Host>> Guest for T {}
