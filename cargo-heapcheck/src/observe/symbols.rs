//! Names the frames of stacks. Each module is read once, and its DWARF only if a stack is shown.

#![forbid(unsafe_code)]

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use object::SymbolKind;
use rustc_hash::FxHashMap;

use super::elf::{self, Elf, Table};
use super::lines::{self, Line, Lines};
use super::loaded::Binary;
use super::origin;
use super::sites::{Call, CallTree, Module};
use crate::model::stack::{Detail, Frame, Origin, Stack};
use crate::os::parallel::lock;

pub use super::origin::module_name;

pub struct Symbols {
    /// Paths are given relative to this.
    root: PathBuf,
    modules: Mutex<FxHashMap<Arc<Module>, Arc<OnceLock<ModuleSymbols>>>>,
    binaries: Mutex<FxHashMap<PathBuf, Option<Arc<Binary>>>>,
}

struct ModuleSymbols {
    name: Arc<str>,
    path: String,
    functions: Table,
    is_optimised: OnceLock<bool>,
    with_debug_info: Option<Elf>,
    lines: OnceLock<Option<Mutex<Lines>>>,
    names: Mutex<FxHashMap<u64, Option<Arc<str>>>>,
    frames: Mutex<FxHashMap<u64, Vec<Frame>>>,
}

impl Symbols {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), modules: Mutex::default(), binaries: Mutex::default() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn binary(&self, path: &Path) -> Option<Arc<Binary>> {
        let open = || Binary::open(path).map(Arc::new);
        lock(&self.binaries).entry(path.to_owned()).or_insert_with(open).clone()
    }

    /// Whether a call is the runtime's, from the symbol table alone.
    pub fn is_runtime(&self, call: &Call) -> bool {
        let module = call.module.as_ref().map(|module| module_name(&module.path));
        let function = self.function(call).filter(|name| &**name != "main");
        let (module, function) = (module.unwrap_or_default(), function.unwrap_or_default());
        origin::origin(&module, &function, None, &self.root) == Origin::Runtime
    }

    fn with_module<T>(&self, module: &Arc<Module>, ask: impl FnOnce(&ModuleSymbols) -> T) -> T {
        let cell = Arc::clone(lock(&self.modules).entry(Arc::clone(module)).or_default());
        ask(cell.get_or_init(|| ModuleSymbols::read(module)))
    }

    /// Opens the modules of these stacks, so that they can be named after their files are gone.
    pub fn open(&self, stacks: &CallTree) {
        for module in stacks.modules().iter().filter(|module| !module.is_tracer()) {
            self.with_module(module, |_| ());
        }
    }

    /// The function that a call is in, from the symbol table alone.
    pub fn function(&self, call: &Call) -> Option<Arc<str>> {
        // The tracer has another path in each check, so it would be read for each.
        let module = call.module.as_ref().filter(|module| !module.is_tracer())?;
        self.with_module(module, |module| module.function(call.address))
    }

    /// The file of a split unit of its debug info that has been looked for in vain.
    pub fn missing_unit(&self, module: &Arc<Module>) -> Option<PathBuf> {
        self.with_module(module, |it| lock(it.lines.get()?.as_ref()?).missing.get().cloned())
    }

    pub fn stack(&self, calls: &[Call]) -> Stack {
        let mut frames = Vec::with_capacity(calls.len());
        for calls in calls.chunk_by(|a, b| a.module == b.module) {
            match &calls[0].module {
                Some(module) if module.is_tracer() => {}
                Some(module) => self.with_module(module, |module| {
                    let mut known = lock(&module.frames);
                    for &Call { address, .. } in calls {
                        let read = || module.frames(address, &self.root);
                        frames.extend_from_slice(known.entry(address).or_insert_with(read));
                    }
                }),
                None => frames.extend(calls.iter().map(|call| Frame {
                    function: None,
                    file: None,
                    line: None,
                    module: None,
                    address: Some(call.address),
                    origin: Origin::Library,
                    detail: None,
                })),
            }
        }
        Stack(frames)
    }
}

impl ModuleSymbols {
    fn read(module: &Module) -> Self {
        let name = module_name(&module.path);
        // A file that has been replaced since would give wrong names, which is worse than none.
        let binary = elf::open(&module.path).filter(|elf| elf::has_build_id(elf, &module.build_id));
        let separate = binary
            .as_ref()
            .filter(|elf| !lines::has_debug_info(elf))
            .and_then(|elf| elf::debug_file(elf, &module.path));
        let functions = Table::of(binary.iter().chain(&separate), SymbolKind::Text);
        // The C runtime is in every stack. Its lines take long to unpack, and are never the fix.
        let with_debug_info = separate
            .or(binary)
            .filter(|elf| lines::has_debug_info(elf) && !origin::is_runtime_module(&name));
        Self {
            name: name.into(),
            path: module.path.to_string_lossy().into_owned(),
            is_optimised: OnceLock::new(),
            functions,
            with_debug_info,
            lines: OnceLock::new(),
            names: Mutex::default(),
            frames: Mutex::default(),
        }
    }

    fn function(&self, address: u64) -> Option<Arc<str>> {
        let demangled = || self.functions.at(address).map(|name| elf::demangle(name).into());
        lock(&self.names).entry(address).or_insert_with(demangled).clone()
    }

    fn frames(&self, address: u64, root: &Path) -> Vec<Frame> {
        let dwarf = self.lines.get_or_init(|| {
            self.with_debug_info
                .as_ref()
                .and_then(|elf| Lines::of(elf, Path::new(&self.path)))
                .map(Mutex::new)
        });
        let mut lines = dwarf.as_ref().map(|lines| lock(lines).at(address)).unwrap_or_default();
        if lines.is_empty() {
            lines.push(Line::default());
        }
        // Line tables alone give a name without its path. The symbol has both.
        let is_mangled = |name: &str| name.starts_with("_Z") || name.starts_with("_R");
        if let (Some(outermost), Some(symbol)) = (lines.last_mut(), self.functions.at(address))
            && outermost
                .function
                .as_deref()
                .is_none_or(|name| !is_mangled(name) && is_mangled(symbol))
        {
            outermost.function = Some(symbol.to_owned());
        }
        let is_optimised = *self.is_optimised.get_or_init(|| !self.functions.is_unoptimised_rust());
        let inlined = lines.len() - 1;
        let frame = |(index, line): (usize, Line)| {
            let function = line.function.as_deref().map(elf::demangle);
            let file = line.file.map(|file| origin::shorten(&file, root));
            Frame {
                origin: origin::origin(
                    &self.name,
                    function.as_deref().unwrap_or_default(),
                    file.as_deref(),
                    root,
                ),
                address: function.is_none().then_some(address),
                function: function.map(Into::into),
                file: file.map(Into::into),
                line: line.number,
                module: Some(Arc::clone(&self.name)),
                detail: Some(Arc::new(Detail {
                    symbol: line.function.unwrap_or_default(),
                    instance: line.instance.unwrap_or_default(),
                    object: self.path.clone(),
                    is_inlined: index < inlined,
                    is_optimised,
                })),
            }
        };
        lines.into_iter().enumerate().map(frame).collect()
    }
}
