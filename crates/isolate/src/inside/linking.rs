//! Links shared libraries into one memory, by WebAssembly's conventions for dynamic linking.

use std::collections::HashMap;

use wasmparser::{Dylink0Subsection, KnownCustom, MemInfo, Parser, Payload};
use wasmtime::{Extern, ExternType, Func, FuncType, Global, GlobalType, Instance, Module, Mutability, Ref, Result};
use wasmtime::{Store, Val, ValType, format_err};

use super::{Compiled, Guest, Host, wasi};

/// Symbols go into the host's table, where the first to define a name wins.
#[derive(Default)]
pub struct Linker {
    /// Of data, in memory.
    pub addresses: HashMap<String, u32>,
    /// What the libraries have asked for by address, and whether that is a function.
    wanted: HashMap<(String, bool), Global>,
    instances: Vec<Instance>,
}

pub fn global(store: &mut Store<Host>, mutability: Mutability, value: u32) -> Result<Global> {
    Global::new(store, GlobalType::new(ValType::I32, mutability), Val::I32(value as i32))
}

/// Gives the first of `count` new places for function pointers.
pub fn grow_table(store: &mut Store<Host>, count: u32, with: Option<Func>) -> Result<u32> {
    let table = store.symbol("__indirect_function_table").and_then(Extern::into_table);
    Ok(table.ok_or_else(|| format_err!("the engine has no table"))?.grow(store, count.into(), Ref::Func(with))? as u32)
}

fn needs(source: &[u8]) -> Result<MemInfo> {
    for payload in Parser::new(0).parse_all(source) {
        if let Payload::CustomSection(section) = payload?
            && let KnownCustom::Dylink0(parts) = section.as_known()
            && let Some(Dylink0Subsection::MemInfo(needs)) = parts.into_iter().next().transpose()?
        {
            return Ok(needs);
        }
    }
    Err(format_err!("it is not a shared library"))
}

impl Linker {
    /// For a program that has the memory and the table.
    pub fn add_program(&mut self, store: &mut Store<Host>, module: &Module) -> Result<()> {
        self.instantiate(store, module, 0, 0)
    }

    /// `place` gives zeroed memory of a size and an alignment.
    pub fn add_library(
        &mut self,
        store: &mut Store<Host>,
        compiled: &Compiled,
        name: &str,
        place: impl FnOnce(&mut Store<Host>, u32, u32) -> Result<u32>,
    ) -> Result<()> {
        let needs = needs(compiled.source(name)?)?;
        let memory_base = place(store, needs.memory_size, 1 << needs.memory_alignment)?;
        let table_base = grow_table(store, needs.table_size, None)?;
        self.instantiate(store, &compiled.module(name)?, memory_base, table_base)
    }

    /// Fills in addresses, and runs the constructors of all that were added since the last time.
    pub fn finish(&mut self, store: &mut Store<Host>) -> Result<()> {
        for ((name, is_function), global) in self.wanted.drain() {
            let address = match (is_function, store.function(&name)) {
                (true, Ok(function)) => grow_table(store, 1, Some(function))?,
                _ => self.addresses.get(&name).copied().unwrap_or(0),
            };
            global.set(&mut *store, Val::I32(address as i32))?;
        }
        let instances = std::mem::take(&mut self.instances);
        for step in ["__wasm_apply_data_relocs", "_initialize"] {
            for instance in &instances {
                if let Some(function) = instance.get_func(&mut *store, step) {
                    function.call(&mut *store, &[], &mut [])?;
                }
            }
        }
        Ok(())
    }

    fn instantiate(
        &mut self,
        store: &mut Store<Host>,
        module: &Module,
        memory_base: u32,
        table_base: u32,
    ) -> Result<()> {
        let mut imports = Vec::<Extern>::new();
        for import in module.imports() {
            let name = import.name();
            imports.push(match (import.module(), name, store.symbol(name), import.ty()) {
                ("env", "__memory_base", ..) => global(store, Mutability::Const, memory_base)?.into(),
                ("env", "__table_base", ..) => global(store, Mutability::Const, table_base)?.into(),
                ("env", _, Some(known), _) => known,
                ("env", _, None, ExternType::Func(kind)) => bound_late(store, name.into(), kind).into(),
                (table @ ("GOT.mem" | "GOT.func"), ..) => {
                    let new = global(store, Mutability::Var, 0)?;
                    (*self.wanted.entry((name.into(), table == "GOT.func")).or_insert(new)).into()
                }
                (interface, _, _, ExternType::Func(kind)) => wasi::function(store, interface, name, kind).into(),
                _ => return Err(format_err!("nothing defines `{name}`")),
            });
        }
        let instance = Instance::new(&mut *store, module, &imports)?;
        let exports: Vec<_> =
            instance.exports(&mut *store).map(|it| (it.name().to_owned(), it.into_extern())).collect();
        for (name, export) in exports {
            if let Extern::Global(global) = &export {
                let offset = global.get(&mut *store).i32().unwrap_or(0) as u32;
                self.addresses.entry(name.clone()).or_insert(memory_base.wrapping_add(offset));
            }
            store.data_mut().symbols.entry(name).or_insert(export);
        }
        self.instances.push(instance);
        Ok(())
    }
}

/// For a function that the library itself defines, or that nothing does.
fn bound_late(store: &mut Store<Host>, name: String, kind: FuncType) -> Func {
    Func::new(store, kind, move |mut caller, arguments, results| {
        caller.function(&name)?.call(&mut caller, arguments, results)
    })
}
