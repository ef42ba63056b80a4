//! Names the frames of stacks. Each module is read once, and its DWARF only if a stack is shown.

#![forbid(unsafe_code)]

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use object::SymbolKind;
use rustc_hash::FxHashMap;

use super::binary::Binary;
use super::debug_info::{DebugInfo, SourceFrame, has_debug_info};
use super::dwarf::Catalog;
use super::elf::{self, Elf, SymbolTable};
use super::origin;
use super::sites::{Call, CallTree, Module};
use crate::model::stack::{Detail, Frame, Origin, Stack};
use crate::os::parallel::lock;

pub use super::origin::module_name;

/// The symbols and debug info of every module that has been asked about. All checks share it.
pub struct Symbols {
    /// The folder that the paths of source files are made relative to.
    root: PathBuf,
    modules: Mutex<FxHashMap<Arc<Module>, Arc<OnceLock<ModuleSymbols>>>>,
    binaries: Mutex<FxHashMap<PathBuf, Option<Arc<Binary>>>>,
}

/// One module's symbols, and the names and frames that have been looked up in them, by address.
struct ModuleSymbols {
    name: Arc<str>,
    path: String,
    functions: SymbolTable,
    is_optimised: OnceLock<bool>,
    /// The file that has the module's debug info, which is parsed only when a frame needs it.
    with_debug_info: Option<Elf>,
    debug_info: OnceLock<Option<Mutex<DebugInfo>>>,
    catalog: OnceLock<Option<&'static Catalog>>,
    /// What the debug info calls the root, if the module may have been built there.
    alias_of_root: OnceLock<Option<PathBuf>>,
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

    /// Opens a binary, or returns the one that was opened before.
    pub fn binary(&self, path: &Path) -> Option<Arc<Binary>> {
        let open = || Binary::open(path).map(Arc::new);
        lock(&self.binaries).entry(path.to_owned()).or_insert_with(open).clone()
    }

    /// Takes a binary for the one at a path, which a process sees and the command does not.
    pub fn substitute(&self, path: &Path, binary: Arc<Binary>) {
        self.with_module(&binary.module, |_| ());
        lock(&self.binaries).insert(path.to_owned(), Some(binary));
    }

    /// Returns the module that is taken for one which a ledger names, perhaps by a link.
    fn substitute_for(&self, module: &Module) -> Option<Arc<Module>> {
        let binaries = lock(&self.binaries);
        let mut substitutes = binaries.iter().filter_map(|(path, binary)| {
            Some((path, &binary.as_ref()?.module)).filter(|(path, own)| own.path != **path)
        });
        let found = substitutes.find(|(path, own)| {
            own.build_id == module.build_id && (**path == module.path || !own.build_id.is_empty())
        });
        found.map(|(_, own)| Arc::clone(own))
    }

    /// Whether a call is in the runtime, to judge by the symbol table alone.
    pub fn is_runtime(&self, call: &Call) -> bool {
        let module = call.module.as_ref().map(|module| module_name(&module.path));
        let function = self.function(call).filter(|name| &**name != "main");
        let (module, function) = (module.unwrap_or_default(), function.unwrap_or_default());
        origin::origin(&module, &function, None, &self.root) == Origin::Runtime
    }

    /// Opens the modules of these stacks, so that they can be named after their files are gone.
    pub fn open(&self, stacks: &CallTree) {
        for module in stacks.modules().iter().filter(|module| !module.is_tracer()) {
            self.with_module(module, |_| ());
        }
    }

    fn with_module<T>(&self, module: &Arc<Module>, ask: impl FnOnce(&ModuleSymbols) -> T) -> T {
        let known = lock(&self.modules).get(module).cloned();
        let cell = known.unwrap_or_else(|| {
            let substitute = self.substitute_for(module).unwrap_or_else(|| Arc::clone(module));
            let mut modules = lock(&self.modules);
            let cell = Arc::clone(modules.entry(substitute).or_default());
            Arc::clone(modules.entry(Arc::clone(module)).or_insert(cell))
        });
        ask(cell.get_or_init(|| ModuleSymbols::read(module)))
    }

    /// Names the function that a call is in, from the symbol table alone.
    pub fn function(&self, call: &Call) -> Option<Arc<str>> {
        // The tracer has another path in each check, so it would be read for each.
        let module = call.module.as_ref().filter(|module| !module.is_tracer())?;
        self.with_module(module, |module| module.function(call.address))
    }

    /// Returns the file of a split unit of a module's debug info that was needed, and not found.
    pub fn missing_unit(&self, module: &Arc<Module>) -> Option<PathBuf> {
        self.with_module(module, |module| {
            let debug_info = module.debug_info.get()?.as_ref()?;
            lock(debug_info).missing_unit.get().cloned()
        })
    }

    /// Returns the variables and types of a module. The first call reads all its debug info.
    pub(super) fn catalog(&self, module: &Arc<Module>) -> Option<&'static Catalog> {
        if module.is_tracer() {
            return None;
        }
        self.with_module(module, |symbols| {
            *symbols.catalog.get_or_init(|| {
                let units = lock(symbols.debug_info()?).all_units();
                // Like the mapping of the file, it is kept until the command ends.
                Some(Box::leak(Box::new(Catalog::of(Arc::clone(module), units))))
            })
        })
    }

    /// Reads what a scan with types needs of some modules, so that it stops a process for less long.
    pub fn prepare_types(&self, modules: &[Arc<Module>]) {
        for module in modules {
            self.catalog(module);
        }
    }

    /// Reads what the end of a run needs of its program.
    pub fn prepare_program(&self, program: &Binary) {
        self.catalog(&program.module);
        program.allocator_hint();
    }

    /// Makes the frame for a place in a module's source.
    pub(super) fn frame(&self, module: &Arc<Module>, source: SourceFrame) -> Frame {
        self.with_module(module, |module| module.frame(source, false, 0, &self.root))
    }

    /// Symbolises calls, with their inlined frames. The tracer's own calls are left out.
    pub fn stack(&self, calls: &[Call]) -> Stack {
        let mut frames = Vec::with_capacity(calls.len());
        for calls in calls.chunk_by(|inner, outer| inner.module == outer.module) {
            match &calls[0].module {
                Some(module) if module.is_tracer() => {}
                Some(module) => self.with_module(module, |module| {
                    let mut known = lock(&module.frames);
                    for &Call { address, .. } in calls {
                        let read = || module.frames(address, &self.root);
                        frames.extend_from_slice(known.entry(address).or_insert_with(read));
                    }
                }),
                None => frames.extend(calls.iter().map(generated_frame)),
            }
        }
        Stack(frames)
    }
}

/// Makes the frame for a call in code that belongs to no module.
fn generated_frame(call: &Call) -> Frame {
    Frame {
        function: None,
        file: None,
        line: None,
        module: None,
        address: Some(call.address),
        origin: Origin::Library,
        detail: None,
    }
}

impl ModuleSymbols {
    fn read(module: &Module) -> Self {
        let name = module_name(&module.path);
        // A file that has been replaced since would give wrong names, which is worse than none.
        let binary = elf::open(&module.path).filter(|elf| elf::build_id(elf) == module.build_id);
        let separate = binary
            .as_ref()
            .filter(|elf| !has_debug_info(elf))
            .and_then(|elf| elf::debug_file(elf, &module.path));
        let functions = SymbolTable::of(binary.iter().chain(&separate), SymbolKind::Text);
        // The C runtime is in every stack. Its lines take long to unpack, and are never the fix.
        let with_debug_info = separate
            .or(binary)
            .filter(|elf| has_debug_info(elf) && !origin::is_runtime_module(&name));
        Self {
            name: name.into(),
            path: module.path.to_string_lossy().into_owned(),
            is_optimised: OnceLock::new(),
            functions,
            with_debug_info,
            debug_info: OnceLock::new(),
            catalog: OnceLock::new(),
            alias_of_root: OnceLock::new(),
            names: Mutex::default(),
            frames: Mutex::default(),
        }
    }

    fn function(&self, address: u64) -> Option<Arc<str>> {
        let demangled = || self.functions.at(address).map(|name| elf::demangle(name).into());
        lock(&self.names).entry(address).or_insert_with(demangled).clone()
    }

    fn debug_info(&self) -> Option<&Mutex<DebugInfo>> {
        let load = || DebugInfo::of(self.with_debug_info.as_ref()?, Path::new(&self.path));
        self.debug_info.get_or_init(|| load().map(Mutex::new)).as_ref()
    }

    /// Lists the frames at an address, innermost first. There is always at least one.
    fn frames(&self, address: u64, root: &Path) -> Vec<Frame> {
        let mut inlined = match self.debug_info() {
            Some(debug_info) => lock(debug_info).frames_at(address),
            None => Vec::new(),
        };
        let mut outermost = inlined.pop().unwrap_or_default();
        // Line tables alone give a name without its path. The symbol has both.
        if let Some(symbol) = self.functions.at(address)
            && outermost
                .function
                .as_deref()
                .is_none_or(|name| !is_mangled(name) && is_mangled(symbol))
        {
            outermost.function = Some(symbol.to_owned());
        }
        let mut frames = Vec::with_capacity(inlined.len() + 1);
        for source in inlined {
            frames.push(self.frame(source, true, address, root));
        }
        frames.push(self.frame(outermost, false, address, root));
        frames
    }

    /// Returns the path to show for a file that the debug info names.
    fn source_path(&self, file: &str, root: &Path) -> String {
        let alias = self.alias_of_root.get_or_init(|| {
            if !origin::may_be_built_from(Path::new(&self.path), root) {
                return None;
            }
            lock(self.debug_info()?).build_folder(&self.functions)
        });
        let restored = alias.as_deref().and_then(|alias| origin::undo_remapping(file, alias, root));
        restored.unwrap_or_else(|| origin::shorten(file, root))
    }

    fn frame(&self, source: SourceFrame, is_inlined: bool, address: u64, root: &Path) -> Frame {
        let function = source.function.as_deref().map(elf::demangle);
        let file = source.file.map(|file| self.source_path(&file, root));
        let name = function.as_deref().unwrap_or_default();
        let detail = Detail {
            symbol: source.function.unwrap_or_default(),
            instance: source.instance.unwrap_or_default(),
            object: self.path.clone(),
            is_inlined,
            is_optimised: *self.is_optimised.get_or_init(|| !self.functions.is_unoptimised_rust()),
        };
        Frame {
            origin: origin::origin(&self.name, name, file.as_deref(), root),
            address: function.is_none().then_some(address),
            function: function.map(Into::into),
            file: file.map(Into::into),
            line: source.line,
            module: Some(Arc::clone(&self.name)),
            detail: Some(Arc::new(detail)),
        }
    }
}

fn is_mangled(name: &str) -> bool {
    name.starts_with("_Z") || name.starts_with("_R")
}
